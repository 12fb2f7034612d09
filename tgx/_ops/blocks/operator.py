"""The product with a block-sparse matrix under autograd: directly in eager mode, and as ops for compilers.

Features are ``[batch, nodes, channels]``, stored with the batch innermost. Results keep that order, and so do
torch's elementwise functions, so a stack of layers never transposes.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from tgx._ops.blocks import compiled, reference
from tgx._ops.blocks.plan import BlockPlan, plan_of
from tgx._ops.dispatch import (
    cast,
    choose_path,
    is_compiled,
    is_eager,
    needs_graph,
    needs_plain_torch,
    no_autocast,
    regrad,
    widened_dtype,
)


def block_product(
    plan: BlockPlan, x: Tensor, weight: Tensor, bias: Tensor | None = None, bias_rows: Tensor | None = None
) -> Tensor:
    """y[target] = Σ weight[kind] @ x[source] + Σ bias[bias_rows[target]], in float32 or better.

    The result has the dtype of x.
    """
    if needs_plain_torch():
        y = reference.product(plan.by_target, weight.to(x.dtype), x.permute(1, 2, 0))
        return add_bias(y.permute(2, 0, 1).to(x.dtype), bias, bias_rows)
    if not is_eager(x, weight, bias):
        return add_bias(_product_op(x, weight, plan.tensors()), bias, bias_rows)
    if bias is not None and is_compiled(x) and x.numel():
        return _Eager.apply(x, weight, bias, bias_rows, plan)
    return add_bias(_Eager.apply(x, weight, None, None, plan), bias, bias_rows)


def add_bias(y: Tensor, bias: Tensor | None, rows: Any) -> Tensor:
    return (
        y
        if bias is None
        else y + bias.index_select(0, rows.flatten()).unflatten(0, rows.shape).sum(1).to(y.dtype)
    )


def _product(plan: BlockPlan, x: Tensor, weight: Tensor, bias: Any = None, rows: Any = None) -> Tensor:
    if x.numel() == 0:
        return _zero_features(x, plan.by_target.size, weight.size(1))
    dtype = widened_dtype(x)
    given = () if bias is None else ((cast(bias, dtype), rows),)
    with no_autocast(x):
        y = _kernels(x).product(plan.by_target, cast(weight, dtype), _batch_last(x, dtype), *given)
    return _batch_first(y, x.dtype)


def _gradients(
    plan: BlockPlan,
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    needs: Sequence[bool],
    bias: Any = None,
    rows: Any = None,
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """Of x, the weight and the bias."""
    if x.numel() == 0:
        return _zero_features(x, *x.shape[1:]), weight.new_zeros(weight.shape), None
    dtype, kernels = widened_dtype(x), _kernels(x)
    grad, grad_x, grad_weight = _batch_last(grad, dtype), None, None
    grad_bias = None if bias is None or not any(needs[1:]) else grad.new_empty(bias.shape)
    with no_autocast(x):
        if needs[0]:
            grad_x = _batch_first(kernels.product(plan.by_source, cast(weight, dtype).mT, grad), x.dtype)
        if any(needs[1:]):
            given = () if bias is None else ((grad_bias, rows),)
            grad_weight = kernels.weight_gradient(plan.by_kind, _batch_last(x, dtype), grad, *given)
    return grad_x, cast(grad_weight, weight.dtype), None if bias is None else cast(grad_bias, bias.dtype)


def _kernels(x: Tensor) -> Any:
    path = choose_path(x.device)
    return (
        compiled if path == "cpu" else import_module("tgx._ops.blocks.gpu") if path == "triton" else reference
    )


def _batch_last(x: Tensor, dtype: torch.dtype) -> Tensor:
    return cast(x.permute(1, 2, 0), dtype).contiguous()


def _batch_first(y: Tensor, dtype: torch.dtype) -> Tensor:
    return cast(y, dtype).permute(2, 0, 1).detach()  # autograd would forbid in-place changes to a view


def _zero_features(x: Tensor, nodes: int, channels: int) -> Tensor:
    return _batch_first(x.new_zeros(nodes, channels, x.size(0)), x.dtype)


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, rows: Any, plan: BlockPlan
    ) -> Tensor:
        ctx.plan, ctx.rows = plan, rows
        ctx.save_for_backward(x, weight, bias)
        return _product(plan, x, weight, bias, rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, bias), plan, rows, needs = ctx.saved_tensors, ctx.plan, ctx.rows, ctx.needs_input_grad[:3]
        if not needs_graph(grad):
            return *_gradients(plan, grad, x, weight, needs, bias, rows), None, None

        def again(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
            return add_bias(_product_op(x, weight, plan.tensors()), bias, rows)

        return *regrad(again, (x, weight, bias), needs, grad), None, None


@torch.library.custom_op("tgx::block_product", mutates_args=())
def _product_op(x: Tensor, weight: Tensor, plan: Sequence[Tensor]) -> Tensor:
    return _product(plan_of(plan), x, weight)


@torch.library.custom_op("tgx::block_product_backward", mutates_args=())
def _backward_op(
    grad: Tensor, x: Tensor, weight: Tensor, plan: Sequence[Tensor], needs_x: bool, needs_weight: bool
) -> tuple[Tensor, Tensor]:
    """A gradient that is not needed comes back as zeros."""
    grad_x, grad_weight, _ = _gradients(plan_of(plan), grad, x, weight, (needs_x, needs_weight))
    return (
        _zero_features(x, *x.shape[1:]) if grad_x is None else grad_x,
        weight.new_zeros(weight.shape) if grad_weight is None else grad_weight.detach(),
    )


def _save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.save_for_backward(*(value for value in inputs if isinstance(value, Tensor)))
    ctx.plan = next(value for value in inputs if isinstance(value, list | tuple))


def _differentiate_product(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    needs = ctx.needs_input_grad[:2]
    gradients = _backward_op(grad, *ctx.saved_tensors, ctx.plan, *needs)
    return *(each if needed else None for each, needed in zip(gradients, needs, strict=True)), [None] * len(
        ctx.plan
    )


def _differentiate_backward(ctx: Any, like_x: Tensor, like_weight: Tensor) -> tuple[Any, ...]:
    """The product is bilinear, so this differentiates ⟨g, product(like_x, w) + product(x, like_weight)⟩."""
    grad, x, weight = ctx.saved_tensors
    grad_grad = _product_op(like_x, weight, ctx.plan) + _product_op(x, like_weight, ctx.plan)
    grad_x, grad_weight = _backward_op(grad, like_x, like_weight, ctx.plan, True, True)
    return grad_grad, grad_x, grad_weight, [None] * len(ctx.plan), None, None


_product_op.register_fake(
    lambda x, weight, plan: _zero_features(x, plan_of(plan).by_target.size, weight.size(1))
)
_backward_op.register_fake(lambda grad, x, w, *_: (_zero_features(x, *x.shape[1:]), w.new_empty(w.shape)))
_product_op.register_autograd(_differentiate_product, setup_context=_save)
_backward_op.register_autograd(_differentiate_backward, setup_context=_save)
