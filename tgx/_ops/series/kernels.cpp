// The Chebyshev series y = Σ T_k(S) x c_k and its gradients. Features are [nodes, batch, channels].
//
// A step makes a tile of rows of the next term, and uses it while it is in the cache.
#include <vector>

#include "engine/dense.h"
#include "sparse/rows.h"

namespace tgx {
namespace {

constexpr Size TILE_BYTES = 12 << 10, TILE_ROWS = 48;
constexpr double GRAIN = 1 << 17;  // multiplications along edges, in one step
constexpr double DENSE_SPEED = 6;  // of a multiplication in a dense product, against one along an edge

// The two latest terms of a recurrence, at the padded width. The last term needs only a tile.
template <class T>
class Recurrence {
 public:
  const Size width, stride;  // of one sample's row
  const Size tile_nodes, tile_rows, parts;

  // `dense_width` is that of the products that each term takes part in, to weigh a row against an edge.
  Recurrence(Call& call, const Matrix<T>& matrix, Size batch, Size own_width, Size dense_width, Size terms)
      : width(own_width),
        stride(padded<T>(width)),
        tile_nodes(std::min(matrix.count, divide_up(rows_in_tile(std::max(stride, dense_width)), batch))),
        tile_rows(tile_nodes * batch),
        parts(call.parts(
            (double(matrix.entries) + row_cost(dense_width) * double(matrix.count)) * double(batch * stride),
            GRAIN)),
        call_(call),
        matrix_(matrix),
        batch_(batch),
        row_cost_(row_cost(dense_width)),
        work_(product_of(matrix.count, batch, stride), std::clamp<Size>(terms - 1, 1, 2), false),
        last_(tile_rows * stride, parts) {}

  // Calls `use(part, first row, rows, tile, tile before)` on each tile of T_k(S) x, for k from 1.
  template <class F>
  void ascend(const T* x, Size terms, const F& use) {
    const T *before = nullptr, *current = x;
    if (width != stride) {
      for_tiles([&](Size, Size first, Size end) {
        T* tile = at(buffer(0), first);
        std::fill_n(tile, (end - first) * batch_ * stride, T(0));
        as_padded((end - first) * batch_, width, x + first * batch_ * width, tile);
      });
      current = buffer(0);
    }
    if (terms == 1) {
      for_tiles([&](Size part, Size first, Size end) {
        use(0, part, first * batch_, (end - first) * batch_, at(current, first), nullptr);
      });
    }
    for (Size k = 1; k < terms; k++) {
      T* next = k + 1 < terms ? buffer(k - (width == stride)) : nullptr;
      for_tiles([&](Size part, Size first, Size end) {
        T* tile = next ? at(next, first) : last_[part];
        matrix_.step(first, end, batch_ * stride, current, k > 1 ? 2 : 1, at(before, first), tile);
        // Terms are used in pairs, which halves the passes over the sums that they go into.
        if (k % 2 || !next) {
          use(k, part, first * batch_, (end - first) * batch_, tile, k % 2 ? at(current, first) : nullptr);
        }
      });
      before = current, current = next;
    }
  }

  // Clenshaw's b_k = a_k + 2 S b_(k+1) - b_(k+2), into y = a_0 + S b_1 - b_2.
  // `add(k, first row, rows, tile)` brings in a_k.
  template <class F>
  void descend(const Matrix<T>& matrix, Size terms, T* y, const F& add) {
    const T *before = nullptr, *current = nullptr;
    for (Size k = terms - 1; k >= 0; k--) {
      T* next = k ? buffer(k - 1) : width == stride ? y : nullptr;
      for_tiles([&](Size part, Size first, Size end) {
        T* tile = next ? at(next, first) : last_[part];
        Size row = first * batch_, rows = (end - first) * batch_;
        if (current) matrix.step(first, end, batch_ * stride, current, k ? 2 : 1, at(before, first), tile);
        add(k, row, rows, Result<T>{tile, stride, current != nullptr});
        if (!next) copy_rows(rows, width, tile, stride, Result<T>{y + row * width, width, false});
      });
      before = current, current = next;
    }
  }

 private:
  static Size rows_in_tile(Size width) {
    return std::max<Size>(TILE_BYTES / sizeof(T) / width / TILE_ROWS, 1) * TILE_ROWS;
  }
  static double row_cost(Size dense_width) { return 2 + double(dense_width) / DENSE_SPEED; }
  T* buffer(Size number) const { return work_[number % 2]; }
  template <class Pointer>
  Pointer at(Pointer term, Size node) const {
    return term ? term + node * batch_ * stride : nullptr;
  }

  template <class F>
  void for_tiles(const F& use) const {
    matrix_.in_parallel(call_, parts, row_cost_, [&](Size part, Size first, Size end) {
      for (; first < end; first += tile_nodes) use(part, first, std::min(first + tile_nodes, end));
    });
  }

  const Call& call_;
  const Matrix<T>& matrix_;
  Size batch_;
  double row_cost_;
  Scratch<T> work_, last_;
};

// sum += Σ factors ⊙ terms, and dots += Σ_rows terms ⊙ other, for Count terms.
template <class T, int Count, bool Dots>
void scale_and_dot(Size rows, Size stride, const T* const (&terms)[2], const T* factors, T* sum, bool adds,
                   const T* other, double* dots) {
  for_panels<T, 2>(stride, [&](auto lanes, auto vectors, Size first) {
    constexpr int L = lanes(), N = vectors();
    const T* own[2] = {terms[0], terms[1]};
    Vector<T, L> factor[Count][N], dot[Count][N] = {};
    for (int t = 0; t < Count; t++) {
      for (int v = 0; v < N; v++) factor[t][v] = load<L>(factors + t * stride + first + v * L);
    }
    for (Size row = 0, step = stride; row < rows; row++) {
      TGX_UNROLL for (int v = 0; v < N; v++) {
        Size at = row * step + first + v * L;
        Vector<T, L> total = adds ? load<L>(sum + at) : Vector<T, L>{};
        TGX_UNROLL for (int t = 0; t < Count; t++) {
          auto term = load<L>(own[t] + at);
          total += factor[t][v] * term;
          if (Dots) dot[t][v] += term * load<L>(other + at);
        }
        store(sum + at, total);
      }
    }
    for (int t = 0; t < Count && Dots; t++) {
      T flat[N * L];
      std::memcpy(flat, dot[t], sizeof flat);
      for (int i = 0; i < N * L; i++) dots[t * stride + first + i] += flat[i];
    }
  });
}

// Each c_k is a number, or one a channel. With `other`, this also finds each ⟨T_k(S) x, other⟩, so that on
// the transpose and the output's gradient it is the backward pass.
template <class T>
int filter(Call& call) {
  Size nodes = call.size(), batch = call.size(), width = call.size(), terms = call.size(), each = call.size();
  Size size = product_of(nodes, batch, width);
  require(size && terms && (each == 1 || each == width), "the sizes of a filter do not fit");
  Matrix<T> matrix(call, nodes, nodes);
  const T *x = call.array<T>(size), *other = call.optional<T>(size);
  Reals coefficients = call.optional_reals(terms * each), gradient = call.optional_reals(terms * each);
  require(coefficients && bool(other) == bool(gradient), "a tensor is missing");
  T* y = call.array<T>(size);

  Recurrence<T> recurrence(call, matrix, batch, width, 0, terms);
  Size stride = recurrence.stride, parts = recurrence.parts,
       spare = width == stride ? 0 : recurrence.tile_rows;
  Scratch<T> factors(terms * stride), sums(spare * stride, parts), others(spare * stride, parts);
  Scratch<double> dots(terms * stride, parts);
  for (Size k = 0; k < terms; k++) {
    for (Size i = 0; i < width; i++)
      factors[0][k * stride + i] = T(coefficients[each > 1 ? k * each + i : k]);
  }
  recurrence.ascend(x, terms, [&](Size k, Size part, Size row, Size rows, const T* tile, const T* before) {
    Size first = before ? k - 1 : k;
    const T* const pair[2] = {before ? before : tile, tile};
    auto run = other ? (before ? scale_and_dot<T, 2, true> : scale_and_dot<T, 1, true>)
                     : (before ? scale_and_dot<T, 2, false> : scale_and_dot<T, 1, false>);
    run(rows, stride, pair, factors[0] + first * stride, spare ? sums[part] : y + row * width,
        first && !spare, other ? as_padded(rows, width, other + row * width, others[part]) : nullptr,
        dots[part] + first * stride);
    if (spare) copy_rows(rows, width, sums[part], stride, Result<T>{y + row * width, width, first > 0});
  });
  for (Size i = 0; i < gradient.size; i++) {
    Size first = each > 1 ? i / each * stride + i % each : i * stride;
    double total = 0;
    for (Size part = 0; part < parts; part++) {
      for (Size at = first; at < first + width / each; at++) total += dots[part][at];
    }
    gradient.set(i, total);
  }
  return 0;
}

// What both passes of y = Σ T_k(S) x W_kᵀ + b read. Each W_k is [out, in], as a Linear keeps it.
template <class T>
struct Mixing {
  Size nodes, batch, in, out, terms, rows;
  Matrix<T> matrix;
  const T* x;
  std::vector<const T*> weights;

  explicit Mixing(Call& call)
      : nodes(call.size()),
        batch(call.size()),
        in(call.size()),
        out(call.size()),
        terms(call.size()),
        rows(nodes * batch),
        matrix(call, nodes, nodes),
        x(call.array<T>(product_of(rows, in))) {
    require(rows && in && out && terms, "the sizes of a convolution do not fit");
    for (Size k = 0; k < terms; k++) weights.push_back(call.array<T>(out * in));
  }
};

// to[rows, width] (+)= tile · factors, through `spare` if the width is not a padded one.
template <class T>
void multiply_into(Size rows, Size depth, const T* tile, const T* factors, T* to, Size width, bool adds,
                   T* spare) {
  Size stride = padded<T>(width);
  Result<T> direct{to, width, adds};
  multiply<T>(rows, stride, depth, {tile, padded<T>(depth)}, {factors, stride},
              stride == width ? direct : Result<T>{spare, stride, false});
  if (stride != width) copy_rows(rows, width, spare, stride, direct);
}

// The recurrence runs on the narrower side.
template <class T>
int convolve(Call& call) {
  Mixing<T> job(call);
  Size in = job.in, out = job.out, stride = padded<T>(out);
  const T* bias = call.optional<T>(out);
  T* y = call.array<T>(product_of(job.rows, out));
  Scratch<T> factors(in * stride, job.terms);
  for (Size k = 0; k < job.terms; k++) transpose(out, in, job.weights[k], in, factors[k], stride);
  Recurrence<T> recurrence(call, job.matrix, job.batch, std::min(in, out), std::max(in, out), job.terms);
  if (out <= in) {
    recurrence.descend(job.matrix, job.terms, y, [&](Size k, Size row, Size rows, const Result<T>& tile) {
      multiply<T>(rows, stride, in, {job.x + row * in, in}, {factors[k], stride}, tile);
      if (bias && k == 0) copy_rows(rows, out, bias, 0, Result<T>{tile.data, stride, true});
    });
    return 0;
  }
  Scratch<T> spare(out == stride ? 0 : recurrence.tile_rows * stride, recurrence.parts);
  recurrence.ascend(job.x, job.terms,
                    [&](Size k, Size part, Size row, Size rows, const T* tile, const T* before) {
                      T* to = y + row * out;
                      if (before)
                        multiply_into(rows, in, before, factors[k - 1], to, out, k > 1, spare[part]);
                      multiply_into(rows, in, tile, factors[k], to, out, k > 0, spare[part]);
                      if (bias && k + 1 == job.terms) copy_rows(rows, out, bias, 0, Result<T>{to, out, true});
                    });
  return 0;
}

// One recurrence on the output's gradient gives those of x and of the weights. If x is much narrower, one
// on x and one at its width cost less. The matrix is Sᵀ, and S follows the other arguments.
template <class T>
int convolve_backward(Call& call) {
  Mixing<T> job(call);
  Size in = job.in, out = job.out, stride = padded<T>(in), terms = job.terms;
  const T* grad = call.array<T>(product_of(job.rows, out));
  T *grad_x = call.optional<T>(job.rows * in), *grad_weights = call.array<T>(product_of(terms, out, in));
  T* grad_bias = call.optional<T>(out);
  bool on_x = out >= 2 * in || (out > in && !grad_x);
  Matrix<T> forward = on_x ? Matrix<T>(call, job.nodes, job.nodes) : job.matrix;

  Scratch<T> factors(in == stride || !grad_x ? 0 : out * stride, terms);
  for (Size k = 0; k < terms && grad_x; k++) job.weights[k] = as_padded(out, in, job.weights[k], factors[k]);
  Recurrence<T> recurrence(call, forward, job.batch, on_x ? in : out, on_x ? out : 2 * in, terms);
  Size parts = recurrence.parts, spare_rows = in == stride || on_x ? 0 : recurrence.tile_rows;
  // The first part sums straight into the result if it can.
  Scratch<T> sums(terms * out * stride, parts - (in == stride)), bias_sums(2 * out, parts);
  Scratch<T> inputs(spare_rows * stride, parts), spare(spare_rows * stride, parts);
  auto sums_of = [&](Size part) { return in != stride ? sums[part] : part ? sums[part - 1] : grad_weights; };
  if (in == stride) std::fill_n(grad_weights, terms * out * in, T(0));

  auto use = [&](Size k, Size part, Size row, Size rows, const T* tile, const T* x) {
    Result<T> sum{sums_of(part) + k * out * stride, stride, true};
    if (on_x) {
      multiply<T>(out, stride, rows, {grad + row * out, 1, out}, {tile, stride}, sum);
    } else {
      multiply<T>(out, stride, rows, {tile, 1, recurrence.stride}, {x, stride}, sum);
      if (grad_x) multiply_into(rows, out, tile, job.weights[k], grad_x + row * in, in, k > 0, spare[part]);
    }
    if (grad_bias && k == 0) add_column_sums(rows, out, grad + row * out, bias_sums[part]);
  };
  recurrence.ascend(on_x ? job.x : grad, terms,
                    [&](Size k, Size part, Size row, Size rows, const T* tile, const T* before) {
                      const T* x = on_x ? nullptr : as_padded(rows, in, job.x + row * in, inputs[part]);
                      if (before) use(k - 1, part, row, rows, before, x);
                      use(k, part, row, rows, tile, x);
                    });
  for (Size part = 0; part < parts; part++) {
    if (part || in != stride) {
      copy_rows(terms * out, in, sums_of(part), stride, Result<T>{grad_weights, in, part > 0});
    }
    if (grad_bias) copy_rows<T>(1, out, bias_sums[part], out, {grad_bias, out, part > 0});
  }
  if (on_x && grad_x) {
    recurrence.descend(job.matrix, terms, grad_x, [&](Size k, Size row, Size rows, const Result<T>& tile) {
      multiply<T>(rows, stride, out, {grad + row * out, out}, {job.weights[k], stride}, tile);
    });
  }
  return 0;
}

}  // namespace

TGX_KERNEL(filter)
TGX_KERNEL(convolve)
TGX_KERNEL(convolve_backward)

}  // namespace tgx
