// Vector types of GCC and Clang. One source serves every instruction set, as each has its own library.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifndef TGX_VECTOR_BYTES
#if defined(__AVX512F__)
#define TGX_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define TGX_VECTOR_BYTES 32
#else
#define TGX_VECTOR_BYTES 16
#endif
#endif

#define TGX_INLINE inline __attribute__((always_inline))
#define TGX_UNROLL _Pragma("GCC unroll 16")
#if defined(__clang__)
#define TGX_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define TGX_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Vector<int32_t, 4>{__VA_ARGS__})
#endif

namespace tgx {

using Size = int64_t;

template <class T, int Lanes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Lanes * sizeof(T))));
};
template <class T>
struct VectorOf<T, 1> {
  using Type = T;
};
template <class T, int Lanes>
using Vector = typename VectorOf<T, Lanes>::Type;

template <class T>
constexpr int LANES = TGX_VECTOR_BYTES / sizeof(T);
template <class T>
constexpr int FEWEST_LANES = 16 / sizeof(T);
template <int N>
using Constant = std::integral_constant<int, N>;

// The width of the engine's own rows, which need no scalar tail.
template <class T>
constexpr Size padded(Size width) {
  constexpr Size fewest = FEWEST_LANES<T>;
  return width <= fewest ? fewest : (width + 2 * fewest - 1) / (2 * fewest) * (2 * fewest);
}

constexpr Size divide_up(Size count, Size size) { return (count + size - 1) / size; }

template <int Lanes, class T>
TGX_INLINE Vector<T, Lanes> load(const T* from) {
  Vector<T, Lanes> value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T, class V>
TGX_INLINE void store(T* to, V value) {
  std::memcpy(to, &value, sizeof value);
}

// Adds a vector's halves until Target lanes are left.
template <int Target, int Lanes, class T>
TGX_INLINE Vector<T, Target> fold(Vector<T, Lanes> value) {
  if constexpr (Lanes == Target) {
    return value;
  } else {
    Vector<T, Lanes / 2> halves[2];
    std::memcpy(halves, &value, sizeof value);
    return fold<Target, Lanes / 2, T>(halves[0] + halves[1]);
  }
}

// Calls `use(Constant<count>)`, for a count from 1 to Most that is known only at run time.
template <int Most, class F>
TGX_INLINE void with_constant(Size count, F&& use) {
  if constexpr (Most > 1) {
    if (count < Most) return with_constant<Most - 1>(count, use);
  }
  use(Constant<Most>{});
}

// Covers `width` columns by calls `use(lanes, vectors, first)`: panels of up to Most whole vectors, and
// then single ones of fewer and fewer lanes, down to Fewest.
template <class T, int Most, int Fewest = FEWEST_LANES<T>, int Lanes = LANES<T>, class F>
TGX_INLINE void for_panels(Size width, F&& use, Size first = 0) {
  while (width - first >= Lanes) {
    Size vectors = std::min<Size>((width - first) / Lanes, Most);
    with_constant<Most>(
        vectors, [&](auto count) __attribute__((always_inline)) { use(Constant<Lanes>{}, count, first); });
    first += vectors * Lanes;
  }
  if constexpr (Lanes > Fewest) {
    if (first < width) for_panels<T, 1, Fewest, Lanes / 2>(width, use, first);
  }
}

// Rows are short, so these beat a call of memcpy.
template <class T>
TGX_INLINE void copy_row(T* to, const T* from, Size width) {
  for_panels<T, 1, 1>(width, [&](auto lanes, auto, Size at) __attribute__((always_inline)) {
    store(to + at, load<lanes()>(from + at));
  });
}

template <class T>
TGX_INLINE void add_row(T* to, const T* from, Size width) {
  for_panels<T, 1, 1>(width, [&](auto lanes, auto, Size at) __attribute__((always_inline)) {
    store(to + at, load<lanes()>(to + at) + load<lanes()>(from + at));
  });
}

template <class T>
TGX_INLINE void fill_row(T* to, T value, Size width) {
  for_panels<T, 1, 1>(width, [&](auto lanes, auto, Size at) __attribute__((always_inline)) {
    store(to + at, Vector<T, lanes()>{} + value);
  });
}

template <class T>
TGX_INLINE T sum_of(const T* row, Size width) {
  Vector<T, LANES<T>> sums = {};
  Size at = 0;
  for (; at + LANES<T> <= width; at += LANES<T>) sums += load<LANES<T>>(row + at);
  T total = fold<1, LANES<T>, T>(sums);
  for (; at < width; at++) total += row[at];
  return total;
}

template <class T>
TGX_INLINE T dot_of(const T* left, const T* right, Size width) {
  T total = 0;
  for_panels<T, 8, 1>(width, [&](auto lanes, auto vectors, Size at) __attribute__((always_inline)) {
    constexpr int L = lanes(), N = vectors();
    Vector<T, L> sums[2] = {};
    TGX_UNROLL for (int v = 0; v < N; v++) sums[v % 2] +=
        load<L>(left + at + v * L) * load<L>(right + at + v * L);
    total += fold<1, L, T>(sums[0] + sums[1]);
  });
  return total;
}

template <class T>
TGX_INLINE void prefetch_row(const T* row, Size width) {
  for (Size at = 0; at < width; at += 64 / sizeof(T)) __builtin_prefetch(row + at);
}

}  // namespace tgx
