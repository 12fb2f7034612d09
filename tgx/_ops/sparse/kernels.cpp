// Sorting edges into rows, and products with a sparse matrix.
#include <cmath>

#include "sparse/rows.h"

namespace tgx {
namespace {

constexpr Size AHEAD = 12;              // entries between a row's prefetch and its use
constexpr Size CACHED_BYTES = 1 << 19;  // of features that need no prefetch
constexpr double GRAIN = 1 << 17;       // multiplications

// A row's sum stays in registers from its first entry to the store.
template <class T, int Lanes, int Vectors>
__attribute__((noinline)) void step_panel(const Matrix<T>& matrix, Size first, Size end, Size width,
                                          const T* x, T scale, const T* previous, T* out, Size last_ahead) {
  const int32_t* column = matrix.column;
  const T* value = matrix.value;
  const Indices start = matrix.start;
  Size entry = start[first];
  for (Size row = 0; row < end - first; row++) {
    Vector<T, Lanes> sums[Vectors] = {};
    for (Size stop = start[first + row + 1]; entry < stop; entry++) {
      if (entry < last_ahead) prefetch_row(x + column[entry + AHEAD] * width, Lanes * Vectors);
      const T* source = x + column[entry] * width;
      T weight = value[entry];
      TGX_UNROLL for (int v = 0; v < Vectors; v++) sums[v] += weight * load<Lanes>(source + v * Lanes);
    }
    TGX_UNROLL for (int v = 0; v < Vectors; v++) {
      Size at = row * width + v * Lanes;
      store(out + at, previous ? scale * sums[v] - load<Lanes>(previous + at) : scale * sums[v]);
    }
  }
}

template <class T>
int product(Call& call) {
  Size rows = call.size(), columns = call.size(), width = call.size();
  Matrix<T> matrix(call, rows, columns);
  const T *x = call.array<T>(columns * width), *previous = call.optional<T>(rows * width);
  T scale = T(call.real()), *out = call.array<T>(rows * width);
  if (!width) return 0;
  Size parts = call.parts(double(matrix.entries + rows) * double(padded<T>(width)), GRAIN);
  matrix.in_parallel(call, parts, 2, [&](Size, Size first, Size end) {
    for (Size row = first; row < end; row += 64) {  // so that a row's panels follow each other closely
      Size at = row * width;
      matrix.step(row, std::min(row + 64, end), width, x, scale, previous ? previous + at : nullptr,
                  out + at);
    }
  });
  return 0;
}

// out[e] += scale · ⟨left[row(e)], right[column(e)]⟩
template <class T>
int add_sampled(Call& call) {
  Size rows = call.size(), columns = call.size(), width = call.size();
  Rows pattern(call, rows, columns);
  const T *left = call.array<T>(rows * width), *right = call.array<T>(columns * width);
  T scale = T(call.real()), *out = call.array<T>(pattern.entries);
  Size parts = call.parts(double(pattern.entries) * double(padded<T>(width)), GRAIN);
  pattern.in_parallel(call, parts, 1, [&](Size, Size first, Size end) {
    for (Size row = first; row < end; row++) {
      for (Size entry = pattern.start[row]; entry < pattern.start[row + 1]; entry++) {
        out[entry] += scale * dot_of(left + row * width, right + pattern.column[entry] * width, width);
      }
    }
  });
  return 0;
}

// A stable counting sort of edges by row.
template <class T>
int group_edges(Call& call) {
  Size rows = call.size(), columns = call.size();
  Indices row = call.indices(Call::ANY), column = call.indices(row.size);
  Indices start = call.indices(rows + 1), order = call.indices(row.size);
  int32_t* sorted = call.array<int32_t>(row.size);
  require(row.size <= INT32_MAX || (start.is_wide && order.is_wide), "the edges need 64-bit offsets");
  require(all_below(row, rows) && all_below(column, columns), "an edge's index is out of range");

  Scratch<Size> counts(rows + 1);
  Size* next = counts[0];
  for (Size edge = 0; edge < row.size; edge++) next[row[edge] + 1]++;
  for (Size i = 0; i < rows; i++) next[i + 1] += next[i];
  for (Size i = 0; i <= rows; i++) start.set(i, next[i]);
  auto fetch = [&](Size place) __attribute__((always_inline)) {
    __builtin_prefetch(static_cast<const int32_t*>(order.data) + (place << order.is_wide), 1);
    __builtin_prefetch(sorted + place, 1);
  };
  place_edges(row.size, row, next, fetch, [&](Size edge, Size place) {
    order.set(place, edge);
    sorted[place] = int32_t(column[edge]);
  });
  return 0;
}

// Gives 1 if both ends of each edge are in range, and all the values are finite.
template <class T>
int edges_fit(Call& call) {
  Size limits[2] = {call.size(), call.size()};
  Indices ends = call.indices(Call::ANY);
  Reals values = call.optional_reals(Call::ANY);
  require(ends.is_wide, "a tensor has the wrong dtype");
  auto is_finite = [&](auto* data) {
    int faults = 0;
    for (Size i = 0; i < values.size; i++) faults |= data[i] - data[i] != 0;
    return !faults;
  };
  const auto* first = static_cast<const int64_t*>(ends.data);
  Size count = ends.size / 2;
  return all_below(first, count, limits[0]) && all_below(first + count, count, limits[1]) &&
         (values.is_wide ? is_finite(static_cast<double*>(values.data))
                         : is_finite(static_cast<float*>(values.data)));
}

}  // namespace

template <class T>
void Matrix<T>::step(Size first, Size end, Size width, const T* x, T scale, const T* previous, T* out) const {
  Size last_ahead = num_columns_ * width > CACHED_BYTES / Size(sizeof(T)) ? entries - AHEAD : 0;
  for_panels<T, 8, 1>(width, [&](auto lanes, auto vectors, Size at) {
    step_panel<T, lanes(), vectors()>(*this, first, end, width, x + at, scale,
                                      previous ? previous + at : nullptr, out + at, last_ahead);
  });
}

template struct Matrix<float>;
template struct Matrix<double>;

TGX_KERNEL(product)
TGX_KERNEL(add_sampled)
TGX_KERNEL(group_edges)
TGX_KERNEL(edges_fit)

}  // namespace tgx
