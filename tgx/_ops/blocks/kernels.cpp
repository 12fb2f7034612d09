// y[target] = Σ weight[kind] x[source] + Σ bias, over the edges. Features are [nodes, channels, batch].
//
// Vectors run along the batch. A batch of a few samples would leave most of their lanes idle, so there they
// run along the channels.
#include <vector>

#include "engine/dense.h"
#include "sparse/rows.h"

namespace tgx {
namespace {

constexpr double GRAIN = 1 << 19;   // multiplications
constexpr Size MOST_SAMPLES = 256;  // at a time, so that a target's neighbours stay cached for the next one
constexpr Size BAND_BYTES = 192 << 10, RUN_BYTES = 16 << 10;

bool is_few(Size batch) { return batch < 8 && batch != 4; }

// Edges grouped by target, source or kind, with their other two numbers.
struct Groups : Rows {
  const int32_t* second;

  Groups(Call& call, Size num_groups, Size first_limit, Size second_limit)
      : Rows(call, num_groups, first_limit), second(read_indices(call, second_limit)) {}
};

// The sizes and the biases' places, which both kernels read first.
struct Layout {
  Size targets, sources, kinds, in, out, batch, biases, terms;
  const int64_t* bias_rows;

  explicit Layout(Call& call)
      : targets(call.size()),
        sources(call.size()),
        kinds(call.size()),
        in(call.size()),
        out(call.size()),
        batch(call.size()),
        biases(call.size()),
        terms(call.size()),
        bias_rows(call.array<int64_t>(targets * terms)) {
    require(in && out && batch, "the sizes of the blocks do not fit");
    require(all_below(bias_rows, targets * terms, biases), "a bias's index is out of range");
  }

  Size parts(const Call& call, const Groups& edges) const {
    return call.parts(double(edges.entries) * double(in * out) * double(std::max<Size>(batch, 4)), GRAIN);
  }
};

// With `transposes`, the weights are [kinds, in, out], so that this gives the gradient of x as well.
template <class T>
int blocks(Call& call) {
  const Layout sizes(call);
  const Size in = sizes.in, out = sizes.out, batch = sizes.batch, transposes = call.size();
  Groups edges(call, sizes.targets, sizes.sources, sizes.kinds);
  const T* x = call.array<T>(product_of(sizes.sources, in, batch));
  const T *weight = call.array<T>(product_of(sizes.kinds, out, in)),
          *bias = call.array<T>(sizes.biases * out);
  T* y = call.array<T>(product_of(sizes.targets, out, batch));
  Size parts = sizes.parts(call, edges), stride = padded<T>(out);
  Scratch<T> tiles(8 * stride, parts);
  auto sum_biases = [&](Size target, T* sum) {
    fill_row(sum, T(0), out);
    for (Size t = 0; t < sizes.terms; t++)
      add_row(sum, bias + sizes.bias_rows[target * sizes.terms + t] * out, out);
  };

  if (is_few(batch)) {
    Scratch<T> packed(product_of(sizes.kinds, in, stride));
    if (transposes) copy_rows<T>(sizes.kinds * in, out, weight, out, {packed[0], stride, false});
    for (Size kind = 0; !transposes && kind < sizes.kinds; kind++) {
      transpose(out, in, weight + kind * out * in, in, packed[0] + kind * in * stride, stride);
    }
    edges.in_parallel(call, parts, 1, [&](Size part, Size first, Size end) {
      T *tile = tiles[part], *shift = tile + batch * stride;
      for (Size target = first; target < end; target++) {
        Size entry = edges.start[target];
        multiply<T>(batch, stride, in, {x, 1, batch, edges.column + entry, in * batch},
                    {packed[0], stride, 1, edges.second + entry, in * stride}, {tile, stride, false},
                    edges.start[target + 1] - entry);
        sum_biases(target, shift);
        for (Size b = 0; b < batch; b++) {
          for (Size o = 0; o < out; o++) y[(target * out + o) * batch + b] = tile[b * stride + o] + shift[o];
        }
      }
    });
    return 0;
  }

  edges.in_parallel(call, parts, 1, [&](Size part, Size first, Size end) {
    for (Size sample = 0; sample < batch; sample += MOST_SAMPLES) {
      Size samples = std::min(MOST_SAMPLES, batch - sample);
      for (Size target = first; target < end; target++) {
        Size entry = edges.start[target];
        T* own = y + target * out * batch + sample;
        sum_biases(target, tiles[part]);
        for (Size o = 0; sizes.terms && o < out; o++) fill_row(own + o * batch, tiles[part][o], samples);
        multiply<T>(out, samples, in,
                    {weight, transposes ? 1 : in, transposes ? out : 1, edges.second + entry, in * out},
                    {x + sample, batch, 1, edges.column + entry, in * batch}, {own, batch, sizes.terms > 0},
                    edges.start[target + 1] - entry);
      }
    }
  });
  return 0;
}

// Each kind's gradient is summed over its own edges, so threads that share the kinds never meet.
template <class T>
int block_gradients(Call& call) {
  const Layout sizes(call);
  const Size in = sizes.in, out = sizes.out, batch = sizes.batch;
  Groups edges(call, sizes.kinds, sizes.targets, sizes.sources);
  const T* x = call.array<T>(product_of(sizes.sources, in, batch));
  const T* grad = call.array<T>(product_of(sizes.targets, out, batch));
  T *grad_weight = call.array<T>(product_of(sizes.kinds, out, in)),
    *grad_bias = call.array<T>(sizes.biases * out);
  Size parts = sizes.parts(call, edges);

  Scratch<double> bias_sums(sizes.biases * out, parts);
  auto add_bias_gradients = [&](Size part) {
    for (Size target = sizes.targets * part / parts; target < sizes.targets * (part + 1) / parts; target++) {
      for (Size o = 0; sizes.terms && o < out; o++) {
        T total = sum_of(grad + (target * out + o) * batch, batch);
        for (Size t = 0; t < sizes.terms; t++)
          bias_sums[part][sizes.bias_rows[target * sizes.terms + t] * out + o] += total;
      }
    }
  };

  if (is_few(batch)) {
    Size stride = padded<T>(in);
    Scratch<T> packed(product_of(sizes.sources, batch, stride)), tiles(out * stride, parts);
    for (Size source = 0; source < sizes.sources; source++) {
      transpose(in, batch, x + source * in * batch, batch, packed[0] + source * batch * stride, stride);
    }
    edges.in_parallel(call, parts, 1, [&](Size part, Size first, Size end) {
      add_bias_gradients(part);
      for (Size kind = first; kind < end; kind++) {
        Size entry = edges.start[kind];
        multiply<T>(out, stride, batch, {grad, batch, 1, edges.column + entry, out * batch},
                    {packed[0], stride, 1, edges.second + entry, batch * stride},
                    {tiles[part], stride, false}, edges.start[kind + 1] - entry);
        copy_rows<T>(out, in, tiles[part], stride, {grad_weight + kind * out * in, in, false});
      }
    });
  } else {
    // Kinds that many edges share take a band of targets at a time, whose features then stay in the cache.
    Size edge_bytes = (in + out) * batch * Size(sizeof(T)), run = std::max<Size>(RUN_BYTES / edge_bytes, 1);
    Size bands = std::min(divide_up(sizes.targets, std::max<Size>(BAND_BYTES / edge_bytes, 1)),
                          edges.entries / std::max<Size>(sizes.kinds, 1));
    bands = std::max<Size>(bands, 1);
    std::vector<Size> next(sizes.kinds);
    edges.in_parallel(call, parts, 1, [&](Size part, Size first, Size end) {
      add_bias_gradients(part);
      std::fill(grad_weight + first * out * in, grad_weight + end * out * in, T(0));
      for (Size band = 1; band <= bands; band++) {
        for (Size kind = first, limit = sizes.targets * band / bands; kind < end; kind++) {
          Size entry = band > 1 ? next[kind] : edges.start[kind], stop = entry;
          while (stop < edges.start[kind + 1] && edges.column[stop] < limit) stop++;
          for (next[kind] = stop; entry < stop; entry += run) {
            multiply_rows<T>(out, in, batch, {grad, batch, 1, edges.column + entry, out * batch},
                             {x, batch, 1, edges.second + entry, in * batch},
                             {grad_weight + kind * out * in, in, true}, std::min(run, stop - entry));
          }
        }
      }
    });
  }
  for (Size part = 1; part < parts; part++) add_row(bias_sums[0], bias_sums[part], sizes.biases * out);
  std::copy_n(bias_sums[0], sizes.biases * out, grad_bias);
  return 0;
}

}  // namespace

TGX_KERNEL(blocks)
TGX_KERNEL(block_gradients)

}  // namespace tgx
