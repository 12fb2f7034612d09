"""Block-sparse products on a GPU, gathering as they multiply. Nothing here waits for the device.

Every row has programs of its own, so a target with thousands of rows keeps the whole device busy. Such rows,
and the gradients of shared blocks, meet in atomic additions, whose order can change the last bits.
"""

from math import gcd
from typing import Any, NamedTuple
from warnings import warn

import torch
from torch import Tensor
from triton import JITFunction, cdiv, next_power_of_2

from tgx._ops.blocks import blocks_cpu
from tgx._ops.blocks.gpu_kernels import add_block_gradients, multiply_rows
from tgx._ops.blocks.plan import BlockRows

# The interpreter's time goes by the number of programs, hardly by their size.
MAX_LANES = 1 if isinstance(multiply_rows, JITFunction) else 256
MIN_PROGRAMS = 4096  # enough to fill a large GPU; beyond that, runs of rows grow instead
_LONGEST_RUN = 32
_MIN_DEPTH = 16  # of the axis that a tl.dot sums over
_LOAD_BYTES = 16  # the most that a thread loads at once
# Left to itself, ptxas spills a few registers to fit one more program.
_OPTIONS = {"num_warps": 2, "enable_fp_fusion": True} | ({} if torch.version.hip else {"maxnreg": 255})


class Tile(NamedTuple):
    vector: int  # elements in one load
    lanes: int
    channels: int
    terms: int
    columns: int


def product(rows: BlockRows, weight: Tensor, x: Tensor) -> Tensor:
    """``weight`` is ``[kinds, out, in]``, and features are ``[nodes, channels, batch]``."""
    num_live, (_, channels, _), batch = rows.live.size(0), weight.shape, x.size(2)
    adds = num_live > rows.num_targets
    if adds and _must_repeat():
        return blocks_cpu.product(rows, weight, x)
    y = (x.new_zeros if adds else x.new_empty)(rows.num_targets, channels, batch)
    tile = _choose_tile(rows, weight, x, terms=_MIN_DEPTH, columns=32)
    grid = cdiv(num_live, tile.lanes) * cdiv(batch, tile.columns), cdiv(channels, tile.channels)
    _launch(multiply_rows[grid], tile, rows, weight, y, x, weight, *weight.stride(), rows.num_targets)
    return y


def adjoint(
    transpose: BlockRows, weight: Tensor, x: Tensor, grad: Tensor, needs_x: bool, needs_weight: bool
) -> tuple[Tensor | None, Tensor | None]:
    """The gradients of x and the weight."""
    if needs_weight and _must_repeat():
        return blocks_cpu.adjoint(transpose, weight, x, grad, needs_x, needs_weight)
    return (
        product(transpose, weight.mT, grad) if needs_x else None,
        _weight_gradient(transpose, weight, x, grad) if needs_weight else None,
    )


def _weight_gradient(transpose: BlockRows, weight: Tensor, x: Tensor, grad: Tensor) -> Tensor:
    """In the transposed product, ``grad`` is the input and x stands where the result's gradient would."""
    grad_weight, num_live = weight.new_zeros(weight.shape), transpose.live.size(0)
    tile = _choose_tile(transpose, weight.mT, grad, terms=32, columns=_MIN_DEPTH)
    tiles = cdiv(transpose.window * grad.size(1), tile.terms), cdiv(x.size(1), tile.channels)
    run = min(max(num_live * tiles[0] * tiles[1] // (tile.lanes * MIN_PROGRAMS), 1), _LONGEST_RUN)
    grid = cdiv(num_live, run * tile.lanes), *tiles
    _launch(add_block_gradients[grid], tile, transpose, weight.mT, grad_weight, grad, x, run)
    return grad_weight


def _choose_tile(rows: BlockRows, weight: Tensor, x: Tensor, terms: int, columns: int) -> Tile:
    lanes = min(next_power_of_2(rows.live.size(0)), MAX_LANES)
    channels = min(max(next_power_of_2(weight.size(1)), 8), 32)
    return Tile(gcd(x.size(2), _LOAD_BYTES // x.itemsize), lanes, channels, terms, columns)


def _launch(
    kernel: Any, tile: Tile, rows: BlockRows, weight: Tensor, out: Tensor, x: Tensor, *others: Tensor | int
) -> None:
    num_kinds, out_channels, in_channels = weight.shape
    structure = rows.source, rows.kinds, rows.group, rows.target, rows.live
    sizes = rows.live.size(0), rows.step, rows.window, num_kinds, in_channels, out_channels
    with torch.cuda.device_of(x):
        kernel(out, x, *others, *structure, *sizes, x.size(2) // tile.vector, *tile, **_OPTIONS)


def _must_repeat() -> bool:
    if enabled := torch.are_deterministic_algorithms_enabled():
        warn("to be deterministic, tgx runs its slower reference kernels for block products", stacklevel=1)
    return enabled
