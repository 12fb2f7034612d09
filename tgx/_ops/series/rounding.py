"""Rounding in a series: the precision that it needs, and the guard against its blowing up.

|T_k| ≤ 1 on [-1, 1], but off that interval it grows like (1 + √2)^k or faster. Directed graphs have
eigenvalues there, and so has any graph under too small a λ_max.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tgx._ops.csr import Csr
from tgx._ops.dispatch import is_compiled, is_eager, is_portable, widened_dtype
from tgx._ops.halo import Matrix, PartitionedCsr
from tgx._ops.series.compiled import stays_small
from tgx._ops.series.recurrence import terms

Coefficients = Tensor | Sequence[Tensor]  # stacked, or a Linear's weight for each term

MAX_FLOAT32_SLOPE = 320
MAX_ERROR_TO_OUTPUT = 1e-3
MAX_ERROR_TO_INPUT = 1e3


def may_need_float64(terms: int) -> bool:
    return (terms - 1) ** 2 > MAX_FLOAT32_SLOPE


def compute_dtype(x: Tensor, coef: Coefficients) -> torch.dtype:
    """float32 or better, and float64 where float32 features would lose their fifth digit.

    T_k has slope k² at ±1, so it magnifies the rounding of S that much. Only series with heavy terms of high
    degree are affected: the coefficients of a smooth response fall off sooner.
    """
    if x.dtype == torch.float32 and may_need_float64(len(coef)) and not is_portable():
        sizes = _sizes(coef)
        if _norm(sizes * torch.arange(len(coef), device=sizes.device) ** 2) > MAX_FLOAT32_SLOPE * _norm(
            sizes
        ):
            return torch.float64
    return widened_dtype(x)


def probe(size: int, like: Tensor) -> Tensor:
    """Fixed pseudo-random numbers in [0, 1), which leave the global generator alone."""
    generator = torch.Generator(like.device).manual_seed(0)
    return torch.rand(size, generator=generator, dtype=like.dtype, device=like.device)


def check_rounding(
    matrix: Matrix, x: Tensor, coef: Coefficients, y: Tensor, bias: Tensor | None = None
) -> None:
    """Raise if ``y``, the series of ``x`` plus ``bias``, may be mostly rounding."""
    if len(coef) == 1:
        return
    harmless = MAX_ERROR_TO_OUTPUT / (2 * len(coef) * torch.finfo(matrix.value.dtype).eps)  # for any c_k
    is_engine = is_compiled(y) and is_eager(matrix.value)
    if not (is_engine and isinstance(matrix, Csr) and stays_small(matrix, len(coef), harmless)):
        _weigh_rounding(matrix, x, coef, y if bias is None else y - bias)


@torch.no_grad()
def _weigh_rounding(matrix: Matrix, x: Tensor, coef: Coefficients, y: Tensor) -> None:
    start = probe(matrix.num_rows, matrix.value).view(-1, 1, 1) - 0.5
    peaks = torch.stack([_peak(x), _peak(y), *map(_peak, terms(matrix, start, len(coef)))])
    if isinstance(matrix, PartitionedCsr):  # so that all ranks raise, or none
        torch.distributed.all_reduce(peaks, torch.distributed.ReduceOp.MAX, matrix.exchange.group)
    growth = peaks[2:] / peaks[2]
    sizes = _sizes(coef)
    roundings = torch.arange(1, len(coef) + 1, device=sizes.device).sqrt()  # one a step, of random sign
    # A change of basis in float64 leaves noise even in coefficients that should be zero.
    noise = torch.finfo(start.dtype).eps * roundings * sizes + torch.finfo(torch.float64).eps * sizes.max()
    figures = noise @ growth.nan_to_num(math.inf, math.inf), sizes.norm(), peaks[1] / peaks[0]
    error, unit, gain = torch.stack(figures).tolist()
    if error > min(MAX_ERROR_TO_OUTPUT * max(unit, gain), MAX_ERROR_TO_INPUT * unit):
        raise ValueError(
            f"a filter of degree {len(coef) - 1} is unstable on this graph: rounding errors could reach "
            f"{error:.0e} times the input. The graph is directed, or lambda_max is below its largest "
            "eigenvalue; use to_undirected, a larger lambda_max or a lower degree, and for a sampled "
            "subgraph Laplacian(..., degree=batch.degree)"
        )


def _sizes(coef: Coefficients) -> Tensor:
    """The typical gain of each c_k."""
    if not isinstance(coef, Tensor):
        return torch.stack([each.detach().norm() for each in coef]).double() / math.sqrt(coef[0].size(1))
    return coef.detach().double().flatten(1).norm(dim=1) / math.sqrt(coef.size(1))


def _peak(x: Tensor) -> Tensor:
    """Unlike a sum of squares, this does not lose a small graph in a large batch."""
    return x.abs().max().double() if x.numel() else x.new_zeros((), dtype=torch.float64)


def _norm(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dtype=torch.float64)
