"""Patches on a GPU, with the Gaussians in registers. Nothing here waits for the device."""

from collections.abc import Iterable
from math import gcd
from typing import Any, NamedTuple
from warnings import warn

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from tgx._ops.patches.edge_weights import Gradients, Kernels
from tgx._ops.patches.gpu_kernels import add_weight_gradients, gather_patches, spread_patches
from tgx._ops.patches.row_blocks import Neighbours, Patches, SparsePatches

BLOCK_BYTES = 1 << 29  # of patches
PIECE_LENGTH = 256
COPIES = 256  # of the gradients of mu and scale, so that atomic additions seldom meet
_MIN_SIDE = 16  # of a tl.dot
_LOAD_BYTES = 16  # the most that a thread loads at once
_MAX_KERNELS, _MAX_ROW_BYTES = 32, 256  # the largest tile that stays in the registers of two warps
# Left to itself, ptxas spills a few registers to fit one more program.
_OPTIONS = {"enable_fp_fusion": True} | ({} if torch.version.hip else {"maxnreg": 255})


class Tile(NamedTuple):
    vector: int  # elements in one load
    kernels: int
    columns: int


def choose_tile(count: int, width: int, dtype: torch.dtype) -> Tile:
    kernels = min(max(next_power_of_2(count), _MIN_SIDE), _MAX_KERNELS)
    columns = min(max(next_power_of_2(width), _MIN_SIDE), _MAX_ROW_BYTES // dtype.itemsize)
    return Tile(gcd(width, _LOAD_BYTES // dtype.itemsize), kernels, columns)


def triton_blocks(graph: Neighbours, kernels: Kernels, width: int) -> Iterable[Patches]:
    if torch.are_deterministic_algorithms_enabled():
        warn("to be deterministic, tgx runs its slower reference kernels for patches", stacklevel=1)
        return [SparsePatches(graph, kernels)]
    rowptr, (u, mu, _, period), scale = graph.rowptr, kernels, kernels.scale
    marks = torch.arange(0, graph.col.size(0), PIECE_LENGTH, dtype=rowptr.dtype, device=u.device)
    mark_rows = torch.searchsorted(rowptr[1:], marks, right=True)
    gaussians = periods = None
    if mu is not None and scale is not None:
        gaussians, periods = torch.stack([mu.T, scale.T], 1).contiguous(), u.new_zeros(u.size(1))
        for d, length in enumerate(period):
            if length:
                periods[d].fill_(length)  # a copy from the host would wait
    # Rows come in fours, so that every block's slice of a tensor is aligned for the same compiled kernel.
    size, num_rows = 4 * max(1, BLOCK_BYTES // (4 * kernels.size * width * u.itemsize)), rowptr.size(0) - 1
    blocks = (slice(start, min(start + size, num_rows)) for start in range(0, num_rows, size))
    return [TritonPatches(graph, kernels, width, rows, mark_rows, gaussians, periods) for rows in blocks]


class TritonPatches(Patches):
    """Atomic additions come in any order, so the adjoint and the patches of hubs vary in their last bits."""

    def __init__(
        self, graph: Neighbours, kernels: Kernels, width: int, rows: slice,
        mark_rows: Tensor, gaussians: Tensor | None, periods: Tensor | None,
    ) -> None:  # fmt: skip
        super().__init__(graph, kernels)
        u, count = kernels.u, kernels.size
        self._tile = tile = choose_tile(count, width, u.dtype)
        self.rows, self._num_rows = rows, rows.stop - rows.start
        self._num_marks = mark_rows.size(0) if graph.col.size(0) > PIECE_LENGTH else 0
        self._tiles = cdiv(count, tile.kernels), cdiv(width, tile.columns)
        self._inputs = (
            mark_rows, rows.start, rows.stop, *graph,
            u, gaussians, periods, count, u.size(1), width // tile.vector,
        )  # fmt: skip

    def gather(self, x: Tensor) -> Tensor:
        patches = x.new_empty(self._num_rows, self.kernels.size, x.size(1))
        self._launch(gather_patches[self._num_rows, *self._tiles], self._tile, patches, x, 0)
        if self._num_marks:
            self._launch(
                gather_patches[self._num_marks, *self._tiles], self._tile, patches, x, self._num_marks
            )
        return patches

    def adjoint(self, patches: Tensor, out: Tensor | None, x: Tensor | None, into: Gradients | None) -> None:
        grid = self._num_marks + self._num_rows, *self._tiles
        if out is not None:
            self._launch(spread_patches[grid], self._tile, patches, out, self._num_marks)
        if into is None:
            return
        grad_u, grad_mu, grad_scale = into
        sums = None if grad_mu is None else patches.new_zeros(COPIES, grad_mu.size(1), 2, grad_mu.size(0))
        # Here the columns are summed over, so each warp holds all of a tile's.
        tile = self._tile._replace(columns=max(self._tile.columns // 2, _MIN_SIDE))
        self._launch(add_weight_gradients[grid[:2]], tile, patches, x, grad_u, sums, COPIES, self._num_marks)
        if sums is not None and grad_mu is not None and grad_scale is not None:
            to_mu, to_scale = sums.sum(0).permute(1, 2, 0)
            grad_mu += to_mu
            grad_scale += to_scale

    def _launch(self, kernel: Any, tile: Tile, *arguments: Tensor | int | None) -> None:
        u = self.kernels.u
        # Three TF32 products make up one of float32's accuracy.
        precision = "tf32x3" if u.dtype == torch.float32 and not torch.version.hip else "ieee"
        # Programs wait on chains of loads, so many small ones beat a few large ones.
        warps = 1 if tile.kernels == tile.columns == _MIN_SIDE else 2
        with torch.cuda.device_of(u):
            kernel(
                *arguments,
                *self._inputs,
                *tile,
                _MIN_SIDE,
                PIECE_LENGTH,
                precision,
                num_warps=warps,
                **_OPTIONS,
            )
