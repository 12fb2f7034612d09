// patch[i, k] = Σ_e w[e, k] x[column(e)] over the edges of row i, and y = Σ_k patch[:, k] g_k + x Rᵀ + b.
//
// A tile of rows is gathered and then mixed while it is in the cache, so no patch goes to memory. Without g,
// the patches themselves are the result, and the backward pass takes their gradient.
#include "engine/dense.h"
#include "patches/gaussians.h"
#include "sparse/rows.h"

namespace tgx {
namespace {

constexpr Size TILE_ROWS = 48, TILE_BYTES = 16 << 10, RUN_BYTES = 16 << 10;
constexpr Size CACHED_WEIGHTS = 1 << 15;  // a larger g is read from afar, and so for more rows at a time
constexpr Size MESSAGE_BYTES = 2 << 20;   // that a thread holds until their owners add them up
constexpr double SUMS_BYTES = 1 << 28;    // of all the threads' gradients of g
constexpr double GRAIN = 1 << 20;         // multiplications

constexpr double MOST_BY_EDGE = 96;  // vectors in a row's work, up to which a product a row does not pay

enum class Mean { none, over_rows, over_columns };  // whose number of edges divides each weight

template <class T>
class Patches {
 public:
  explicit Patches(Call& call)
      : call_(call),
        num_rows_(call.size()),
        columns_(call.size()),
        in_(call.size()),
        out_(call.size()),
        mean_(static_cast<Mean>(call.size())),
        graph_(call, num_rows_, columns_),
        edges_(graph_.read_indices(call, graph_.entries)),
        kernels_(call, graph_.entries),
        x_(call.optional<T>(columns_ * in_)),
        g_(call.optional<T>(product_of(in_, kernels_.count, out_))),
        root_(call.optional<T>(out_ * in_)),
        stride_(padded<T>(in_)),
        slots_(kernels_.count + (root_ != nullptr)),
        depth_(product_of(slots_, stride_)),
        tile_rows_(std::min(num_rows_, rows_in_tile())),
        run_(std::min(std::clamp<Size>(RUN_BYTES / sizeof(T) / stride_ / 16 * 16, 64, Gaussians<T>::RUN),
                      divide_up(graph_.entries + 1, 16) * 16)) {
    require(in_ && (g_ ? out_ && x_ : !root_) && (!root_ || num_rows_ == columns_),
            "the patches' sizes do not fit");
    double edge = double(kernels_.count) * double(stride_ + 24) + 8 * double(stride_);
    double row = double(depth_) * double(g_ ? padded<T>(out_) + 4 : 4);
    row_cost_ = row / edge;
    double vectors = double(kernels_.count * divide_up(stride_, LANES<T>));
    is_by_edge_ = vectors * double(graph_.entries) <= MOST_BY_EDGE * double(num_rows_);
    if (mean_ == Mean::over_columns) {
      column_degree_.resize(columns_);
      for (Size entry = 0; entry < graph_.entries; entry++) column_degree_[graph_.column[entry]]++;
    }
    parts_ = call.parts(edge * double(graph_.entries) + row * double(num_rows_), GRAIN);
    parts_ = std::min(parts_, std::max<Size>(num_rows_ / 12, 1));
  }

  void forward() {
    require(x_, "a tensor is missing");
    const T* bias = call_.optional<T>(out_);
    T* y = call_.array<T>(g_ ? num_rows_ * out_ : product_of(num_rows_, kernels_.count, in_));
    Size out_stride = padded<T>(out_), count = kernels_.count;
    Scratch<T> mix(g_ ? product_of(depth_, out_stride) : 0);  // [slots, padded in, padded out]
    for (Size k = 0; g_ && k < count; k++) {
      copy_rows<T>(in_, out_, g_ + k * out_, count * out_,
                   {mix[0] + k * stride_ * out_stride, out_stride, false});
    }
    if (root_) transpose(out_, in_, root_, in_, mix[0] + count * stride_ * out_stride, out_stride);
    Memory memory(*this, false);
    Scratch<T> spare(out_ == out_stride ? 0 : tile_rows_ * out_stride, parts_);
    for_tiles(0, num_rows_, [&](Size part, Size first, Size rows) {
      T* patches = memory.patches[part];
      sweep(memory, part, first, rows, true, [](const Run&, Size, const int32_t*) {});
      if (!g_)
        return copy_rows<T>(rows * count, in_, patches, stride_, {y + first * count * in_, in_, false});
      Result<T> direct{y + first * out_, out_, false};
      multiply<T>(rows, out_stride, depth_, {patches, depth_}, {mix[0], out_stride},
                  out_ == out_stride ? direct : Result<T>{spare[part], out_stride, false});
      if (out_ != out_stride) copy_rows(rows, out_, spare[part], out_stride, direct);
      if (bias) copy_rows<T>(rows, out_, bias, 0, {direct.data, out_, true});
    });
  }

  void backward() {
    Size count = kernels_.count, dim = kernels_.dim;
    const T* grad = call_.array<T>(g_ ? num_rows_ * out_ : product_of(num_rows_, count, in_));
    T *grad_x = call_.optional<T>(columns_ * in_), *grad_g = call_.optional<T>(in_ * count * out_);
    T *grad_root = call_.optional<T>(out_ * in_), *grad_bias = call_.optional<T>(out_);
    T* grad_u = call_.optional<T>(graph_.entries * dim);
    T *grad_mu = call_.optional<T>(count * dim), *grad_sigma = call_.optional<T>(count * dim);
    bool pulls = grad_u || grad_mu, spreads = pulls || grad_x;
    require(!grad_mu == !grad_sigma && !(grad_mu && kernels_.are_given()) && (x_ || !pulls) &&
                (g_ || !(grad_g || grad_bias)) && !grad_root == !(grad_g && root_),
            "the gradients that are asked for do not fit");
    if (grad_g) parts_ = std::min(parts_, Size(1 + SUMS_BYTES / double(out_ * depth_ * sizeof(T))));

    Scratch<T> mix(g_ && spreads ? product_of(out_, depth_) : 0);  // [out, slots, padded in]
    for (Size k = 0; g_ && spreads && k < count; k++) {
      transpose(in_, out_, g_ + k * out_, count * out_, mix[0] + k * stride_, depth_);
    }
    if (root_ && spreads) copy_rows<T>(out_, in_, root_, in_, {mix[0] + count * stride_, depth_, false});
    Memory memory(*this, true);
    Scratch<T> sums(grad_g ? out_ * depth_ : 0, parts_), bias_sums(2 * out_, parts_);

    // With several threads, a round's messages wait in `held`, and each thread then adds those of its
    // columns.
    Size round = parts_ > 1 && grad_x ? std::max<Size>(MESSAGE_BYTES / sizeof(T) / stride_, 1) * parts_ : 0;
    for (Size row = 0; round && row < num_rows_; row++) round = std::max(round, degree(row));
    round = std::min(round, graph_.entries);
    std::unique_ptr<T[]> held(new T[product_of(round, stride_)]);
    Size round_start = 0;
    if (grad_x) {
      call_.in_parallel(parts_, [&](Size part) {
        std::fill(grad_x + share(part) * in_, grad_x + share(part + 1) * in_, 0);
      });
    }

    auto tile = [&](Size part, Size first, Size rows) {
      T *spread = memory.spread[part], *messages = memory.messages[part];
      const T* own = grad + first * (g_ ? out_ : count * in_);
      if (!g_) {
        copy_rows<T>(rows * count, in_, own, in_, {spread, stride_, false});
      } else if (spreads) {
        multiply<T>(rows, depth_, out_, {own, out_}, {mix[0], depth_}, {spread, depth_, false});
      }
      auto on_run = [&](const Run& run, Size entry, const int32_t* row_of) {
        const T* neighbours = memory.neighbours[part];
        for (Size e = 0; is_by_edge_ && spreads && e < run.length; e++) {
          const T* patch = spread + row_of[e] * depth_;
          for (Size k = 0; pulls && k < count; k++) {
            run.pulls[k * run_ + e] = dot_of(neighbours + e * stride_, patch + k * stride_, stride_);
          }
          if (grad_x) combine_rows(messages + e * stride_, run.weights + e, run_, patch, count, stride_);
        }
        for_rows(run, row_of, !is_by_edge_ && spreads, [&](Size row, Size at, Size length) {
          const T* patch = spread + row * depth_;
          if (pulls) {
            multiply_rows<T>(length, count, stride_, {neighbours + at * stride_, stride_}, {patch, stride_},
                             {run.pulls + at, 1, false, run_});
          }
          if (grad_x) {
            multiply<T>(length, stride_, count, {run.weights + at, 1, run_}, {patch, stride_},
                        {messages + at * stride_, stride_, false});
          }
        });
        if (grad_x && round) {
          std::memcpy(&held[(entry - round_start) * stride_], messages, run.length * stride_ * sizeof(T));
        } else if (grad_x) {
          add_messages(messages, entry, entry + run.length, 0, columns_, grad_x);
        }
        if (pulls) kernels_.pull(run, edges_ + entry, grad_u, messages);
      };
      sweep(memory, part, first, rows, grad_g, on_run, pulls);
      if (grad_g)
        multiply<T>(out_, depth_, rows, {own, 1, out_}, {memory.patches[part], depth_},
                    {sums[part], depth_, true});
      if (grad_x && root_)
        copy_rows<T>(rows, in_, spread + count * stride_, depth_, {grad_x + first * in_, in_, true});
      if (grad_bias) add_column_sums(rows, out_, own, bias_sums[part]);
    };
    for (Size first = 0, end; first < num_rows_; first = end) {
      round_start = graph_.start[first];
      end = round ? first + 1 : num_rows_;
      while (end < num_rows_ && graph_.start[end + 1] - round_start <= round) end++;
      for_tiles(first, end, tile);
      if (!round) break;
      call_.in_parallel(parts_, [&](Size part) {
        add_messages(held.get(), round_start, graph_.start[end], share(part), share(part + 1), grad_x);
      });
    }

    for (Size part = 1; part < parts_; part++) {
      if (grad_g) add_row(sums[0], sums[part], out_ * depth_);
      add_row(bias_sums[0], bias_sums[part], out_);
      add_row(memory.sums[0], memory.sums[part], 2 * count * dim);
    }
    for (Size k = 0; grad_g && k < count; k++) {
      transpose(out_, in_, sums[0] + k * stride_, depth_, grad_g + k * out_, count * out_);
    }
    if (grad_root) copy_rows<T>(out_, in_, sums[0] + count * stride_, depth_, {grad_root, in_, false});
    if (grad_bias) copy_row(grad_bias, bias_sums[0], out_);
    if (grad_mu) kernels_.finish(memory.sums[0], grad_mu, grad_sigma);
  }

 private:
  using Run = typename Gaussians<T>::Run;

  struct Memory {
    Scratch<T> runs, neighbours, patches, spread, messages;
    Scratch<double> sums;

    Memory(const Patches& job, bool backward)
        : runs(job.kernels_.run_size(job.run_), job.parts_),
          neighbours(job.run_ * job.stride_, job.parts_),
          patches(product_of(job.tile_rows_, job.depth_), job.parts_),
          spread(backward * job.tile_rows_ * job.depth_, job.parts_),
          messages(backward * job.run_ * job.stride_, job.parts_),
          sums(2 * job.kernels_.count * job.kernels_.dim, job.parts_) {}
  };

  Size rows_in_tile() const {
    Size fitting = TILE_BYTES / sizeof(T) / depth_;
    if (!g_) return std::max<Size>(fitting, 1);
    return std::max<Size>(fitting / TILE_ROWS, depth_ > CACHED_WEIGHTS / std::max<Size>(out_, 1) ? 2 : 1) *
           TILE_ROWS;
  }
  Size degree(Size row) const { return graph_.start[row + 1] - graph_.start[row]; }
  Size share(Size part) const { return columns_ * part / parts_; }

  template <class F>
  void for_tiles(Size first, Size end, const F& use) const {
    auto each = [&](Size part, Size row, Size stop) {
      for (; row < stop; row += tile_rows_) use(part, row, std::min(tile_rows_, stop - row));
    };
    graph_.in_parallel(call_, parts_, row_cost_, each, first, end);
  }

  // Calls `use(row in the tile, place in the run, edges)` for each row's part of a run.
  template <class F>
  static void for_rows(const Run& run, const int32_t* row_of, bool is_wanted, const F& use) {
    for (Size at = 0, end = 0; is_wanted && at < run.length; at = end) {
      while (end < run.length && row_of[end] == row_of[at]) end++;
      use(row_of[at], at, end - at);
    }
  }

  // Goes through a tile's edges in runs, and makes its patches if `gathers`. It calls
  // `on_run(run, first entry, each edge's row in the tile)`.
  template <class OnRun>
  void sweep(const Memory& memory, Size part, Size first, Size rows, bool gathers, const OnRun& on_run,
             bool reads_x = false) const {
    Run run = kernels_.run_in(memory.runs[part], run_, memory.sums[part]);
    T *patches = memory.patches[part], *neighbours = memory.neighbours[part];
    const Size count = kernels_.count, end = graph_.start[first + rows], stride = stride_, depth = depth_;
    for (Size i = 0; gathers && i < rows; i++) {
      if (is_by_edge_ || !degree(first + i)) fill_row(patches + i * depth, T(0), count * stride);
      if (root_) copy_row(patches + i * depth + count * stride, x_ + (first + i) * in_, in_);
    }
    int32_t row_of[Gaussians<T>::RUN];
    for (Size entry = graph_.start[first], row = first; entry < end; entry += run_) {
      run.length = std::min(run_, end - entry);
      // Counting the rows that start at each edge takes no branch that depends on a degree.
      while (graph_.start[row + 1] <= entry) row++;
      std::fill_n(row_of, run.length, 0);
      row_of[0] = int32_t(row - first);
      for (Size at; (at = graph_.start[row + 1] - entry) < run.length; row++) row_of[at]++;
      for (Size e = 1; e < run.length; e++) row_of[e] += row_of[e - 1];
      for (Size e = 0; e < run.length; e++) {
        run.factors[e] = mean_ == Mean::over_rows      ? 1 / T(degree(first + row_of[e]))
                         : mean_ == Mean::over_columns ? 1 / T(column_degree_[graph_.column[entry + e]])
                                                       : 1;
      }
      for (Size e = 0; (gathers || reads_x) && e < run.length; e++) {
        if (entry + e + 8 < graph_.entries) prefetch_row(x_ + graph_.column[entry + e + 8] * in_, in_);
        copy_row(neighbours + e * stride, x_ + graph_.column[entry + e] * in_, in_);
      }
      kernels_.weigh(run, edges_ + entry);
      for (Size e = 0; is_by_edge_ && gathers && e < run.length; e++) {
        add_outer_product(patches + row_of[e] * depth, run.weights + e, run.stride, count,
                          neighbours + e * stride, stride);
      }
      for_rows(run, row_of, !is_by_edge_ && gathers, [&](Size own, Size at, Size length) {
        multiply<T>(count, stride, length, {run.weights + at, run_}, {neighbours + at * stride, stride},
                    {patches + own * depth, stride, graph_.start[first + own] < entry});
      });
      on_run(run, entry, row_of);
    }
  }

  // Adds the messages of the entries from `first` to `end` whose columns are from `low` to below `high`.
  void add_messages(const T* messages, Size first, Size end, Size low, Size high, T* to) const {
    for (Size entry = first; entry < end; entry++) {
      Size column = graph_.column[entry], later = graph_.column[std::min(entry + 12, graph_.entries - 1)];
      if (low <= later && later < high) prefetch_row(to + later * in_, in_);
      if (low <= column && column < high)
        add_row(to + column * in_, messages + (entry - first) * stride_, in_);
    }
  }

  Call& call_;
  const Size num_rows_, columns_, in_, out_;
  const Mean mean_;
  const Rows graph_;
  const int32_t* edges_;
  const Gaussians<T> kernels_;
  const T *x_, *g_, *root_;
  const Size stride_, slots_, depth_, tile_rows_, run_;
  double row_cost_;
  Size parts_;
  bool is_by_edge_;
  std::vector<int32_t> column_degree_;
};

template <class T>
int patches(Call& call) {
  Patches<T>(call).forward();
  return 0;
}

template <class T>
int patches_backward(Call& call) {
  Patches<T>(call).backward();
  return 0;
}

}  // namespace

TGX_KERNEL(patches)
TGX_KERNEL(patches_backward)

}  // namespace tgx
