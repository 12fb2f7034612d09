"""The two sparse products in plain torch."""

import torch
from torch import Tensor

from tgx._ops.sparse.steps import Steps


class PlainSteps(Steps):
    def product(self, cur: Tensor, prev: Tensor | None = None, scale: float = 1.0) -> Tensor:
        index, shape = torch.stack([self.matrix.rows(), self.matrix.col]), (self.matrix.num_rows, cur.size(0))
        product = torch.sparse_coo_tensor(index, self.matrix.value, shape, check_invariants=False) @ cur
        return scale * product if prev is None else torch.sub(scale * product, prev, out=prev)

    def add_sampled(self, left: Tensor, right: Tensor, scale: float, out: Tensor) -> None:
        chunk = max(1, left.size(0))  # the gathered rows stay as small as a block
        parts = (torch.split(each, chunk) for each in (self.matrix.rows(), self.matrix.col, out))
        for row, col, sums in zip(*parts, strict=True):
            sums.add_(torch.linalg.vecdot(left[row], right[col]), alpha=scale)
