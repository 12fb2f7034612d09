// Small dense products, on tiles that stay in the cache.
#pragma once

#include "engine/vectors.h"

namespace tgx {

// A matrix with any strides. With `index`, it stands for several: the one of term t is `index[t]` steps on.
template <class T>
struct Operand {
  const T* data;
  Size row, column = 1;
  const int32_t* index = nullptr;
  Size step = 0;

  const T* of(Size term) const { return index ? data + index[term] * step : data; }
};

template <class T>
struct Result {
  T* data;
  Size row;
  bool adds;
  Size column = 1;
};

// c[m, n] = Σ_terms a[m, k] b[k, n]. The rows of b and c are contiguous, and a padded n is quickest.
template <class T>
void multiply(Size m, Size n, Size k, const Operand<T>& a, const Operand<T>& b, const Result<T>& c,
              Size terms = 1);

// c[m, n] = Σ_terms a[m, k] b[n, k]ᵀ. The rows of a and b are contiguous, and a padded k is quickest.
template <class T>
void multiply_rows(Size m, Size n, Size k, const Operand<T>& a, const Operand<T>& b, const Result<T>& c,
                   Size terms = 1);

template <class T>
void copy_rows(Size rows, Size width, const T* from, Size from_row, const Result<T>& to);

// to[j, i] = from[i, j], for `from` of `rows` by `width`.
template <class T>
void transpose(Size rows, Size width, const T* from, Size from_row, T* to, Size to_row);

// The products of a single row, which are too small for a call. `width` is a padded one.

// to[k] += factors[k] · row, for each of `count` rows of `to`.
template <class T>
TGX_INLINE void add_outer_product(T* to, const T* factors, Size step, Size count, const T* row, Size width) {
  for_panels<T, 8>(width, [&](auto lanes, auto vectors, Size at) __attribute__((always_inline)) {
    constexpr int L = lanes(), N = vectors();
    Vector<T, L> own[N];
    TGX_UNROLL for (int v = 0; v < N; v++) own[v] = load<L>(row + at + v * L);
    for (Size k = 0; k < count; k++) {
      T *sum = to + k * width + at, factor = factors[k * step];
      TGX_UNROLL for (int v = 0; v < N; v++) store(sum + v * L, load<L>(sum + v * L) + factor * own[v]);
    }
  });
}

// to = Σ_k factors[k] · rows[k]
template <class T>
TGX_INLINE void combine_rows(T* to, const T* factors, Size step, const T* rows, Size count, Size width) {
  for_panels<T, 8>(width, [&](auto lanes, auto vectors, Size at) __attribute__((always_inline)) {
    constexpr int L = lanes(), N = vectors();
    Vector<T, L> sums[N] = {};
    for (Size k = 0; k < count; k++) {
      TGX_UNROLL for (int v = 0; v < N; v++) sums[v] +=
          factors[k * step] * load<L>(rows + k * width + at + v * L);
    }
    TGX_UNROLL for (int v = 0; v < N; v++) store(to + at + v * L, sums[v]);
  });
}

// The same rows at their padded width: where they are, or else copied to `spare`, whose padding is zero.
template <class T>
const T* as_padded(Size rows, Size width, const T* from, T* spare) {
  if (width == padded<T>(width)) return from;
  copy_rows(rows, width, from, width, Result<T>{spare, padded<T>(width), false});
  return spare;
}

// Adds a tile's rows to `total`, after which there is room for one more row. A tile is summed by itself
// first, as one long running sum would round badly.
template <class T>
void add_column_sums(Size rows, Size width, const T* tile, T* total) {
  std::fill_n(total + width, width, T(0));
  copy_rows(rows, width, tile, width, Result<T>{total + width, 0, true});
  add_row(total, total + width, width);
}

}  // namespace tgx
