"""The two sparse products in plain torch."""

from collections.abc import Iterator

import torch
from torch import Tensor

from tgx._ops.sparse.steps import Steps

HELD_ON_CPU, HELD_ON_GPU = 1 << 21, 1 << 26  # numbers gathered at once


def in_chunks(width: int, *by_entry: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """A few entries at a time, where each gathers ``width`` numbers."""
    size = max(16, (HELD_ON_CPU if by_entry[0].is_cpu else HELD_ON_GPU) // max(width, 1))
    return zip(*(torch.split(each, size) for each in by_entry), strict=True)


class PlainSteps(Steps):
    """It gathers and scatters, as torch's sparse products wait for a GPU, and MPS lacks them."""

    def product(self, cur: Tensor, prev: Tensor | None = None, scale: float = 1.0) -> Tensor:
        out = cur.new_zeros(self.matrix.num_rows, cur.size(1)) if prev is None else prev.neg_()
        weights = self.matrix.value if scale == 1 else scale * self.matrix.value
        for row, col, value in in_chunks(cur.size(1), self.entry_rows, self.matrix.col, weights):
            out.index_add_(0, row, cur.index_select(0, col).mul_(value.unsqueeze(1)))
        return out

    def add_sampled(self, left: Tensor, right: Tensor, scale: float, out: Tensor) -> None:
        for row, col, sums in in_chunks(left.size(1), self.entry_rows, self.matrix.col, out):
            sums.add_(torch.linalg.vecdot(left.index_select(0, row), right.index_select(0, col)), alpha=scale)
