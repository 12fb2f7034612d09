"""A recurrence's steps on any path. A path gives the two products, and may fuse the rest."""

from functools import cached_property

import torch
from torch import Tensor

from tgx._ops.csr import Csr


class Steps:
    """Products with one sparse matrix S, for dense blocks of ``width`` columns.

    An instance serves one pass over the series. All blocks are contiguous ``[rows, width]`` tensors in the
    dtype of the matrix, float32 or float64. A coefficient ``c`` is a contiguous tensor on their device, of
    shape ``[1]`` or ``[width]``. A step returns the new term, and may overwrite ``prev``, which shares
    memory with no other argument; None stands for zeros. Only ``product`` takes a rectangular S.
    """

    def __init__(self, matrix: Csr, width: int) -> None:
        self.matrix = matrix
        self.width = width

    @cached_property
    def entry_rows(self) -> Tensor:
        return self.matrix.rows().long()

    def write_dot(self, term: Tensor, x: Tensor, dot: Tensor) -> None:
        """Overwrite ``dot``, ``[1]`` or ``[width]``, with ``term ⊙ x`` summed to that shape."""
        if dot.size(0) > 1:
            torch.sum(term * x, 0, out=dot)
        else:
            dot.copy_(term.view(-1).dot(x.view(-1)))

    def product(self, cur: Tensor, prev: Tensor | None = None, scale: float = 1.0) -> Tensor:
        """``scale · S cur - prev``."""
        raise NotImplementedError

    def descend(self, cur: Tensor, prev: Tensor | None, scale: float, c: Tensor, x: Tensor) -> Tensor:
        """Clenshaw's step, ``scale · S cur - prev + c x``."""
        return self.product(cur, prev, scale).addcmul_(x, c)

    def ascend(
        self, cur: Tensor, prev: Tensor | None, scale: float, c: Tensor, total: Tensor, x: Tensor, dot: Tensor
    ) -> Tensor:
        """The step ``term = scale · S cur - prev``, then ``total += c term`` and ``write_dot``."""
        term = self.product(cur, prev, scale)
        total.addcmul_(term, c)
        self.write_dot(term, x, dot)
        return term

    def add_sampled(self, left: Tensor, right: Tensor, scale: float, out: Tensor) -> None:
        """``out[e] += scale · ⟨left[row(e)], right[col(e)]⟩`` for each entry e of S."""
        raise NotImplementedError
