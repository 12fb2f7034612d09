"""The product with a block-sparse matrix, as differentiable ``torch.library`` ops over plain tensors.

Features are ``[batch, nodes, channels]``, stored with the batch innermost. Results keep that order, and so do
torch's elementwise functions, so a stack of layers never transposes.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from tgx._ops.blocks import blocks_cpu
from tgx._ops.blocks.plan import BlockRows
from tgx._ops.dispatch import choose_path


def block_product(rows: BlockRows, transpose: BlockRows, x: Tensor, weight: Tensor) -> Tensor:
    """y[target] = Σ weight[kind] @ x[source], in float32 or better, returned in the dtype of x."""
    if torch.compiler.is_compiling() or type(x) is not Tensor:
        return _product_op(x, weight, list(rows), list(transpose))
    return _Eager.apply(x, weight, rows, transpose)


def _product(x: Tensor, weight: Tensor, rows: Sequence[Tensor], transpose: Sequence[Tensor]) -> Tensor:
    plan, dtype = BlockRows(*rows), torch.promote_types(x.dtype, torch.float32)
    if x.numel() == 0:
        return _zero_features(x, plan.num_targets, weight.size(1))
    with _no_autocast(x):
        return _batch_first(_kernels(x).product(plan, weight.to(dtype), _batch_last(x, dtype)), x.dtype)


def _backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    rows: Sequence[Tensor],
    transpose: Sequence[Tensor],
    needs_x: bool,
    needs_weight: bool,
) -> tuple[Tensor, Tensor]:
    """A gradient that is not needed comes back as zeros."""
    plan, dtype = BlockRows(*transpose), torch.promote_types(x.dtype, torch.float32)
    grad_x = grad_weight = None
    if x.numel():
        operands = weight.to(dtype), _batch_last(x, dtype), _batch_last(grad, dtype)
        with _no_autocast(x):
            grad_x, grad_weight = _kernels(x).adjoint(plan, *operands, needs_x, needs_weight)
    return (
        _zero_features(x, *x.shape[1:]) if grad_x is None else _batch_first(grad_x, x.dtype),
        weight.new_zeros(weight.shape) if grad_weight is None else grad_weight.to(weight.dtype).detach(),
    )


def _kernels(x: Tensor) -> Any:
    return import_module("tgx._ops.blocks.gpu") if choose_path(x.device) == "triton" else blocks_cpu


def _no_autocast(x: Tensor) -> AbstractContextManager:
    kind = x.device.type
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()


def _batch_last(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.permute(1, 2, 0).to(dtype).contiguous()


def _batch_first(y: Tensor, dtype: torch.dtype) -> Tensor:
    return y.to(dtype).permute(2, 0, 1).detach()  # autograd would forbid in-place changes to a view


def _zero_features(x: Tensor, nodes: int, channels: int) -> Tensor:
    return _batch_first(x.new_zeros(nodes, channels, x.size(0)), x.dtype)


class _Eager(torch.autograd.Function):
    """The same without the dispatcher, whose wrappers take longer than a small layer's arithmetic."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, rows: BlockRows, transpose: BlockRows) -> Tensor:
        _save(ctx, (x, weight, rows, transpose), None)
        return _product(x, weight, rows, transpose)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *_gradients(_backward_op if torch.is_grad_enabled() else _backward, ctx, grad), None, None


def _save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.save_for_backward(*(value for value in inputs if isinstance(value, Tensor)))
    ctx.plans = [list(value) for value in inputs if isinstance(value, list | tuple)]


def _gradients(backward: Any, ctx: Any, grad: Tensor) -> list[Tensor | None]:
    needs = ctx.needs_input_grad[:2]
    gradients = backward(grad, *ctx.saved_tensors, *ctx.plans, *needs)
    return [gradient if needed else None for gradient, needed in zip(gradients, needs, strict=True)]


def _none_for_plans(ctx: Any) -> list[list[None]]:
    return [[None] * len(plan) for plan in ctx.plans]


def _differentiate_product(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    return *_gradients(_backward_op, ctx, grad), *_none_for_plans(ctx)


def _differentiate_backward(ctx: Any, like_x: Tensor, like_weight: Tensor) -> tuple[Any, ...]:
    """The product is bilinear, so this differentiates ⟨g, product(like_x, w) + product(x, like_weight)⟩."""
    grad, x, weight = ctx.saved_tensors
    grad_grad = _product_op(like_x, weight, *ctx.plans) + _product_op(x, like_weight, *ctx.plans)
    grad_x, grad_weight = _backward_op(grad, like_x, like_weight, *ctx.plans, True, True)
    return grad_grad, grad_x, grad_weight, *_none_for_plans(ctx), None, None


_product_op = torch.library.custom_op("tgx::block_product", _product, mutates_args=())
_backward_op = torch.library.custom_op("tgx::block_product_backward", _backward, mutates_args=())
_product_op.register_fake(lambda x, w, rows, _: _zero_features(x, BlockRows(*rows).num_targets, w.size(1)))
_backward_op.register_fake(lambda grad, x, w, *_: (_zero_features(x, *x.shape[1:]), w.new_empty(w.shape)))
_product_op.register_autograd(_differentiate_product, setup_context=_save)
_backward_op.register_autograd(_differentiate_backward, setup_context=_save)
