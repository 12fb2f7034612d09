"""Steady flow through a medium of two materials: -∇·(a ∇u) = 1 in the unit square, with u = 0 on its sides.

The nodes of an axis lie at i / (n - 1), so the first and the last are on the walls.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tgx.datasets.fields.solving import check_potentials, solve_in_chunks

LOW, HIGH = 3.0, 12.0
MODES = 128  # along an axis, whatever the resolution, so that a sample is the same medium on every grid
SHIFT = 9.0  # the field's covariance is (-Δ + SHIFT)⁻²
STREAM = 3  # keeps these samples apart from the other problems' with the same seed
TOLERANCE, MOST_ITERATIONS = 1e-9, 1000


def darcy_coefficients(resolution: int, seed: int, samples: range) -> Tensor:
    """``HIGH`` where a Gaussian random field is positive, and ``LOW`` elsewhere."""
    waves = np.pi * np.arange(MODES)
    cosines = np.cos(np.linspace(0, 1, resolution)[:, None] * waves) * np.where(waves > 0, 2**0.5, 1)
    sizes = 1 / (waves[:, None] ** 2 + waves**2 + SHIFT)
    sizes[0, 0] = 0
    noise = (np.random.default_rng([seed, STREAM, i]).standard_normal(sizes.shape) for i in samples)
    fields = np.stack([cosines @ (sizes * each) @ cosines.T for each in noise])
    return torch.from_numpy(np.where(fields > 0, HIGH, LOW))


def solve_darcy(a: Tensor) -> Tensor:
    """u in float64, by five-point differences with the harmonic mean of a between two nodes."""
    check_potentials(a)
    if a.dim() != 3 or min(a.shape[1:]) < 3 or not (a > 0).all():
        raise ValueError(f"a must be positive [samples, n, m] with n and m at least 3, got {list(a.shape)}")
    return solve_in_chunks(_conjugate_gradients, a, a[0].numel())


def _conjugate_gradients(a: Tensor) -> Tensor:
    """The preconditioner solves the problem with a = 1, so the iterations do not grow with the grid."""
    rows, columns = (size - 1 for size in a.shape[1:])
    down = 2 * rows**2 / (1 / a[:, 1:, 1:-1] + 1 / a[:, :-1, 1:-1])
    across = 2 * columns**2 / (1 / a[:, 1:-1, 1:] + 1 / a[:, 1:-1, :-1])
    eigenvalues = _eigenvalues(rows, a)[:, None] + _eigenvalues(columns, a)

    def apply(u: Tensor) -> Tensor:
        flows = down * F.pad(u, (0, 0, 1, 1)).diff(dim=1), across * F.pad(u, (1, 1)).diff(dim=2)
        return -flows[0].diff(dim=1) - flows[1].diff(dim=2)

    def precondition(residual: Tensor) -> Tensor:
        return _sines(_sines(_sines(_sines(residual).mT).mT / eigenvalues).mT).mT

    def dot(first: Tensor, second: Tensor) -> Tensor:
        return (first * second).sum((1, 2), keepdim=True)

    residual = a.new_ones(len(a), rows - 1, columns - 1)
    u, direction = torch.zeros_like(residual), precondition(residual)
    size = dot(residual, direction)
    for _ in range(MOST_ITERATIONS):
        # A finished sample stands still, so that it does not depend on the others of its chunk.
        is_open = dot(residual, residual) > TOLERANCE**2 * residual[0].numel()
        if not is_open.any():
            return F.pad(u, (1, 1, 1, 1))
        change = apply(direction)
        step = (size / dot(direction, change)).where(is_open, 0)
        u, residual = u + step * direction, residual - step * change
        smoothed, before = precondition(residual), size
        size = dot(residual, smoothed)
        direction = smoothed + (size / before).where(is_open, 0) * direction
    raise RuntimeError(f"the Darcy solver did not converge in {MOST_ITERATIONS} iterations")


def _eigenvalues(intervals: int, like: Tensor) -> Tensor:
    """Of the second difference between two walls."""
    angles = torch.arange(1, intervals, dtype=like.dtype, device=like.device) * torch.pi / (2 * intervals)
    return (2 * intervals * angles.sin()).square()


def _sines(values: Tensor) -> Tensor:
    """The sine transform of the last axis, up to a factor."""
    return torch.fft.rfft(F.pad(values, (1, 0)), 2 * values.size(-1) + 2).imag[..., 1:-1]
