"""The steps of a Chebyshev recurrence on a GPU, each one fused pass over the rows."""

from math import gcd
from typing import NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from tgx._ops.csr import Csr
from tgx._ops.gpu_launch import LOAD_BYTES, Launcher, count_pieces
from tgx._ops.sparse import gpu_kernels
from tgx._ops.sparse.steps import Steps

LONGEST_SHORT_ROW = 32  # or twice the mean, up to the next figure
LONGEST_MEAN_ROW = 256
_WARP = 32
_THREADS = 4 * _WARP

_step = Launcher(
    gpu_kernels.step,
    {"UNROLL": 4, "num_warps": 4},
    {"UNROLL": 2, "num_warps": 4},
    {"UNROLL": 4, "num_warps": 8},
    overwrites=["prev", "total"],
    registers=128,
)
_add_sampled = Launcher(gpu_kernels.add_sampled)


class Tile(NamedTuple):
    VECTOR: int  # elements in one load
    LANES: int
    COLUMNS: int


def choose_tile(width: int, dtype: torch.dtype) -> Tile:
    """At most a warp across a row, and up to two rows a thread: with ``UNROLL``, eight loads in flight."""
    vector = gcd(width, LOAD_BYTES // dtype.itemsize)
    threads_across = min(next_power_of_2(width // vector), _WARP)
    # With a lane for every thread, Triton hands indices to a row's other threads through shared memory.
    lanes = _THREADS if threads_across == 1 else min(2 * _THREADS // threads_across, _THREADS // 2)
    return Tile(vector, lanes, threads_across * vector)


class TritonSteps(Steps):
    """One launch a step, or two on a large graph; ``ascend`` then adds up its partial dots."""

    def __init__(self, matrix: Csr, width: int) -> None:
        super().__init__(matrix, width)
        rows, entries, tile = matrix.num_rows, matrix.col.size(0), choose_tile(width, matrix.value.dtype)
        self._groups, self._column_tiles = cdiv(rows, tile.LANES), cdiv(width, tile.COLUMNS)
        self._vectors, self._tile, self._pieces = width // tile.VECTOR, tile._asdict(), count_pieces(entries)
        longest_short = max(LONGEST_SHORT_ROW, 2 * min(entries // max(rows, 1), LONGEST_MEAN_ROW))
        self._graph = *matrix, rows, longest_short, self._pieces, matrix.value.new_empty(self._pieces, width)

    def product(self, cur: Tensor, prev: Tensor | None = None, scale: float = 1.0) -> Tensor:
        return self._step(cur, prev, scale)

    def descend(self, cur: Tensor, prev: Tensor | None, scale: float, c: Tensor, x: Tensor) -> Tensor:
        return self._step(cur, prev, scale, c, x)

    def ascend(
        self, cur: Tensor, prev: Tensor | None, scale: float, c: Tensor, total: Tensor, x: Tensor, dot: Tensor
    ) -> Tensor:
        shape = (self._groups, self.width) if c.size(0) > 1 else (self._groups * self._column_tiles, 1)
        dots = cur.new_empty(shape)
        term = self._step(cur, prev, scale, c, x, total, dots)
        torch.sum(dots, 0, out=dot)
        return term

    def add_sampled(self, left: Tensor, right: Tensor, scale: float, out: Tensor) -> None:
        col = self.matrix.col
        grid = (cdiv(col.size(0), self._tile["LANES"]),)
        operands = left, right, float(scale), out, self._vectors
        _add_sampled(grid, self.entry_rows, col, col.size(0), *operands, **self._tile)

    def _step(
        self,
        cur: Tensor,
        prev: Tensor | None,
        scale: float,
        c: Tensor | None = None,
        x: Tensor | None = None,
        total: Tensor | None = None,
        dots: Tensor | None = None,
    ) -> Tensor:
        out = cur.new_empty(self.matrix.num_rows, self.width) if prev is None else prev
        has_prev, c_stride = int(prev is not None), int(c is not None and c.size(0) > 1)
        operands = *self._graph, cur, out, has_prev, float(scale), c, c_stride, x, total, dots, self._vectors
        if self._pieces:
            _step((self._pieces, self._column_tiles), *operands, 1, tune=False, **self._tile)
        _step((self._groups, self._column_tiles), *operands, 0, **self._tile)
        return out
