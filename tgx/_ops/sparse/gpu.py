"""The steps of a Chebyshev recurrence on a GPU, each one fused pass over the rows."""

from functools import cached_property
from math import gcd
from typing import NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from tgx._ops.csr import Csr
from tgx._ops.sparse import gpu_kernels
from tgx._ops.sparse.gpu_plan import UNROLL, plan_rows
from tgx._ops.sparse.steps import Steps

_WARP = 32
_THREADS = 4 * _WARP  # Triton's default
_LOAD_BYTES = 16  # the most that a thread loads at once
_OPTIONS = {"enable_fp_fusion": True}  # Triton 3.9 warns unless told
# Left to itself, ptxas saves registers by waiting for one gathered row before it asks for the next.
_GATHER_OPTIONS = _OPTIONS | ({} if torch.version.hip else {"maxnreg": 80})


class Tile(NamedTuple):
    vector: int  # elements in one load
    lanes: int
    columns: int


def choose_tile(width: int, dtype: torch.dtype) -> Tile:
    """At most a warp across a row, and up to two rows a thread: with ``UNROLL``, eight loads in flight."""
    vector = gcd(width, _LOAD_BYTES // dtype.itemsize)
    threads_across = min(next_power_of_2(width // vector), _WARP)
    # With a lane for every thread, Triton hands indices to a row's other threads through shared memory.
    lanes = _THREADS if threads_across == 1 else min(2 * _THREADS // threads_across, _THREADS // 2)
    return Tile(vector, lanes, threads_across * vector)


class TritonSteps(Steps):
    """One launch a step, after one more if S has hubs; ``ascend`` then adds up its partial dots."""

    def __init__(self, matrix: Csr, width: int) -> None:
        super().__init__(matrix, width)
        self._plan = plan = plan_rows(matrix.rowptr)
        self._tile = tile = choose_tile(width, matrix.value.dtype)
        self._groups = plan.num_long + cdiv(matrix.num_rows - plan.num_long, tile.lanes)
        self._column_tiles = cdiv(width, tile.columns)
        self._tiling = (width // tile.vector, *tile)
        self._piece_sums = matrix.value.new_empty(plan.piece_start.size(0), width)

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
        with torch.cuda.device_of(out):
            gpu_kernels.add_sampled[(cdiv(col.size(0), self._tile.lanes),)](
                self._entry_rows, col, col.size(0), left, right, float(scale), out, *self._tiling, **_OPTIONS
            )

    @cached_property
    def _entry_rows(self) -> Tensor:
        return self.matrix.rows()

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
        plan, piece_sums, (_, col, value) = self._plan, self._piece_sums, self.matrix
        num_rows = self.matrix.num_rows
        out = cur.new_empty(num_rows, self.width) if prev is None else prev
        has_prev, c_stride = int(prev is not None), int(c is not None and c.size(0) > 1)
        with torch.cuda.device_of(cur):
            if plan.num_hubs:
                gpu_kernels.sum_pieces[piece_sums.size(0), self._column_tiles](
                    plan.piece_start, plan.piece_length, col, value, cur, piece_sums, *self._tiling, UNROLL,
                    **_GATHER_OPTIONS,
                )  # fmt: skip
            gpu_kernels.step[self._groups, self._column_tiles](
                plan.row, plan.start, plan.length, plan.num_hubs, plan.num_long, num_rows,
                col, value, piece_sums, cur, out, has_prev, float(scale), c, c_stride, x, total, dots,
                *self._tiling, UNROLL, **_GATHER_OPTIONS,
            )  # fmt: skip
        return out
