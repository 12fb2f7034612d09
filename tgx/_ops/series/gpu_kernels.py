"""Triton kernels that turn an edge list into S = 2L / λ_max - I, before and after one sort.

An *entry* is an edge or, after the edges, a place on the diagonal. Each stands twice: in the row of its
source, and then in the row ``nodes`` + its target. The two numbers of ``report`` become 1 for a faulty input,
and for a directed graph.
"""

import triton
import triton.language as tl

from tgx._ops.series import laplacian_entries

_TOLERANCE = tl.constexpr(laplacian_entries.SYMMETRY_TOLERANCE)
_SAME_DEGREE = tl.constexpr(1e-5)  # as in laplacian_entries
_INFINITY = tl.constexpr(float("inf"))


@triton.jit(do_not_specialize=["edge_index", "weight", "nodes", "edges", "entries"])
def list_entries(
    rows, columns, weights, report, edge_index, weight, nodes, edges, entries, BLOCK: tl.constexpr
):
    """Faulty ends become 0, so that what follows stays within bounds until the host reads the report."""
    entry = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live, is_edge = entry < entries, entry < edges
    source = tl.where(is_edge, tl.load(edge_index + entry, is_edge, 0), entry - edges)
    target = tl.where(is_edge, tl.load(edge_index + (entry + edges), is_edge, 0), entry - edges)
    fits = (source >= 0) & (source < nodes) & (target >= 0) & (target < nodes)
    source, target = tl.where(fits, source, 0), tl.where(fits, target, 0)
    value = tl.full((BLOCK,), 1, tl.float64)
    if weight is not None:
        value = tl.load(weight + entry, is_edge, 0.0).to(tl.float64)
        fits = fits & (value >= 0) & (value < _INFINITY)
    tl.store(report + 0 * entry, 1.0, live & ~fits)
    value = tl.where(source == target, 0.0, value)
    tl.store(rows + entry, source, live)
    tl.store(rows + (entry + entries), target + nodes, live)
    tl.store(columns + entry, target, live)
    tl.store(columns + (entry + entries), source, live)
    tl.store(weights + entry, value, live)
    tl.store(weights + (entry + entries), value, live)


@triton.jit
def _inverse(number):
    return tl.where(number > 0, 1.0 / tl.where(number > 0, number, 1.0), 0.0)


@triton.jit(do_not_specialize=["nodes", "edges", "entries", "scale_stride", "source_degrees"])
def scale_entries(
    value, report, rows, columns, weights, order, sums, scales, scale_stride, nodes, edges, entries,
    source_degrees, NORMALIZATION: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """The sorted entries' values. ``sums`` has each row's degree and its product with a random vector."""
    place = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live, by_source = place < entries.to(tl.int64) + entries, place < entries
    row, column = (
        tl.load(rows + place, live, nodes).to(tl.int64),
        tl.load(columns + place, live, 0).to(tl.int64),
    )
    source, target = tl.where(by_source, row, column), tl.where(by_source, column, row - nodes)
    degree = tl.load(sums + 2 * source, live, 0.0)
    entry, diagonal = -tl.load(weights + place, live, 0.0), tl.full((BLOCK,), 1, tl.float64)
    if NORMALIZATION == "sym":
        leaving, arriving = (
            tl.load(sums + 2 * target, live, 0.0),
            tl.load(sums + 2 * (target + nodes), live, 0.0),
        )
        differs = tl.where(tl.abs(arriving - leaving) > _SAME_DEGREE * leaving, 1 - source_degrees, 0) != 0
        entry *= _inverse(tl.sqrt(degree)) * _inverse(tl.sqrt(tl.where(differs, arriving, leaving)))
    elif NORMALIZATION == "rw":
        entry *= _inverse(degree)
    else:
        diagonal = degree
    if scales is not None:
        scale = tl.load(scales + source * scale_stride, live, 0.0)
        is_diagonal = tl.load(order + place, live, 0) - tl.where(by_source, 0, entries) >= edges
        entry = tl.where(is_diagonal, scale * diagonal - 1, scale * entry)
    tl.store(value + place, entry, live)

    # Freivalds' test. A node with no edge is the only kind that no place visits.
    node = tl.where(by_source, source, target)
    out, into = tl.load(sums + (2 * node + 1), live, 0.0), tl.load(sums + (2 * (node + nodes) + 1), live, 0.0)
    tl.store(report + (0 * place + 1), 1.0, live & (tl.abs(out - into) > _TOLERANCE * out))
