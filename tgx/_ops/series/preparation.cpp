// From an edge list to S = 2L / λ_max - I in compressed rows, as tgx.graph.Laplacian defines it.
#include <cmath>
#include <vector>

#include "sparse/rows.h"

namespace tgx {
namespace {

enum Normalization { UNNORMALIZED, SYMMETRIC, RANDOM_WALK };
// UNFIT leaves the input to Python, which names its fault. OWN_TRANSPOSE leaves the transpose unwritten.
enum Outcome { UNFIT, DIRECTED, UNDIRECTED, OWN_TRANSPOSE };

constexpr double SYMMETRY_TOLERANCE = 1e-6, SAME_DEGREE = 1e-5;  // as in laplacian_entries.py
constexpr double GRAIN = 1 << 13;                                // edges

uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 31)) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 29)) * 0xbf58476d1ce4e5b9;
  return bits ^ (bits >> 32);
}

// A fixed pseudo-random number in [0, 1).
double probe(Size node) { return double(scramble(uint64_t(node) + 1) >> 11) * 0x1p-53; }

struct Edges {
  Size count, nodes;
  const int64_t* ends[2];  // sources and targets
  Reals weights;

  double weight(Size edge) const { return ends[0][edge] == ends[1][edge] ? 0 : weights ? weights[edge] : 1; }
};

// What one end of the edges shows. Both ends have the same `hash` if each edge has an exact reverse.
struct End {
  std::vector<Size> next;
  std::vector<double> degree;
  uint64_t hash = 0;

  explicit End(Size nodes) : next(nodes + 1), degree(nodes) {}

  void survey(const Edges& edges, int end) {
    const int64_t *own = edges.ends[end], *other = edges.ends[1 - end];
    uint64_t sum = 0;
    for (Size edge = 0; edge < edges.count; edge++) {
      double weight = edges.weight(edge);
      uint64_t bits;
      std::memcpy(&bits, &weight, sizeof bits);
      next[own[edge] + 1]++;
      degree[own[edge]] += weight;
      sum += scramble((uint64_t(own[edge]) << 32 | uint64_t(other[edge])) + scramble(bits));
    }
    hash = sum;
  }
};

// Freivalds' test, A v = Aᵀ v for a random v, which allows for rounding and for duplicate edges.
bool is_nearly_symmetric(const Edges& edges, const End (&ends)[2]) {
  auto differ = [](double a, double b) { return std::abs(a - b) > SYMMETRY_TOLERANCE * a; };
  for (Size node = 0; node < edges.nodes; node++) {
    if (differ(ends[0].degree[node], ends[1].degree[node])) return false;
  }
  std::vector<double> sums(2 * edges.nodes);
  for (Size edge = 0; edge < edges.count; edge++) {
    for (int end : {0, 1}) {
      sums[2 * edges.ends[end][edge] + end] += edges.weight(edge) * probe(edges.ends[1 - end][edge]);
    }
  }
  for (Size node = 0; node < edges.nodes; node++) {
    if (differ(sums[2 * node], sums[2 * node + 1])) return false;
  }
  return true;
}

// Each node's 2 / λ_max, or nothing if the bounds or the batch are faulty.
std::vector<double> scales_of(const std::vector<double>& degree, Reals given, Indices batch) {
  Size nodes = Size(degree.size());
  std::vector<double> bounds(given ? given.size : batch ? nodes : 1), scales(nodes);
  bool by_graph = !given || given.size != 1;
  if (by_graph && (batch ? !all_below(batch, Size(bounds.size())) : bool(given))) return {};
  auto graph = [&](Size node) { return by_graph && batch ? batch[node] : 0; };
  for (Size i = 0; i < given.size; i++) {
    if (!((bounds[i] = given[i]) > 0 && bounds[i] < HUGE_VAL)) return {};
  }
  for (Size node = 0; node < nodes && !given; node++) {  // Gershgorin's bound
    bounds[graph(node)] = std::max(bounds[graph(node)], 2 * degree[node]);
  }
  for (Size node = 0; node < nodes; node++) scales[node] = bounds[graph(node)] ? 2 / bounds[graph(node)] : 1;
  return scales;
}

template <class T>
struct Output {
  int32_t *start, *column;
  T* value;

  Output(Call& call, Size nodes, Size entries)
      : start(call.array<int32_t>(nodes + 1)),
        column(call.array<int32_t>(entries)),
        value(call.array<T>(entries)) {}
};

template <class T>
int laplacian(Call& call) {
  Size nodes = call.size(), count = call.size(), normalization = call.size(), source_degrees = call.size();
  const int64_t* index = call.array<int64_t>(2 * count);
  Edges edges{count, nodes, {index, index + count}, call.optional_reals(count)};
  Reals bounds = call.optional_reals(Call::ANY);
  Indices batch = call.indices(nodes, true);
  bool has_diagonal = normalization == UNNORMALIZED || bounds;
  Size entries = count + has_diagonal * nodes;
  require(entries <= INT32_MAX, "the edges need 64-bit offsets");
  Output<T> by_source(call, nodes, entries), by_target(call, nodes, entries);

  bool is_fit = nodes && all_below(index, 2 * count, nodes);
  for (Size edge = 0; edge < edges.weights.size; edge++) {
    is_fit &= edges.weights[edge] >= 0 && edges.weights[edge] < HUGE_VAL;
  }
  if (!is_fit) return UNFIT;
  End ends[2] = {End(nodes), End(nodes)};
  Size parts = std::min<Size>(call.parts(double(count), GRAIN), 2);
  auto for_ends = [&](int wanted, auto use) {
    call.in_parallel(std::min<Size>(parts, wanted), [&](Size part) {
      for (int end = int(part); end < wanted; end += int(parts)) use(end);
    });
  };
  for_ends(2, [&](int end) { ends[end].survey(edges, end); });
  bool is_exact = ends[0].hash == ends[1].hash;
  bool is_symmetric = is_exact || (edges.weights && is_nearly_symmetric(edges, ends));
  std::vector<double> diagonal =
      has_diagonal ? scales_of(ends[0].degree, bounds, batch) : std::vector<double>();
  if (has_diagonal && diagonal.empty()) return UNFIT;

  // An entry is its weight times a factor for each end. The factors take the place of the degrees.
  std::vector<double>&leaving = ends[0].degree, &arriving = ends[1].degree;
  auto inverse = [](double degree) { return degree > 0 ? 1 / degree : 0; };
  bool is_one_scale = true;
  for (Size node = 0; node < nodes; node++) {
    double out = leaving[node], in = arriving[node], scale = has_diagonal ? diagonal[node] : 1;
    double factor = normalization == SYMMETRIC ? inverse(std::sqrt(out)) : 1;
    bool own_degree = normalization == SYMMETRIC && !source_degrees && std::abs(in - out) > SAME_DEGREE * out;
    arriving[node] = own_degree ? inverse(std::sqrt(in)) : factor;
    leaving[node] = -scale * (normalization == RANDOM_WALK ? inverse(out) : factor);
    if (has_diagonal) {
      is_one_scale &= !batch || batch[node] == batch[0];
      diagonal[node] = scale * (normalization == UNNORMALIZED ? out : 1) - 1;
    }
  }

  bool is_own_transpose = is_exact && is_one_scale && normalization != RANDOM_WALK;
  for_ends(is_own_transpose ? 1 : 2, [&](int end) {
    const Output<T> out = end ? by_target : by_source;
    const int64_t *row = edges.ends[end], *column = edges.ends[1 - end];
    Size* next = ends[end].next.data();
    for (Size node = 0; node < nodes; node++) next[node + 1] += next[node] + has_diagonal;
    for (Size node = 0; node <= nodes; node++) out.start[node] = int32_t(next[node]);
    auto fetch = [&](Size place) __attribute__((always_inline)) {
      __builtin_prefetch(out.column + place, 1);
      __builtin_prefetch(out.value + place, 1);
    };
    place_edges(count, row, next, fetch, [&](Size edge, Size place) {
      out.column[place] = int32_t(column[edge]);
      out.value[place] = T(edges.weight(edge) * arriving[edges.ends[1][edge]] * leaving[edges.ends[0][edge]]);
    });
    for (Size node = 0; node < nodes && has_diagonal; node++) {
      out.column[next[node]] = int32_t(node), out.value[next[node]] = T(diagonal[node]);
    }
  });
  return is_own_transpose ? OWN_TRANSPOSE : is_symmetric ? UNDIRECTED : DIRECTED;
}

// Gives 1 if no term T_k(S) v of a random column, for k below `terms`, grows to over `limit` times v.
template <class T>
int stays_small(Call& call) {
  Size nodes = call.size(), terms = call.size();
  double limit = call.real();
  Matrix<T> matrix(call, nodes, nodes);
  Scratch<T> columns(nodes, 2);
  T first_peak = 0;
  for (Size node = 0; node < nodes; node++) {
    first_peak = std::max(first_peak, std::abs(columns[0][node] = T(probe(node) - 0.5)));
  }
  for (Size k = 1; k < terms; k++) {
    T* term = columns[k % 2];
    matrix.in_parallel(
        call, call.parts(double(matrix.entries), 4 * GRAIN), 2, [&](Size, Size first, Size end) {
          matrix.step(first, end, 1, columns[1 - k % 2], k > 1 ? 2 : 1, term + first, term + first);
        });
    bool is_small = true;
    for (Size node = 0; node < nodes; node++) is_small &= std::abs(term[node]) <= limit * first_peak;
    if (!is_small) return 0;
  }
  return 1;
}

}  // namespace

TGX_KERNEL(laplacian)
TGX_KERNEL(stays_small)

}  // namespace tgx
