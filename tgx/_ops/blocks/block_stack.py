"""Several stencil layers and their activations as one autograd node, on the CPU.

Features stay in the order of the rows from the first layer to the last, which saves three copies a layer. All
the layers' matrices are laid out at once: for a small network that takes as long as the arithmetic.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tgx._ops.blocks.block_chunks import multiply, multiply_back, side_by_side, weight_gradient
from tgx._ops.blocks.blocks_cpu import by_rows, sum_rows
from tgx._ops.blocks.operator import block_product
from tgx._ops.blocks.plan import BlockRows


class Activation(NamedTuple):
    """``backward`` takes the gradient and the argument of ``forward``, which may have been overwritten."""

    forward: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor], Tensor]


LINEAR = Activation(lambda z: z, lambda grad, z: grad)
RELU = Activation(torch.relu_, lambda grad, z: torch.ops.aten.threshold_backward.default(grad, z, 0))
TANH = Activation(torch.tanh_, torch.ops.aten.tanh_backward.default)
GELU = Activation(functional.gelu, torch.ops.aten.gelu_backward.default)
SILU = Activation(functional.silu, torch.ops.aten.silu_backward.default)


def block_stack(
    rows: BlockRows, transpose: BlockRows, x: Tensor, weight: Tensor, bias: Tensor, acts: list[Activation]
) -> Tensor:
    """x ← act(block_product(x, weight[k]) + bias[k]) for each k, on plans from ``sliding_rows``.

    ``x`` is ``[batch, nodes, channels]`` and ``bias`` is ``[layers, nodes, channels]``.
    """
    return _Stack.apply(x, weight, bias, rows, transpose, acts, torch.is_grad_enabled())


def _reading_rows(rows: BlockRows) -> BlockRows:
    return rows._replace(source=rows.live.index_select(0, rows.source))


class _Stack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, *structure: Any) -> Tensor:
        rows, _, acts, training = ctx.structure = structure
        plan = _reading_rows(rows)
        kept: list[Tensor] = []
        h = by_rows(rows, x.permute(1, 2, 0).contiguous())
        biases = bias.index_select(1, rows.target).unsqueeze(3)
        for matrices, shift, act in zip(side_by_side(rows, weight), biases, acts, strict=True):
            z = multiply(plan, matrices, h).add_(shift)
            if training:
                kept += h, z.index_fill_(0, rows.idle, 0)  # every activation keeps a zero
            h = act.forward(z)
        ctx.save_for_backward(x, weight, bias, *kept)
        return sum_rows(rows, h).permute(2, 0, 1).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, bias, *kept), (rows, transpose, acts, _) = ctx.saved_tensors, ctx.structure
        if torch.is_grad_enabled():
            return *_differentiable_gradients(ctx, grad, x, weight, bias), *[None] * 4
        needs_x, needs_weight = ctx.needs_input_grad[:2]
        plan, matrices = _reading_rows(transpose), side_by_side(transpose, weight.mT)
        totals, grad_bias = torch.zeros_like(matrices), bias.new_empty(len(acts), *kept[0].shape[:2])
        flow: Any = by_rows(rows, grad.permute(1, 2, 0).contiguous())
        with torch.autocast("cpu", enabled=False):
            for k in reversed(range(len(acts))):
                flow = acts[k].backward(flow, kept[2 * k + 1])
                torch.sum(flow, 2, out=grad_bias[k])
                total = totals[k] if needs_weight else None
                flow = multiply_back(plan, matrices[k], kept[2 * k], flow, needs_x or k > 0, total)
        grad_x = sum_rows(rows, flow).permute(2, 0, 1) if needs_x else None
        grad_weight = weight_gradient(transpose, totals, weight)
        return grad_x, grad_weight, grad_bias.index_select(1, rows.live), *[None] * 4


def _differentiable_gradients(ctx: Any, grad: Tensor, *inputs: Tensor) -> list[Tensor | None]:
    """For higher derivatives, run the layers again one by one."""
    rows, transpose, acts, _ = ctx.structure
    # Views keep apart the inputs' own gradients, if x depends on the weights.
    h, weights, biases = views = [tensor.view_as(tensor) for tensor in inputs]
    for weight, bias, act in zip(weights, biases, acts, strict=True):
        h = act.forward(block_product(rows, transpose, h, weight) + bias)
    return [
        torch.autograd.grad(h, view, grad, create_graph=True)[0] if view.requires_grad else None
        for view in views
    ]
