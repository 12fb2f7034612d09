"""The Chebyshev series as differentiable ``torch.library`` ops over plain tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tgx._ops.chebyshev import Operator
from tgx._ops.csr import Csr
from tgx._ops.halo import PartitionedCsr
from tgx._ops.series import recurrence
from tgx._ops.series.partitioned import PartitionedSeries
from tgx._ops.series.rounding import check_rounding, compute_dtype


def chebyshev_series(operator: Operator, x: Tensor, coef: Tensor) -> Tensor:
    """Σ T_k(S) x c_k, computed in float32 or better and returned in the dtype of x.

    ``x`` is ``[nodes, ..., channels]``. ``coef`` is ``[K + 1, 1]``, ``[K + 1, channels]`` or, to mix
    channels, ``[K + 1, channels, out]``.
    """
    blocks = x.unsqueeze(1) if x.dim() == 2 else x.flatten(1, -2)
    if isinstance(operator.matrix, PartitionedCsr):
        y = PartitionedSeries.apply(blocks, coef, operator)
    else:
        y = _series(blocks, coef, *operator.matrix, *operator.transpose, operator.bounded)
    return y.view(*x.shape[:-1], y.size(-1))


def _dense(dtype: torch.dtype, *tensors: Tensor) -> list[Tensor]:
    return [tensor.to(dtype).contiguous() for tensor in tensors]


def _no_autocast(x: Tensor) -> torch.autocast:
    return torch.autocast(x.device.type, enabled=False)


def _new_output(x: Tensor, coef: Tensor) -> Tensor:
    return x.new_zeros(x.size(0), x.size(1), coef.size(2) if coef.dim() == 3 else x.size(2))


@torch.library.custom_op("tgx::chebyshev_series", mutates_args=())
def _series(
    x: Tensor, coef: Tensor,
    rowptr: Tensor, col: Tensor, value: Tensor, rowptr_t: Tensor, col_t: Tensor, value_t: Tensor,
    bounded: Tensor,
) -> Tensor:  # fmt: skip
    if x.numel() == 0 or coef.numel() == 0:
        return _new_output(x, coef)
    features, coef, value = _dense(compute_dtype(x, coef), x, coef, value)
    matrix = Csr(rowptr, col, value)
    with _no_autocast(x):
        y = recurrence.forward(matrix, features, coef)
        if not bounded:
            check_rounding(matrix, features, coef, y)
    return y.to(x.dtype).detach()  # autograd would forbid in-place changes to a view


@torch.library.custom_op("tgx::chebyshev_series_backward", mutates_args=())
def _backward(
    grad: Tensor, x: Tensor, coef: Tensor,
    rowptr: Tensor, col: Tensor, value: Tensor, rowptr_t: Tensor, col_t: Tensor, value_t: Tensor,
    needs_x: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    if x.numel() == 0 or coef.numel() == 0:
        return x.new_zeros(x.shape), coef.new_zeros(coef.shape)
    grad, features, factors, value, value_t = _dense(compute_dtype(x, coef), grad, x, coef, value, value_t)
    matrices = Csr(rowptr, col, value), Csr(rowptr_t, col_t, value_t)
    with _no_autocast(x):
        grad_x, grad_coef = recurrence.backward(*matrices, grad, features, factors, needs_x)
    return grad_x.to(x.dtype), grad_coef.to(coef.dtype)


@torch.library.custom_op("tgx::chebyshev_series_value_gradient", mutates_args=())
def _value_gradient(
    grad: Tensor, x: Tensor, coef: Tensor,
    rowptr: Tensor, col: Tensor, value: Tensor, rowptr_t: Tensor, col_t: Tensor, value_t: Tensor,
) -> Tensor:  # fmt: skip
    if x.numel() == 0 or coef.numel() == 0 or value.numel() == 0:
        return torch.zeros_like(value)
    grad, features, coef, entries, value_t = _dense(compute_dtype(x, coef), grad, x, coef, value, value_t)
    matrices = Csr(rowptr, col, entries), Csr(rowptr_t, col_t, value_t)
    with _no_autocast(x):
        return recurrence.value_gradient(*matrices, grad, features, coef).to(value.dtype)


_series.register_fake(lambda x, coef, *_: _new_output(x, coef))
_backward.register_fake(lambda grad, x, coef, *_: (x.new_empty(x.shape), coef.new_empty(coef.shape)))
_value_gradient.register_fake(lambda grad, x, coef, rowptr, col, value, *_: torch.empty_like(value))


def _save_inputs(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.save_for_backward(*inputs[:-1])


def _only_value(grad_value: Tensor | None) -> tuple[Tensor | None, ...]:
    """Gradients for the seven arguments that follow ``coef``."""
    return None, None, grad_value, None, None, None, None


def _differentiate_series(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, coef, *operator = ctx.saved_tensors
    needs_x, needs_coef, _, _, needs_value = ctx.needs_input_grad[:5]
    grad_x, grad_coef = (
        _backward(grad, x, coef, *operator, needs_x) if needs_x or needs_coef else (None, None)
    )
    grad_value = _value_gradient(grad, x, coef, *operator) if needs_value else None
    return grad_x if needs_x else None, grad_coef, *_only_value(grad_value)


def _differentiate_backward(ctx: Any, like_x: Tensor, like_coef: Tensor) -> tuple[Tensor | None, ...]:
    """The series is bilinear, so this differentiates ⟨g, series(like_x, coef) + series(x, like_coef)⟩."""
    grad, x, coef, *operator = ctx.saved_tensors
    checked = torch.tensor(True, device="cpu")  # by the forward pass
    pairs = (like_x, coef), (x, like_coef)
    grad_grad = torch.add(*(_series(*pair, *operator, checked) for pair in pairs))
    grad_x, grad_coef = _backward(grad, like_x, like_coef, *operator, True)
    grad_value = None
    if ctx.needs_input_grad[5]:
        grad_value = torch.add(*(_value_gradient(grad, *pair, *operator) for pair in pairs))
    return grad_grad, grad_x, grad_coef, *_only_value(grad_value)


def _refuse(ctx: Any, grad: Tensor) -> None:
    raise RuntimeError("tgx cannot differentiate the gradient of the edge weights a second time")


_series.register_autograd(_differentiate_series, setup_context=_save_inputs)
_backward.register_autograd(_differentiate_backward, setup_context=_save_inputs)
_value_gradient.register_autograd(_refuse)
