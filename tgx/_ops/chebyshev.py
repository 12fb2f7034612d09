"""The matrix of a Chebyshev series. Users' pickles name this module."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tgx._ops.halo import Matrix

BOUNDED, UNBOUNDED = (torch.tensor(flag, device="cpu") for flag in (True, False))


class Operator(NamedTuple):
    """A square matrix S. Its gradient flows through ``matrix.value`` alone."""

    matrix: Matrix
    transpose: Matrix
    bounded: Tensor  # a bool on the CPU: the spectrum is known to lie in [-1, 1]

    @property
    def is_bounded(self) -> bool:
        return self.bounded is BOUNDED or (self.bounded is not UNBOUNDED and bool(self.bounded))

    def map(self, move: Callable[[Tensor], Tensor]) -> "Operator":
        return Operator(self.matrix.map(move), self.transpose.map(move), self.bounded)
