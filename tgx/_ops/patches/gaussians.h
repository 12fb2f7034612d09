// The weights of a run of edges under each kernel, as [kernels, edges], so that vectors run along the edges.
#pragma once

#include <cmath>
#include <vector>

#include "engine/call.h"

namespace tgx {

template <class T>
using Wide = Vector<T, LANES<T>>;

// Adding this and taking it away rounds to a whole number, which meanwhile sits in the last bits.
template <class T>
constexpr T ROUNDER = sizeof(T) == 4 ? 0x1.8p23 : 0x1.8p52;

// For x ≤ 0. Results too small to matter are 0, because their products would be slow subnormal numbers.
template <class T>
TGX_INLINE Wide<T> exponential(Wide<T> x) {
  using Bits = Vector<std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>, LANES<T>>;
  constexpr int DEGREE = sizeof(T) == 4 ? 7 : 13, MANTISSA = sizeof(T) == 4 ? 23 : 52;
  constexpr T FLOOR = sizeof(T) == 4 ? -58 : -472;
  constexpr T LOG_2_HEAD = 0.693145751953125, LOG_2_TAIL = 1.42860682030941723212e-6;
  Wide<T> shifted = x * T(1.44269504088896340736) + ROUNDER<T>, twos = shifted - ROUNDER<T>;
  Wide<T> rest = x - twos * LOG_2_HEAD - twos * LOG_2_TAIL, sum = {};
  double factorial = 1;
  TGX_UNROLL for (int n = 2; n <= DEGREE; n++) factorial *= n;
  TGX_UNROLL for (int n = DEGREE; n >= 0; n--) {
    sum = sum * rest + T(1 / factorial);
    factorial /= n ? n : 1;
  }
  Wide<T> power = (Wide<T>)(((Bits)shifted << MANTISSA) + (Bits)(Wide<T>{} + 1));
  return (Wide<T>)((Bits)(sum * power) & ~(Bits)(x < FLOOR));  // a NaN stays one
}

// w[k, e] = exp(-½ Σ_d ((u[e, d] - mu[k, d]) / sigma[k, d])²) or, with no mu, u[e, k] itself.
template <class T>
class Gaussians {
 public:
  static constexpr Size RUN = 256;  // the most edges at a time
  const Size count, dim;

  // Reads the sizes, `u`, `mu`, `sigma` and the periods.
  Gaussians(Call& call, Size edges)
      : count(call.size()),
        dim(call.size()),
        u_(call.array<T>(product_of(edges, dim))),
        mu_(call.optional<T>(count * dim)),
        sigma_(call.optional<T>(count * dim)) {
    require(count && dim && (mu_ ? sigma_ != nullptr : count == dim), "the sizes of the kernels do not fit");
    for (Size d = 0; mu_ && d < dim; d++) period_.push_back(T(call.real()));
    for (Size i = 0; mu_ && i < count * dim; i++)
      scale_.push_back(1 / std::sqrt(sigma_[i] * sigma_[i] + FLOOR));
  }

  // The memory of one thread. `stride` is RUN, or less on a small graph.
  struct Run {
    Size length, stride;
    T *coordinates, *factors, *weights, *pulls;  // [dim], [1], [count] and [count] rows
    double* sums;                                // [2, count, dim]
  };
  Size run_size(Size stride) const { return (dim + 1 + 2 * count) * stride; }
  Run run_in(T* memory, Size stride, double* sums) const {
    T* factors = memory + dim * stride;
    return {0, stride, memory, factors, factors + stride, factors + (1 + count) * stride, sums};
  }

  // The weights of these edges, times the run's factors, which the caller has set.
  void weigh(const Run& run, const int32_t* edges) const {
    for (Size e = 0; e < run.length; e++) {
      for (Size d = 0; d < dim; d++) run.coordinates[d * run.stride + e] = u_[edges[e] * dim + d];
    }
    for (Size k = 0; k < count; k++) {
      T* weights = run.weights + k * run.stride;
      for (Size d = 0; mu_ && d < dim; d++) {
        for_offsets(run, k, d, [&](Size e, Wide<T> offset) __attribute__((always_inline)) {
          store(weights + e, d ? load<L>(weights + e) + offset * offset : offset * offset);
        });
      }
      for (Size e = 0; e < run.length; e += L) {
        Wide<T> weight = mu_ ? exponential<T>(load<L>(weights + e) * T(-0.5))
                             : load<L>(run.coordinates + k * run.stride + e);
        store(weights + e, weight * load<L>(run.factors + e));
      }
    }
  }

  // Passes on the gradients of the weights, which are in `pulls`. `grad_u` may be null.
  void pull(const Run& run, const int32_t* edges, T* grad_u, T* spare) const {
    if (!mu_) {
      for (Size e = 0; e < run.length; e++) {
        for (Size k = 0; k < count; k++)
          grad_u[edges[e] * dim + k] = run.pulls[k * run.stride + e] * run.factors[e];
      }
      return;
    }
    for (Size k = 0; k < count; k++) {
      T* pulls = run.pulls + k * run.stride;
      for (Size e = 0; e < run.length; e += L) {
        store(pulls + e, load<L>(pulls + e) * load<L>(run.weights + k * run.stride + e));
      }
      for (Size e = run.length; e % L; e++) pulls[e] = 0;
    }
    for (Size d = 0; d < dim; d++) {
      for (Size k = 0; k < count; k++) {
        Wide<T> first = {}, second = {};
        const T *pulls = run.pulls + k * run.stride, scale = scale_[k * dim + d];
        for_offsets(run, k, d, [&](Size e, Wide<T> offset) __attribute__((always_inline)) {
          Wide<T> moment = load<L>(pulls + e) * offset;
          first += moment, second += moment * offset;
          if (grad_u) store(spare + e, (k ? load<L>(spare + e) : Wide<T>{}) - scale * moment);
        });
        run.sums[k * dim + d] += fold<1, L, T>(first);
        run.sums[(count + k) * dim + d] += fold<1, L, T>(second);
      }
      for (Size e = 0; grad_u && e < run.length; e++) grad_u[edges[e] * dim + d] = spare[e];
    }
  }

  // Turns the runs' total `sums` into the gradients of mu and sigma.
  void finish(const double* sums, T* grad_mu, T* grad_sigma) const {
    for (Size i = 0; i < count * dim; i++) {
      grad_mu[i] = T(sums[i] * scale_[i]);
      grad_sigma[i] = T(sums[count * dim + i] * sigma_[i] * scale_[i] * scale_[i]);
    }
  }

  bool are_given() const { return !mu_; }

 private:
  static constexpr int L = LANES<T>;
  static constexpr T FLOOR = 1e-15;  // of a variance, as in PyG

  // The difference comes first: the expanded square would cancel far from 0.
  template <class F>
  TGX_INLINE void for_offsets(const Run& run, Size k, Size d, const F& use) const {
    const T mean = mu_[k * dim + d], scale = scale_[k * dim + d], period = period_[d];
    const T *coordinates = run.coordinates + d * run.stride, turns = period ? 1 / period : 0;
    for (Size e = 0, length = run.length; e < length; e += L) {
      Wide<T> offset = load<L>(coordinates + e) - mean;
      if (period) offset -= ((offset * turns + ROUNDER<T>)-ROUNDER<T>)*period;
      use(e, offset * scale);
    }
  }

  const T *u_, *mu_, *sigma_;
  std::vector<T> period_, scale_;
};

}  // namespace tgx
