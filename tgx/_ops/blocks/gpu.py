"""Block-sparse products on a GPU, gathering as they multiply. Nothing here waits for the device.

Where there are too few groups to fill it, each group's sum is cut into pieces, which are then added in order.
"""

from math import gcd, prod
from typing import Any

import torch
from torch import Tensor
from triton import JITFunction, cdiv, next_power_of_2

from tgx._ops.blocks.gpu_kernels import multiply_groups, sum_outer_products
from tgx._ops.blocks.plan import Groups

# The interpreter's time goes by the number of programs, hardly by their size.
MAX_LANES, MIN_PROGRAMS = (1, 4096) if isinstance(multiply_groups, JITFunction) else (256, 1)
SHORTEST_PIECE = 128  # terms
_MIN_SIDE = 16  # of a tl.dot
_LOAD_BYTES = 16  # the most that a thread loads at once
# Left to itself, ptxas spills a few registers to fit one more program.
_OPTIONS = {"num_warps": 2, "enable_fp_fusion": True} | ({} if torch.version.hip else {"maxnreg": 255})


def product(edges: Groups, weight: Tensor, x: Tensor) -> Tensor:
    """``weight`` is ``[kinds, out, in]``, and features are ``[nodes, channels, batch]``."""
    (_, out, width), batch = weight.shape, x.size(2)
    vector = gcd(batch, _LOAD_BYTES // x.itemsize)
    arguments = weight, *weight.stride(), width, out, batch // vector, vector
    return _launch(multiply_groups, edges, (out, batch), (_side(out), 32), width, x, *arguments)


def weight_gradient(edges: Groups, x: Tensor, grad: Tensor) -> Tensor:
    (_, width, batch), out = x.shape, grad.size(1)
    tile = _side(out), _side(width)
    return _launch(sum_outer_products, edges, (out, width), tile, batch, x, grad, width, out, batch)


def _side(channels: int) -> int:
    return min(max(next_power_of_2(channels), _MIN_SIDE), 32)


def _launch(
    kernel: Any,
    edges: Groups,
    shape: tuple[int, int],
    tile: tuple[int, int],
    depth: int,
    x: Tensor,
    *others: Any,
) -> Tensor:
    """A result of ``shape`` for each group, to which each edge adds ``depth`` terms."""
    lanes = min(next_power_of_2(edges.size), MAX_LANES)
    programs = cdiv(edges.size, lanes) * prod(map(cdiv, shape, tile))
    mean_terms = edges.first.size(0) * depth // edges.size
    pieces = max(1, min(MIN_PROGRAMS // programs, mean_terms // SHORTEST_PIECE))
    sums = x.new_empty(pieces, edges.size, *shape)
    with torch.cuda.device_of(x):
        kernel[programs, pieces](sums, *edges, edges.size, x, *others, lanes, *tile, _MIN_SIDE, **_OPTIONS)
    return sums[0] if pieces == 1 else sums.sum(0)
