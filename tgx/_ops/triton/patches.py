"""Patches on a GPU, with the Gaussians in registers. Nothing here waits for the device."""

from collections.abc import Callable, Iterable
from math import gcd
from typing import NamedTuple
from warnings import warn

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from tgx._ops.edge_weights import Gradients, Kernels
from tgx._ops.patches import Neighbours, Patches
from tgx._ops.triton.patch_kernels import gather_patches, spread_patches

BLOCK_BYTES = 1 << 29  # of patches
PIECE_LENGTH = 256
COPIES = 256  # of the gradients of mu and scale, so that atomic additions seldom meet
_MIN_SIDE = 16  # of a tl.dot
_LOAD_BYTES = 16  # the most that a thread loads at once
# The largest tiles that stay in the registers of two warps; the adjoint holds the operands of two products.
_MAX_KERNELS, _GATHER_ROW_BYTES, _SPREAD_ROW_BYTES = 32, 256, 128


class Tile(NamedTuple):
    vector: int  # elements in one load
    kernels: int
    columns: int


def choose_tile(count: int, width: int, dtype: torch.dtype, row_bytes: int) -> Tile:
    kernels = min(max(next_power_of_2(count), _MIN_SIDE), _MAX_KERNELS)
    columns = min(max(next_power_of_2(width), _MIN_SIDE), row_bytes // dtype.itemsize)
    return Tile(gcd(width, _LOAD_BYTES // dtype.itemsize), kernels, columns)


def triton_blocks(graph: Neighbours, kernels: Kernels, width: int) -> Iterable[Patches]:
    if torch.are_deterministic_algorithms_enabled():
        warn("to be deterministic, tgx runs its slower reference kernels for patches", stacklevel=1)
        return [Patches(graph, kernels)]
    rowptr, u = graph.rowptr, kernels.u
    marks = torch.arange(0, graph.col.size(0), PIECE_LENGTH, dtype=rowptr.dtype, device=u.device)
    mark_rows = torch.searchsorted(rowptr[1:], marks, right=True)
    periods = None if kernels.mu is None else u.new_zeros(u.size(1))
    for d, period in enumerate(kernels.period):
        if periods is not None and period:
            periods[d].fill_(period)  # a copy from the host would wait
    # Rows come in fours, so that every block's slice of a tensor is aligned for the same compiled kernel.
    size, num_rows = 4 * max(1, BLOCK_BYTES // (4 * kernels.count * width * u.itemsize)), rowptr.size(0) - 1
    return [
        TritonPatches(graph, kernels, slice(start, min(start + size, num_rows)), mark_rows, periods)
        for start in range(0, num_rows, size)
    ]


class TritonPatches(Patches):
    """Atomic additions come in any order, so only ``gather`` repeats bit for bit, on rows of one piece."""

    def __init__(
        self, graph: Neighbours, kernels: Kernels, rows: slice, mark_rows: Tensor, periods: Tensor | None
    ) -> None:
        super().__init__(graph, kernels)
        u, mu, scale, _ = kernels
        self.rows, self._num_rows = rows, rows.stop - rows.start
        self._num_marks = mark_rows.size(0) if graph.col.size(0) > PIECE_LENGTH else 0
        self._inputs = (
            mark_rows,
            rows.start,
            rows.stop,
            *graph,
            u,
            mu,
            scale,
            periods,
            kernels.count,
            u.size(1),
        )

    def gather(self, x: Tensor) -> Tensor:
        count, width = self.kernels.count, x.size(1)
        patches = x.new_empty(self._num_rows, count, width)
        tile = choose_tile(count, width, x.dtype, _GATHER_ROW_BYTES)
        tiles = cdiv(count, tile.kernels), cdiv(width, tile.columns)
        self._launch(gather_patches[self._num_rows, *tiles], tile, patches, x, 0)
        if self._num_marks:
            self._launch(gather_patches[self._num_marks, *tiles], tile, patches, x, self._num_marks)
        return patches

    def adjoint(self, patches: Tensor, out: Tensor | None, x: Tensor | None, into: Gradients | None) -> None:
        _, count, width = patches.shape
        grad_u, grad_mu, grad_scale = into or (None, None, None)
        sums = None if grad_mu is None else patches.new_zeros(COPIES, 2, grad_mu.size(1), count)
        tile = choose_tile(count, width, patches.dtype, _SPREAD_ROW_BYTES)
        kernel = spread_patches[self._num_marks + self._num_rows, cdiv(count, tile.kernels)]
        self._launch(kernel, tile, patches, x if into else None, out, grad_u, sums, COPIES, self._num_marks)
        if sums is not None and grad_mu is not None and grad_scale is not None:
            to_mu, to_scale = sums.sum(0).mT
            grad_mu += to_mu
            grad_scale += to_scale

    def _launch(self, kernel: Callable[..., object], tile: Tile, patches: Tensor, *arguments: object) -> None:
        # Three TF32 products make up one of float32's accuracy.
        precision = "tf32x3" if patches.dtype == torch.float32 and not torch.version.hip else "ieee"
        # Programs wait on chains of loads, so many small ones beat a few large ones.
        warps = 1 if tile.kernels == tile.columns == _MIN_SIDE else 2
        with torch.cuda.device_of(patches):
            kernel(
                patches, *arguments, *self._inputs, patches.size(2) // tile.vector, *tile,
                _MIN_SIDE, PIECE_LENGTH, precision, num_warps=warps, enable_fp_fusion=True,
            )  # fmt: skip
