"""Block products and their biases on the compiled engine. Features are ``[nodes, channels, batch]``."""

import torch
from torch import Tensor

from tgx._ops.blocks.plan import Groups
from tgx._ops.engine.call import call

Bias = tuple[Tensor, Tensor]  # a table, and for each target the rows that it adds up

_NO_BIAS = {
    dtype: (torch.empty(0, 0, dtype=dtype, device="cpu"), torch.empty(0, 0, dtype=torch.int64, device="cpu"))
    for dtype in (torch.float32, torch.float64)
}


def product(edges: Groups, weight: Tensor, x: Tensor, bias: Bias | None = None) -> Tensor:
    (table, rows), (sources, width, batch), out = bias or _NO_BIAS[x.dtype], x.shape, weight.size(1)
    y, transposes = x.new_empty(edges.size, out, batch), not weight.is_contiguous()
    sizes = (
        edges.size,
        sources,
        weight.size(0),
        width,
        out,
        batch,
        table.size(0),
        rows.size(1),
        rows,
        transposes,
    )
    call("blocks", x.dtype, *sizes, *edges, x, weight.mT if transposes else weight, table, y)
    return y


def weight_gradient(edges: Groups, x: Tensor, grad: Tensor, bias: Bias | None = None) -> Tensor:
    """The table of ``bias`` is overwritten with the bias's gradient."""
    (table, rows), (sources, width, batch), (targets, out, _) = bias or _NO_BIAS[x.dtype], x.shape, grad.shape
    grad_weight = x.new_empty(edges.size, out, width)
    sizes = targets, sources, edges.size, width, out, batch, table.size(0), rows.size(1), rows
    call("block_gradients", x.dtype, *sizes, *edges, x, grad, grad_weight, table)
    return grad_weight
