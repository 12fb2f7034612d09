"""S = 2L / λ_max - I on a GPU, with few launches and one wait, as the engine makes it on the CPU."""

import math

import torch
from torch import Tensor
from triton import cdiv

from tgx._ops.chebyshev import BOUNDED, UNBOUNDED, Operator
from tgx._ops.csr import Csr
from tgx._ops.gpu_launch import Launcher
from tgx._ops.series import gpu_kernels
from tgx._ops.series.rounding import FEWEST_GROWING_TERMS, harmless_growth, probe, term_peaks
from tgx._ops.sparse.gpu import TritonSteps

_BLOCK = 256
_MOST_PLACES = 2**31 - 2  # rows, and entries, of the two matrices together

_list, _scale = Launcher(gpu_kernels.list_entries), Launcher(gpu_kernels.scale_entries)


def scaled_laplacian(
    edge_index: Tensor, weight: Tensor | None, nodes: int, normalization: str | None, source_degrees: bool,
    lambda_max: Tensor | None, batch: Tensor | None, dtype: torch.dtype, terms: int,
) -> tuple[Operator, bool] | None:  # fmt: skip
    """S and whether the graph is undirected, or None if a value is faulty.

    S counts as bounded if ``terms`` Chebyshev terms stay small, which spares the series a wait of its own.
    """
    edges, has_diagonal = edge_index.size(1), normalization is None or lambda_max is not None
    entries, bounds = edges + nodes * has_diagonal, 1 if lambda_max is None else lambda_max.numel()
    if (
        not (edges and nodes and bounds)
        or 2 * max(entries, nodes) > _MOST_PLACES
        or (bounds > 1 and batch is None)
    ):
        return None
    new, report = edge_index.new_empty, edge_index.new_zeros(2, dtype=dtype)
    rows, columns, weights = (
        new(2 * entries, dtype=kind) for kind in (torch.int32, torch.int32, torch.float64)
    )
    given, sizes = (
        (edge_index.contiguous(), weight if weight is None else weight.contiguous()),
        (nodes, edges, entries),
    )
    _list((cdiv(entries, _BLOCK),), rows, columns, weights, report, *given, *sizes, BLOCK=_BLOCK)

    rows, order = rows.sort(stable=True)
    starts = torch.arange(2 * nodes + 1, dtype=torch.int32, device=rows.device)
    rowptr = torch.searchsorted(rows, starts, out_int32=True)
    both = Csr(rowptr, columns.index_select(0, order), weights.index_select(0, order))
    vectors = probe(2 * nodes, weights).view(nodes, 2)
    vectors[:, 0].fill_(1)
    sums = TritonSteps(both, 2).product(vectors)
    scales, checks = _scales(sums[:nodes, 0], lambda_max, batch) if has_diagonal else (None, [])
    value, stride = new(2 * entries, dtype=dtype), int(scales is not None and scales.numel() > 1)
    _scale(
        (cdiv(2 * entries, _BLOCK),), value, report, rows, *both[1:], order, sums, scales, stride, *sizes,
        int(source_degrees), NORMALIZATION=normalization or "none", BLOCK=_BLOCK,
    )  # fmt: skip

    by_target = Csr(rowptr[nodes:] - entries, both.col[entries:], value[entries:])
    by_source = Csr(rowptr[: nodes + 1], both.col[:entries], value[:entries])
    peaks = [term_peaks(by_target, terms)] if terms >= FEWEST_GROWING_TERMS else []
    is_faulty, is_directed, *figures = torch.cat([report, *checks, *peaks]).tolist()
    if is_faulty or not all(figures[: len(checks)]):
        return None
    sizes_of_terms = figures[len(checks) :]
    stays_small = all(peak <= harmless_growth(terms, dtype) * sizes_of_terms[0] for peak in sizes_of_terms)
    is_bounded = stays_small or (not is_directed and lambda_max is None)
    return Operator(by_target, by_source, BOUNDED if is_bounded else UNBOUNDED), not is_directed


def _scales(degree: Tensor, lambda_max: Tensor | None, batch: Tensor | None) -> tuple[Tensor, list[Tensor]]:
    """2 / λ_max, one for all nodes or one for each, and flags that must all be true."""
    graphs, checks = len(degree) if lambda_max is None else lambda_max.numel(), []
    graph = None if batch is None or graphs == 1 else batch.clamp(0, graphs - 1)
    if graph is not None and batch is not None:
        checks.append(graph.eq(batch).all().view(1))
    if lambda_max is None:  # Gershgorin's bound
        peak = (
            degree.max()
            if graph is None
            else torch.zeros_like(degree).scatter_reduce_(0, graph, degree, "amax")
        )
        scales = peak.reciprocal().nan_to_num_(posinf=1.0)
    else:
        scales = 2 / lambda_max.double().flatten()
        checks.append(((scales > 0) & (scales < math.inf)).all().view(1))
    return scales if graph is None else scales.index_select(0, graph), checks
