"""Rounding in a series: the precision that it needs, and the guard against its blowing up.

|T_k| ≤ 1 on [-1, 1], but off that interval it grows like (1 + √2)^k or faster. Directed graphs have
eigenvalues there, and so has any graph under too small a λ_max.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from tgx._internals import assert_on_device
from tgx._ops.csr import Csr
from tgx._ops.devices import float64_device
from tgx._ops.dispatch import is_capturing, is_compiled, is_eager, is_portable, widened_dtype
from tgx._ops.halo import Matrix, PartitionedCsr
from tgx._ops.series.compiled import stays_small
from tgx._ops.series.recurrence import terms

Coefficients = Tensor | Sequence[Tensor]  # stacked, or a Linear's weight for each term

MAX_FLOAT32_SLOPE = 320
FEWEST_GROWING_TERMS = 3  # with fewer there is no recurrence
MAX_ERROR_TO_OUTPUT = 1e-3
MAX_ERROR_TO_INPUT = 1e3

_growths = WeakIdKeyDictionary()  # for a matrix's values, and then for each number of terms


def may_need_float64(terms: int) -> bool:
    return (terms - 1) ** 2 > MAX_FLOAT32_SLOPE


def compute_dtype(x: Tensor, coef: Coefficients) -> torch.dtype:
    """float32 or better, and float64 where float32 features would lose their fifth digit.

    T_k has slope k² at ±1, so it magnifies the rounding of S that much. Only series with heavy terms of high
    degree are affected: the coefficients of a smooth response fall off sooner. Reading them would make a GPU
    wait, so there the degree alone decides.
    """
    if x.dtype == torch.float32 and may_need_float64(len(coef)) and not is_portable():
        if not x.is_cpu:
            return torch.float64 if float64_device(x.device) == x.device else x.dtype
        sizes = _sizes(coef)
        if (
            sizes * torch.arange(len(coef), device=sizes.device) ** 2
        ).norm() > MAX_FLOAT32_SLOPE * sizes.norm():
            return torch.float64
    return widened_dtype(x)


def probe(size: int, like: Tensor) -> Tensor:
    """Fixed pseudo-random numbers in [0, 1), which leave the global generator alone."""
    generator = torch.Generator(like.device).manual_seed(0)
    return torch.rand(size, generator=generator, dtype=like.dtype, device=like.device)


def harmless_growth(count: int, dtype: torch.dtype) -> float:
    """How much larger than the input the terms may be, whatever the coefficients are."""
    return MAX_ERROR_TO_OUTPUT / (2 * count * torch.finfo(dtype).eps)


@torch.no_grad()
def term_peaks(matrix: Matrix, count: int) -> Tensor:
    """The largest entry of each T_k(S) v, for a random column v."""
    start = probe(matrix.num_rows, matrix.value).view(-1, 1).sub_(0.5)
    return torch.stack([_peak(term) for term in terms(matrix, start, count)])


def check_rounding(
    matrix: Matrix, source: Matrix, x: Tensor, coef: Coefficients, y: Tensor, bias: Tensor | None = None
) -> None:
    """Raise if ``y``, the series of ``x`` plus ``bias``, may be mostly rounding.

    ``matrix`` is ``source`` in the dtype of the series. The growth of its terms is kept as long as ``source``
    lives, so that on a GPU only the first call waits, unless the terms grow so much that the c_k matter.
    """
    count, harmless = len(coef), harmless_growth(len(coef), matrix.value.dtype)
    if count < FEWEST_GROWING_TERMS:
        return
    if (
        is_compiled(y)
        and is_eager(matrix.value)
        and isinstance(matrix, Csr)
        and stays_small(matrix, count, harmless)
    ):
        return
    known = _growths.setdefault(source.value, {})
    if count not in known:
        peaks = _over_ranks(matrix, term_peaks(matrix, count))
        growth = (peaks / peaks[0]).nan_to_num(math.inf, math.inf)
        known[count] = growth, float(growth.max())
    growth, most = known[count]
    if most > harmless:
        _weigh_rounding(matrix, growth, x, coef, y if bias is None else y - bias)


@torch.no_grad()
def _weigh_rounding(matrix: Matrix, growth: Tensor, x: Tensor, coef: Coefficients, y: Tensor) -> None:
    sizes = _sizes(coef)
    peaks = _over_ranks(matrix, torch.stack([_peak(x), _peak(y)])).to(sizes.dtype)
    roundings = torch.arange(1, len(coef) + 1, device=sizes.device).sqrt()  # one a step, of random sign
    # A change of basis in float64 leaves noise even in coefficients that should be zero.
    noise = (
        torch.finfo(matrix.value.dtype).eps * roundings * sizes + torch.finfo(torch.float64).eps * sizes.max()
    )
    error, unit = noise @ growth.to(sizes.dtype), sizes.norm()
    is_unstable = error > (MAX_ERROR_TO_OUTPUT * unit.fmax(peaks[1] / peaks[0])).fmin(
        MAX_ERROR_TO_INPUT * unit
    )
    fault = f"a filter of degree {len(coef) - 1} is unstable on this graph"
    if is_capturing(y):
        assert_on_device(~is_unstable, fault)
    elif is_unstable:
        raise ValueError(
            f"{fault}: rounding errors could reach {float(error):.0e} times the input. The graph is "
            "directed, or lambda_max is below its largest eigenvalue; use to_undirected, a larger lambda_max "
            "or a lower degree, and for a sampled subgraph Laplacian(..., degree=batch.degree)"
        )


def _over_ranks(matrix: Matrix, peaks: Tensor) -> Tensor:
    """So that all ranks raise, or none."""
    if isinstance(matrix, PartitionedCsr):
        torch.distributed.all_reduce(peaks, torch.distributed.ReduceOp.MAX, matrix.exchange.group)
    return peaks


def _sizes(coef: Coefficients) -> Tensor:
    """The typical gain of each c_k."""
    first = coef[0]
    dtype = torch.float64 if float64_device(first.device) == first.device else torch.float32
    if not isinstance(coef, Tensor):
        return torch.stack([each.detach().norm() for each in coef]).to(dtype) / math.sqrt(first.size(1))
    return coef.detach().to(dtype).flatten(1).norm(dim=1) / math.sqrt(coef.size(1))


def _peak(x: Tensor) -> Tensor:
    """Unlike a sum of squares, this does not lose a small graph in a large batch."""
    return torch.linalg.vector_norm(x, math.inf) if x.numel() else x.new_zeros(())
