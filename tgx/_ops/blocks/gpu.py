"""Block-sparse products on a GPU, gathering as they multiply. Nothing here waits for the device.

Where there are too few groups to fill it, each group's sum is cut into pieces, which are then added in order.
"""

from math import gcd, prod
from typing import Any

from torch import Tensor
from triton import JITFunction, cdiv, next_power_of_2

from tgx._ops.blocks.gpu_kernels import multiply_groups, sum_outer_products
from tgx._ops.blocks.plan import Groups
from tgx._ops.gpu_launch import LOAD_BYTES, MIN_SIDE, Launcher, terms_at_once

# The interpreter's time goes by the number of programs, hardly by their size.
MAX_LANES, MIN_PROGRAMS = (1, 4096) if isinstance(multiply_groups, JITFunction) else (256, 1)
SHORTEST_PIECE = 128  # terms
_CHOICES = {"WIDEN": 1, "num_warps": 2}, {"WIDEN": 1, "num_warps": 4}, {"WIDEN": 2, "num_warps": 4}

_multiply, _sum_outer = (Launcher(kernel, *_CHOICES) for kernel in (multiply_groups, sum_outer_products))


def product(edges: Groups, weight: Tensor, x: Tensor) -> Tensor:
    """``weight`` is ``[kinds, out, in]``, and features are ``[nodes, channels, batch]``."""
    (_, out, width), batch = weight.shape, x.size(2)
    vector = gcd(batch, LOAD_BYTES // x.itemsize)
    arguments = weight, *weight.stride(), width, out, batch // vector
    return _launch(_multiply, edges, (out, batch), (_side(out), 32), width, x, *arguments, VECTOR=vector)


def weight_gradient(edges: Groups, x: Tensor, grad: Tensor) -> Tensor:
    (_, width, batch), out = x.shape, grad.size(1)
    tile = _side(out), _side(width)
    return _launch(_sum_outer, edges, (out, width), tile, batch, x, grad, width, out, batch)


def _side(channels: int) -> int:
    return min(max(next_power_of_2(channels), MIN_SIDE), 32)


def _launch(
    launch: Launcher,
    edges: Groups,
    shape: tuple[int, int],
    tile: tuple[int, int],
    depth: int,
    x: Tensor,
    *others: Any,
    **constants: Any,
) -> Tensor:
    """A result of ``shape`` for each group, to which each edge adds ``depth`` terms."""
    lanes = min(next_power_of_2(edges.size), MAX_LANES)
    programs = cdiv(edges.size, lanes) * prod(map(cdiv, shape, tile))
    mean_terms = edges.first.size(0) * depth // edges.size
    pieces = max(1, min(MIN_PROGRAMS // programs, mean_terms // SHORTEST_PIECE))
    sums = x.new_empty(pieces, edges.size, *shape)
    constants |= {"LANES": lanes, "ROWS": tile[0], "COLUMNS": tile[1], "TERMS": terms_at_once(x.dtype)}
    launch((programs, pieces), sums, *edges, edges.size, x, *others, **constants)
    return sums[0] if pieces == 1 else sums.sum(0)
