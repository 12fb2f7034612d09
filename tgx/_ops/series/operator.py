"""The Chebyshev series under autograd: directly in eager mode, and as ``torch.library`` ops for compilers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tgx._ops.chebyshev import BOUNDED, Operator
from tgx._ops.csr import Csr
from tgx._ops.dispatch import WAITS, cast, is_eager, needs_graph, no_autocast, regrad, widened_dtype
from tgx._ops.series import passes, recurrence, reference
from tgx._ops.series.rounding import check_rounding, compute_dtype


def chebyshev_series(operator: Operator, x: Tensor, coef: Tensor) -> Tensor:
    """Σ T_k(S) x c_k, computed in float32 or better and returned in the dtype of x.

    ``x`` is ``[nodes, ..., channels]``. ``coef`` is ``[K + 1, 1]``, ``[K + 1, channels]`` or, to mix
    channels, ``[K + 1, channels, out]``. On a partitioned matrix all ranks make this call and its backward
    pass in the same order, and the gradient of ``coef`` is a rank's share.
    """
    value = operator.matrix.value
    if is_eager(x, coef, value) or not isinstance(operator.matrix, Csr):  # no op can hold a process group
        return _Series.apply(x, coef, value, operator)
    return _as_op(operator, x, coef)


def chebyshev_conv(operator: Operator, x: Tensor, weights: Sequence[Tensor], bias: Tensor | None) -> Tensor:
    """Σ T_k(S) x W_kᵀ + b, with each W_k ``[out, in]``. The weights are read where they lie."""
    matrix, dtype = operator.matrix, x.dtype
    if (
        is_eager(x, matrix.value, bias, *weights)
        and isinstance(matrix, Csr)
        and not matrix.value.requires_grad
        and all(each is None or each.dtype == dtype for each in (bias, *weights))
        and x.numel()
        and weights[0].numel()
        and dtype == widened_dtype(x)
    ):
        precision, kernels = compute_dtype(x, weights), passes.kernels_for(matrix, x, weights[0])
        if precision == dtype or kernels is recurrence:
            return _Convolution.apply((operator, precision, kernels), x, bias, *weights)
    return _stacked(chebyshev_series, operator, x, bias, *weights)


def _stacked(series: Any, operator: Operator, x: Tensor, bias: Tensor | None, *weights: Tensor) -> Tensor:
    y = series(operator, x, torch.stack(weights).mT)
    return y if bias is None else cast(y + bias, x.dtype)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, setting: tuple[Any, ...], x: Tensor, bias: Tensor | None, *weights: Tensor
    ) -> Tensor:
        ctx.operator, ctx.precision, ctx.kernels = operator, precision, _ = setting
        matrix = operator.matrix.cast(precision)
        ctx.save_for_backward(x, bias, *weights)
        with no_autocast(x):
            y = ctx.kernels.convolve(matrix, x, weights, bias)
        if not operator.is_bounded:
            check_rounding(matrix, operator.matrix, x, weights, y, bias)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        operator, needs = ctx.operator, ctx.needs_input_grad[1:]
        x, _, *weights = saved = ctx.saved_tensors
        if needs_graph(grad):
            return None, *regrad(lambda *inputs: _stacked(_as_op, operator, *inputs), saved, needs, grad)
        transpose = operator.transpose.cast(ctx.precision)
        matrix = (
            operator.matrix.cast(ctx.precision) if grad.size(-1) > x.size(-1) else transpose
        )  # else unused
        with no_autocast(x):
            grad_x, grad_weights, grad_bias = ctx.kernels.convolve_backward(
                matrix, transpose, grad, x, weights, *needs[:2]
            )
        return None, grad_x, grad_bias, *grad_weights


class _Series(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, coef: Tensor, value: Tensor, operator: Operator) -> Tensor:
        ctx.operator = operator
        ctx.save_for_backward(x, coef, value)
        return passes.forward(operator, x, coef)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, coef, value), operator, needs = ctx.saved_tensors, ctx.operator, ctx.needs_input_grad
        if needs_graph(grad):
            if not isinstance(operator.matrix, Csr):
                raise RuntimeError("tgx cannot differentiate twice on a partitioned Laplacian")
            arrays = *operator.matrix._replace(value=value), *operator.transpose
            return *_gradients(grad, x, coef, arrays, *needs[:3]), None
        grad_x, grad_coef = (
            passes.backward(operator, grad, x, coef, needs[0]) if any(needs[:2]) else (None, None)
        )
        grad_value = (
            passes.value_gradient(operator.matrix, operator.transpose, grad, x, coef) if needs[2] else None
        )
        return grad_x, grad_coef, grad_value, None


def _as_op(operator: Operator, x: Tensor, coef: Tensor) -> Tensor:
    return _series(x, coef, *operator.matrix, *operator.transpose, operator.bounded)


@torch.library.custom_op("tgx::chebyshev_series", mutates_args=(), **WAITS)
def _series(
    x: Tensor, coef: Tensor,
    rowptr: Tensor, col: Tensor, value: Tensor, rowptr_t: Tensor, col_t: Tensor, value_t: Tensor,
    bounded: Tensor,
) -> Tensor:  # fmt: skip
    # A compiler reuses its tensors for other values, so the guard must not know them again.
    matrix = Csr(rowptr, col, value.detach())
    return passes.forward(Operator(matrix, Csr(rowptr_t, col_t, value_t), bounded), x, coef)


@torch.library.custom_op("tgx::chebyshev_series_backward", mutates_args=())
def _backward(
    grad: Tensor, x: Tensor, coef: Tensor,
    rowptr: Tensor, col: Tensor, value: Tensor, rowptr_t: Tensor, col_t: Tensor, value_t: Tensor,
    needs_x: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    operator = Operator(Csr(rowptr, col, value), Csr(rowptr_t, col_t, value_t), BOUNDED)
    return passes.backward(operator, grad, x, coef, needs_x)


@torch.library.custom_op("tgx::chebyshev_series_value_gradient", mutates_args=())
def _value_gradient(
    grad: Tensor, x: Tensor, coef: Tensor,
    rowptr: Tensor, col: Tensor, value: Tensor, rowptr_t: Tensor, col_t: Tensor, value_t: Tensor,
) -> Tensor:  # fmt: skip
    return passes.value_gradient(Csr(rowptr, col, value), Csr(rowptr_t, col_t, value_t), grad, x, coef)


_series.register_fake(lambda x, coef, *_: passes.new_output(x, coef))
_backward.register_fake(lambda grad, x, coef, *_: (x.new_empty(x.shape), coef.new_empty(coef.shape)))
_value_gradient.register_fake(lambda grad, x, coef, rowptr, col, value, *_: torch.empty_like(value))


def _gradients(
    grad: Tensor,
    x: Tensor,
    coef: Tensor,
    arrays: Sequence[Tensor],
    needs_x: bool,
    needs_coef: bool,
    needs_value: bool,
) -> tuple[Tensor | None, ...]:
    if needs_value and torch.is_grad_enabled():  # as for forces, whose loss differentiates this again
        formula = partial(_formula, Csr(*arrays[:3]))
        return tuple(regrad(formula, (x, coef, arrays[2]), (needs_x, needs_coef, True), grad))
    grad_x, grad_coef = _backward(grad, x, coef, *arrays, needs_x) if needs_x or needs_coef else (None, None)
    return (
        grad_x if needs_x else None,
        grad_coef,
        _value_gradient(grad, x, coef, *arrays) if needs_value else None,
    )


def _formula(matrix: Csr, x: Tensor, coef: Tensor, value: Tensor) -> Tensor:
    dtype, ends = compute_dtype(x, coef), (matrix.col.long(), matrix.rows().long())
    with no_autocast(x):
        product = partial(reference.product, *ends, value.to(dtype))
        return reference.chebyshev_series(product, x.to(dtype), coef.to(dtype)).to(x.dtype)


def _save_inputs(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.save_for_backward(*inputs[:-1])


def _only_value(grad_value: Tensor | None) -> tuple[Tensor | None, ...]:
    """Gradients for the seven arguments that follow ``coef``."""
    return None, None, grad_value, None, None, None, None


def _differentiate_series(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, coef, *arrays), needs = ctx.saved_tensors, ctx.needs_input_grad
    grad_x, grad_coef, grad_value = _gradients(grad, x, coef, arrays, needs[0], needs[1], needs[4])
    return grad_x, grad_coef, *_only_value(grad_value)


def _differentiate_backward(ctx: Any, like_x: Tensor, like_coef: Tensor) -> tuple[Tensor | None, ...]:
    """The series is bilinear, so this differentiates ⟨g, series(like_x, coef) + series(x, like_coef)⟩."""
    grad, x, coef, *operator = ctx.saved_tensors
    checked = torch.tensor(True, device="cpu")  # by the forward pass
    pairs = (like_x, coef), (x, like_coef)
    grad_grad = torch.add(*(_series(*pair, *operator, checked) for pair in pairs))
    grad_x, grad_coef = _backward(grad, like_x, like_coef, *operator, True)
    return grad_grad, grad_x, grad_coef, *_only_value(None)


_series.register_autograd(_differentiate_series, setup_context=_save_inputs)
_backward.register_autograd(_differentiate_backward, setup_context=_save_inputs)
