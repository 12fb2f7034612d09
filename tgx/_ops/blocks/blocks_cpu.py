"""Block-sparse products on the CPU. Features are ``[nodes, channels, batch]``."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from tgx._ops.blocks.block_chunks import multiply, multiply_back, side_by_side, weight_gradient
from tgx._ops.blocks.plan import BlockRows


def product(rows: BlockRows, weight: Tensor, x: Tensor) -> Tensor:
    """``weight`` is ``[kinds, out, in]``."""
    return sum_rows(rows, multiply(rows, side_by_side(rows, weight), x))


def adjoint(
    transpose: BlockRows, weight: Tensor, x: Tensor, grad: Tensor, needs_x: bool, needs_weight: bool
) -> tuple[Tensor | None, Tensor | None]:
    """The gradients of x and the weight."""
    matrices = side_by_side(transpose, weight.mT)
    total = torch.zeros_like(matrices) if needs_weight else None
    grad_x = multiply_back(transpose, matrices, by_rows(transpose, x), grad, needs_x, total)
    return (
        None if grad_x is None else sum_rows(transpose, grad_x),
        None if total is None else weight_gradient(transpose, total, weight),
    )


def by_rows(rows: BlockRows, x: Tensor) -> Tensor:
    """The features of each row's target, and zeros for an idle row."""
    if rows.num_targets == rows.target.size(0):
        return x
    return x.index_select(0, rows.target).index_fill_(0, rows.idle, 0)


def sum_rows(rows: BlockRows, out: Tensor) -> Tensor:
    """Each target's total."""
    if rows.num_targets == out.size(0):
        return out
    if rows.num_targets == rows.live.size(0):
        return out.index_select(0, rows.live)
    return embedding_bag(rows.live, out.flatten(1), rows.rowptr[:-1], mode="sum").unflatten(1, out.shape[1:])
