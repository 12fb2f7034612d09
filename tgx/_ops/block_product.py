"""The product with a block-sparse matrix, as differentiable ``torch.library`` ops over plain tensors.

Features are ``[batch, nodes, channels]``, stored with the batch innermost. Results keep that order, and so do
torch's elementwise functions, so a stack of layers never transposes.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from tgx._ops import blocks_cpu
from tgx._ops.block_rows import BlockRows
from tgx._ops.dispatch import choose_path


def block_product(rows: BlockRows, transpose: BlockRows, x: Tensor, weight: Tensor) -> Tensor:
    """y[target] = Σ weight[kind] @ x[source], in float32 or better, returned in the dtype of x."""
    return _product(x, weight, *rows, *transpose)


def _kernels(x: Tensor) -> Any:
    return import_module("tgx._ops.triton.blocks") if choose_path(x.device) == "triton" else blocks_cpu


def _compute_dtype(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _batch_last(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.permute(1, 2, 0).to(dtype).contiguous()


def _batch_first(y: Tensor, dtype: torch.dtype) -> Tensor:
    return y.to(dtype).permute(2, 0, 1).detach()  # autograd would forbid in-place changes to a view


def _zero_features(x: Tensor, nodes: int, channels: int) -> Tensor:
    return _batch_first(x.new_zeros(nodes, channels, x.size(0)), x.dtype)


@torch.library.custom_op("tgx::block_product", mutates_args=())
def _product(
    x: Tensor, weight: Tensor,
    source: Tensor, kinds: Tensor, group: Tensor, target: Tensor, live: Tensor, rowptr: Tensor,
    source_t: Tensor, kinds_t: Tensor, group_t: Tensor, target_t: Tensor, live_t: Tensor, rowptr_t: Tensor,
) -> Tensor:  # fmt: skip
    rows, dtype = BlockRows(source, kinds, group, target, live, rowptr), _compute_dtype(x)
    if x.numel() == 0:
        return _zero_features(x, rows.num_targets, weight.size(1))
    with torch.autocast(x.device.type, enabled=False):
        return _batch_first(_kernels(x).product(rows, weight.to(dtype), _batch_last(x, dtype)), x.dtype)


@torch.library.custom_op("tgx::block_product_backward", mutates_args=())
def _backward(
    grad: Tensor, x: Tensor, weight: Tensor,
    source: Tensor, kinds: Tensor, group: Tensor, target: Tensor, live: Tensor, rowptr: Tensor,
    source_t: Tensor, kinds_t: Tensor, group_t: Tensor, target_t: Tensor, live_t: Tensor, rowptr_t: Tensor,
    needs_x: bool, needs_weight: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """A gradient that is not needed comes back as zeros."""
    transpose, dtype = BlockRows(source_t, kinds_t, group_t, target_t, live_t, rowptr_t), _compute_dtype(x)
    grad_x = grad_weight = None
    if x.numel():
        operands = weight.to(dtype), _batch_last(x, dtype), _batch_last(grad, dtype)
        with torch.autocast(x.device.type, enabled=False):
            grad_x, grad_weight = _kernels(x).adjoint(transpose, *operands, needs_x, needs_weight)
    return (
        _zero_features(x, *x.shape[1:]) if grad_x is None else _batch_first(grad_x, x.dtype),
        weight.new_zeros(weight.shape) if grad_weight is None else grad_weight.to(weight.dtype).detach(),
    )


@_product.register_fake
def _(x: Tensor, weight: Tensor, *plans: Tensor) -> Tensor:
    return _zero_features(x, BlockRows(*plans[:6]).num_targets, weight.size(1))


_backward.register_fake(lambda grad, x, w, *_: (_zero_features(x, *x.shape[1:]), w.new_empty(w.shape)))


def _save_tensors(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.save_for_backward(*(value for value in inputs if isinstance(value, Tensor)))


def _differentiate_product(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, *plans = ctx.saved_tensors
    needs_x, needs_weight = ctx.needs_input_grad[:2]
    grad_x, grad_weight = _backward(grad, x, weight, *plans, needs_x, needs_weight)
    return grad_x if needs_x else None, grad_weight if needs_weight else None, *[None] * len(plans)


def _differentiate_backward(ctx: Any, like_x: Tensor, like_weight: Tensor) -> tuple[Tensor | None, ...]:
    """The product is bilinear, so this differentiates ⟨g, product(like_x, w) + product(x, like_weight)⟩."""
    grad, x, weight, *plans = ctx.saved_tensors
    grad_grad = _product(like_x, weight, *plans) + _product(x, like_weight, *plans)
    return grad_grad, *_backward(grad, like_x, like_weight, *plans, True, True), *[None] * (len(plans) + 2)


_product.register_autograd(_differentiate_product, setup_context=_save_tensors)
_backward.register_autograd(_differentiate_backward, setup_context=_save_tensors)
