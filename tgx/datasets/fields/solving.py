"""What the PDE solvers share: checks of their input, and chunks that bound their memory."""

from collections.abc import Callable

import torch
from torch import Tensor


def check_potentials(potentials: Tensor) -> None:
    if potentials.dim() not in (2, 3) or 0 in potentials.shape:
        raise ValueError(
            f"potentials must have shape [samples, n] or [samples, n, m], got {list(potentials.shape)}"
        )
    if potentials.is_complex():
        raise ValueError(f"potentials must be real, got {potentials.dtype}")
    bad = ~potentials.isfinite().flatten(1).all(1)
    if bad.any():
        raise ValueError(f"potential {int(bad.nonzero()[0])} has NaN or infinite values")


def solve_in_chunks(solve: Callable[[Tensor], Tensor], potentials: Tensor, values: int) -> Tensor:
    """Apply ``solve`` in float64 to a few samples at a time; one sample's iterate holds ``values``."""
    # A CPU is fastest while the iterates stay in its cache, and a GPU with few launches.
    size = max(1, (2**16 if potentials.is_cpu else 2**24) // values)
    solutions = potentials.new_empty(potentials.shape, dtype=torch.float64)
    for chunk, out in zip(potentials.detach().split(size), solutions.split(size), strict=True):
        out.copy_(solve(chunk.double()))
    return solutions
