"""The series on the compiled engine. Features are ``[nodes, ..., channels]``, in the matrix's dtype."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tgx._ops.chebyshev import BOUNDED, UNBOUNDED, Operator
from tgx._ops.csr import Csr
from tgx._ops.engine.call import MAX_INDEX, call, narrow

_CPU = torch.device("cpu")
_NORMALIZATIONS = {None: 0, "sym": 1, "rw": 2}
_UNFIT, _DIRECTED, _UNDIRECTED, _OWN_TRANSPOSE = range(4)  # as in preparation.cpp


def scaled_laplacian(
    edge_index: Tensor, weight: Tensor | None, nodes: int, normalization: str | None, source_degrees: bool,
    lambda_max: Tensor | None, batch: Tensor | None, dtype: torch.dtype,
) -> tuple[Operator, bool] | None:  # fmt: skip
    """S = 2L / λ_max - I and whether the graph is undirected, or None if a value is faulty."""
    edges = edge_index.size(1)
    entries = edges + nodes * (normalization is None or lambda_max is not None)
    if entries > MAX_INDEX:
        return None
    by_source, by_target = _new_matrix(nodes, entries, dtype), _new_matrix(nodes, entries, dtype)
    graph = nodes, edges, _NORMALIZATIONS[normalization], bool(source_degrees), edge_index, weight
    outcome = call("laplacian", dtype, *graph, lambda_max, batch, *by_source, *by_target)
    if outcome == _UNFIT:
        return None
    bounded = BOUNDED if outcome != _DIRECTED and lambda_max is None else UNBOUNDED
    return Operator(
        by_source if outcome == _OWN_TRANSPOSE else by_target, by_source, bounded
    ), outcome != _DIRECTED


def _new_matrix(nodes: int, entries: int, dtype: torch.dtype) -> Csr:
    rowptr = torch.empty(nodes + 1, dtype=torch.int32, device=_CPU)
    return Csr(
        rowptr,
        torch.empty(entries, dtype=torch.int32, device=_CPU),
        torch.empty(entries, dtype=dtype, device=_CPU),
    )


def stays_small(matrix: Csr, terms: int, limit: float) -> bool:
    """Whether no T_k(S) makes a random column over ``limit`` times larger."""
    return bool(call("stays_small", matrix.value.dtype, matrix.num_rows, terms, limit, *_arrays(matrix)))


def apply_filter(matrix: Csr, x: Tensor, coef: Tensor, other: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Σ c_k T_k(S) x for ``coef`` ``[terms, 1 or channels]``; with ``other`` each ⟨T_k(S) x, other⟩."""
    (terms, each), nodes = coef.shape, x.size(0)
    width = x.size(-1) if each > 1 else x.numel() // nodes  # one filter takes all columns as channels
    y, dots = x.new_empty(x.shape), None if other is None else coef.new_empty(coef.shape)
    sizes = nodes, x.numel() // (nodes * width), width, terms, each
    call("filter", x.dtype, *sizes, *_arrays(matrix), x, other, coef, dots, y)
    return y, coef if dots is None else dots


def convolve(matrix: Csr, x: Tensor, weights: Sequence[Tensor], bias: Tensor | None) -> Tensor:
    """Σ T_k(S) x W_kᵀ + b, with each W_k ``[out, in]``."""
    y = x.new_empty(*x.shape[:-1], weights[0].size(0))
    call("convolve", x.dtype, *_mixing(matrix, x, weights), bias, y)
    return y


def convolve_backward(
    matrix: Csr,
    transpose: Csr,
    grad: Tensor,
    x: Tensor,
    weights: Sequence[Tensor],
    needs_x: bool,
    needs_bias: bool,
) -> tuple[Tensor | None, Sequence[Tensor], Tensor | None]:
    """The gradients of x, of the weights and of the bias."""
    out, width = weights[0].shape
    grad_x, grad_weights = x.new_empty(x.shape) if needs_x else None, x.new_empty(len(weights), out, width)
    grad_bias = x.new_empty(out) if needs_bias else None
    results = grad_x, grad_weights, grad_bias
    call(
        "convolve_backward",
        x.dtype,
        *_mixing(transpose, x, weights),
        grad,
        *results,
        *_arrays(matrix),
    )
    return grad_x, grad_weights.unbind(), grad_bias


def _mixing(matrix: Csr, x: Tensor, weights: Sequence[Tensor]) -> tuple[Tensor | int, ...]:
    nodes, width, out = x.size(0), x.size(-1), weights[0].size(0)
    rows = x.numel() // width
    return nodes, rows // nodes, width, out, len(weights), *_arrays(matrix), x, *weights


def _arrays(matrix: Csr) -> tuple[Tensor, Tensor, Tensor]:
    return matrix.rowptr, narrow(matrix.col), matrix.value
