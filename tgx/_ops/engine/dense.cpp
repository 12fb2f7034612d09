#include "engine/dense.h"

#include <utility>

namespace tgx {
namespace {

// Sums, operands and a broadcast fill the 16 or 32 vector registers.
constexpr int FEW_ROWS = 3, MOST_ROWS = 6, MOST_VECTORS = TGX_VECTOR_BYTES == 64 ? 4 : 2;
constexpr Size MOST_DEPTH = 256;  // of one pass, so that a panel of b stays in the first cache

// Cuts `count` into blocks of up to Most, and none much smaller: few sums would wait for each other.
template <int Most, class F>
TGX_INLINE void for_blocks(Size count, F&& use) {
  for (Size first = 0; first < count;) {
    Size left = count - first, size = left <= Most ? left : left <= 2 * Most - 2 ? (left + 1) / 2 : Most;
    with_constant<Most>(size, [&](auto rows) __attribute__((always_inline)) { use(rows, first); });
    first += size;
  }
}

template <class T, int Lanes, int Rows, int Vectors>
__attribute__((noinline)) void multiply_block(Size depth, const Operand<T>& a, Size a_first,
                                              const Operand<T>& b, T* c, Size c_row, bool adds, Size terms) {
  Vector<T, Lanes> sums[Rows][Vectors] = {};
  const Size a_row = a.row, a_column = a.column, b_row = b.row;
  for (Size term = 0; term < terms; term++) {
    const T *left = a.of(term) + a_first, *right = b.of(term);
    for (Size k = 0; k < depth; k++) {
      Vector<T, Lanes> line[Vectors];
      TGX_UNROLL for (int v = 0; v < Vectors; v++) line[v] = load<Lanes>(right + k * b_row + v * Lanes);
      TGX_UNROLL for (int r = 0; r < Rows; r++) {
        T factor = left[r * a_row + k * a_column];
        TGX_UNROLL for (int v = 0; v < Vectors; v++) sums[r][v] += factor * line[v];
      }
    }
  }
  TGX_UNROLL for (int r = 0; r < Rows; r++) {
    TGX_UNROLL for (int v = 0; v < Vectors; v++) {
      T* to = c + r * c_row + v * Lanes;
      store(to, adds ? sums[r][v] + load<Lanes>(to) : sums[r][v]);
    }
  }
}

TGX_INLINE void transpose_square(Vector<float, 4> (&rows)[4]) {
  auto low = TGX_SHUFFLE(rows[0], rows[1], 0, 4, 1, 5), high = TGX_SHUFFLE(rows[0], rows[1], 2, 6, 3, 7);
  auto low2 = TGX_SHUFFLE(rows[2], rows[3], 0, 4, 1, 5), high2 = TGX_SHUFFLE(rows[2], rows[3], 2, 6, 3, 7);
  rows[0] = TGX_SHUFFLE(low, low2, 0, 1, 4, 5);
  rows[1] = TGX_SHUFFLE(low, low2, 2, 3, 6, 7);
  rows[2] = TGX_SHUFFLE(high, high2, 0, 1, 4, 5);
  rows[3] = TGX_SHUFFLE(high, high2, 2, 3, 6, 7);
}

// The sum of the lanes of each of up to four vectors.
template <class T, int Lanes, int Count>
TGX_INLINE void add_up(const Vector<T, Lanes> (&vectors)[Count], T (&totals)[4]) {
  if constexpr (std::is_same_v<T, float> && Lanes >= 4) {
    Vector<float, 4> square[4] = {};
    TGX_UNROLL for (int i = 0; i < Count; i++) square[i] = fold<4, Lanes, T>(vectors[i]);
    transpose_square(square);
    store(totals, (square[0] + square[1]) + (square[2] + square[3]));
  } else {
    TGX_UNROLL for (int i = 0; i < Count; i++) totals[i] = fold<1, Lanes, T>(vectors[i]);
  }
}

template <class T, int Lanes, int Rows, int Columns>
__attribute__((noinline)) void multiply_rows_block(Size depth, const Operand<T>& a, Size row,
                                                   const Operand<T>& b, Size column, const Result<T>& c,
                                                   Size terms) {
  Vector<T, Lanes> sums[Rows][Columns] = {};
  const Size a_row = a.row, b_row = b.row;
  for (Size term = 0; term < terms; term++) {
    const T *left = a.of(term) + row * a_row, *right = b.of(term) + column * b_row;
    for (Size k = 0; k < depth; k += Lanes) {
      Vector<T, Lanes> lefts[Rows];
      TGX_UNROLL for (int r = 0; r < Rows; r++) lefts[r] = load<Lanes>(left + r * a_row + k);
      TGX_UNROLL for (int s = 0; s < Columns; s++) {
        auto line = load<Lanes>(right + s * b_row + k);
        TGX_UNROLL for (int r = 0; r < Rows; r++) sums[r][s] += lefts[r] * line;
      }
    }
  }
  const Result<T> to = c;
  TGX_UNROLL for (int r = 0; r < Rows; r++) {
    T totals[4];
    add_up<T, Lanes>(sums[r], totals);
    TGX_UNROLL for (int s = 0; s < Columns; s++) {
      T& entry = to.data[(row + r) * to.row + (column + s) * to.column];
      entry = to.adds ? entry + totals[s] : totals[s];
    }
  }
}

}  // namespace

template <class T>
void multiply(Size m, Size n, Size k, const Operand<T>& a, const Operand<T>& b, const Result<T>& c,
              Size terms) {
  // Rows far apart fall into few sets of the cache, so a panel that is used often is copied first.
  alignas(64) T panel[MOST_DEPTH * 4 * LANES<T>];
  bool packs =
      !b.index && m >= 4 * MOST_ROWS && k * b.row * Size(sizeof(T)) > 32 << 10 && b.row > 4 * LANES<T>;
  auto in_blocks = [&](auto most_rows, auto most_vectors, Size start) __attribute__((always_inline)) {
    for_panels<T, most_vectors(), 1>(
        n, [&](auto lanes, auto vectors, Size column) __attribute__((always_inline)) {
          constexpr Size WIDTH = lanes() * vectors();
          Size depth = std::min(MOST_DEPTH, k - start);
          Operand<T> own{b.data + start * b.row + column, b.row, 1, b.index, b.step};
          if (packs) {
            for (Size i = 0; i < depth; i++) {
              __builtin_prefetch(own.data + i * b.row + WIDTH, 0, 2);  // the next panel
              std::memcpy(panel + i * WIDTH, own.data + i * b.row, WIDTH * sizeof(T));
            }
            own = {panel, WIDTH};
          }
          for_blocks<decltype(most_rows)::value>(m, [&](auto rows, Size row) __attribute__((always_inline)) {
            multiply_block<T, decltype(lanes)::value, rows(), decltype(vectors)::value>(
                depth, a, row * a.row + start * a.column, own, c.data + row * c.row + column, c.row,
                c.adds || start, terms);
          });
        });
  };
  for (Size start = 0; start < k; start += MOST_DEPTH) {
    if (m <= FEW_ROWS) {
      in_blocks(Constant<FEW_ROWS>{}, Constant<4>{}, start);
    } else {
      in_blocks(Constant<MOST_ROWS>{}, Constant<MOST_VECTORS>{}, start);
    }
  }
}

template <class T, int Lanes>
static void multiply_rows_in(Size m, Size n, Size k, const Operand<T>& a, const Operand<T>& b,
                             const Result<T>& c, Size terms) {
  Size whole = k / Lanes * Lanes;
  if constexpr (Lanes > 1) {
    constexpr int FEWER = Lanes > FEWEST_LANES<T> ? Lanes / 2 : 1;
    // A second pass for the rest would add up all the lanes again, which a short row does not repay.
    if (!whole || (whole < k && k < 4 * Lanes && FEWER > 1 && k % FEWER == 0)) {
      return multiply_rows_in<T, FEWER>(m, n, k, a, b, c, terms);
    }
    if (whole < k) {
      multiply_rows_in<T, Lanes>(m, n, whole, a, b, c, terms);
      Operand<T> a_rest = a, b_rest = b;
      a_rest.data += whole, b_rest.data += whole;
      return multiply_rows_in<T, FEWER>(m, n, k - whole, a_rest, b_rest, {c.data, c.row, true, c.column},
                                        terms);
    }
  }
  for_blocks<3>(m, [&](auto rows, Size row) __attribute__((always_inline)) {
    for_blocks<4>(n, [&](auto columns, Size column) __attribute__((always_inline)) {
      multiply_rows_block<T, Lanes, decltype(rows)::value, columns()>(whole, a, row, b, column, c, terms);
    });
  });
}

template <class T>
void multiply_rows(Size m, Size n, Size k, const Operand<T>& a, const Operand<T>& b, const Result<T>& c,
                   Size terms) {
  multiply_rows_in<T, LANES<T>>(m, n, k, a, b, c, terms);
}

template <class T>
void copy_rows(Size rows, Size width, const T* from, Size from_row, const Result<T>& to) {
  const Result<T> own = to;
  if (from_row == width && own.row == width) width *= std::exchange(rows, 1);
  for (Size i = 0; i < rows; i++) {
    if (own.adds) {
      add_row(own.data + i * own.row, from + i * from_row, width);
    } else {
      copy_row(own.data + i * own.row, from + i * from_row, width);
    }
  }
}

template <class T>
void transpose(Size rows, Size width, const T* from, Size from_row, T* to, Size to_row) {
  Size whole_rows = 0, whole_width = 0;
  if constexpr (std::is_same_v<T, float>) {
    whole_rows = rows / 4 * 4, whole_width = width / 4 * 4;
    for (Size band = 0; band < whole_rows; band += 16) {  // a cache line of each row of `to`
      for (Size j = 0; j < whole_width; j += 4) {
        for (Size i = band; i < std::min(band + 16, whole_rows); i += 4) {
          Vector<float, 4> square[4];
          TGX_UNROLL for (int r = 0; r < 4; r++) square[r] = load<4>(from + (i + r) * from_row + j);
          transpose_square(square);
          TGX_UNROLL for (int r = 0; r < 4; r++) store(to + (j + r) * to_row + i, square[r]);
        }
      }
    }
  }
  for (Size i = 0; i < rows; i++) {
    for (Size j = i < whole_rows ? whole_width : 0; j < width; j++)
      to[j * to_row + i] = from[i * from_row + j];
  }
}

#define TGX_INSTANTIATE(T)                                                                                \
  template void multiply(Size, Size, Size, const Operand<T>&, const Operand<T>&, const Result<T>&, Size); \
  template void multiply_rows(Size, Size, Size, const Operand<T>&, const Operand<T>&, const Result<T>&,   \
                              Size);                                                                      \
  template void copy_rows(Size, Size, const T*, Size, const Result<T>&);                                  \
  template void transpose(Size, Size, const T*, Size, T*, Size);
TGX_INSTANTIATE(float)
TGX_INSTANTIATE(double)

}  // namespace tgx
