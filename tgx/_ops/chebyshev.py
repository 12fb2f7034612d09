"""The matrix of a Chebyshev series. Users' pickles name this module."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from tgx._ops.halo import Matrix


class Operator(NamedTuple):
    """A square matrix S. Its gradient flows through ``matrix.value`` alone."""

    matrix: Matrix
    transpose: Matrix
    bounded: Tensor  # a bool on the CPU: the spectrum is known to lie in [-1, 1]

    def map(self, move: Callable[[Tensor], Tensor]) -> "Operator":
        return Operator(self.matrix.map(move), self.transpose.map(move), self.bounded)
