"""Ground states of the nonlinear Schrödinger equation in the periodic unit box."""

import math

import torch
from torch import Tensor

from tgx.datasets.fields.solving import check_potentials, solve_in_chunks

BETA = 10.0


def solve_schrodinger(potentials: Tensor, *, tolerance: float = 1e-9, max_steps: int = 1000) -> Tensor:
    """Solve -Δu + V u + β u³ = E u with mean(u²) = 1, u > 0 and β = 10, in second-order differences.

    The energy is minimised on the sphere by nonlinear conjugate gradients, preconditioned by FFT.

    Args:
        potentials: V, of shape ``[samples, n]`` or ``[samples, n, m]``.
        tolerance: A sample stops once the root mean square of its residual is below this times E - min V.
        max_steps: The most steps that a sample may take.

    Returns:
        u in float64, with the shape and device of ``potentials``.

    Raises:
        ValueError: The potentials have another shape, or are not finite.
        RuntimeError: A sample did not reach the tolerance.
    """
    check_potentials(potentials)
    return solve_in_chunks(lambda v: _minimise(v, tolerance, max_steps), potentials, potentials[0].numel())


def _minimise(v: Tensor, tolerance: float, max_steps: int) -> Tensor:
    grid, axes = v.shape[1:], tuple(range(1, v.dim()))

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).mean(axes, keepdim=True)

    v = v - v.amin(axes, keepdim=True)
    inverse = 1 / (_symbol(v) + v.mean(axes, keepdim=True) / 2 + 4 * BETA)
    solutions, pending = torch.empty_like(v), torch.arange(len(v), device=v.device)
    u, direction, last_z = torch.ones_like(v), torch.zeros_like(v), torch.zeros_like(v)
    last_slope = dot(u, u)
    for _ in range(max_steps + 1):
        diagonal = torch.addcmul(v, u, u, value=BETA)
        hu = _apply(diagonal, u)
        energy = dot(u, hu)
        residual = hu.addcmul_(energy, u, value=-1)
        done = (dot(residual, residual).sqrt() <= tolerance * energy).flatten()
        if done.any():
            solutions[pending[done]] = u[done]
            keep = (~done).nonzero().flatten()
            if len(keep) == 0:
                return solutions
            pending, v, inverse, u, diagonal, energy, residual, direction, last_z, last_slope = (
                x.index_select(0, keep)
                for x in (pending, v, inverse, u, diagonal, energy, residual, direction, last_z, last_slope)
            )

        z = torch.fft.irfftn(torch.fft.rfftn(residual, dim=axes).mul_(inverse), s=grid, dim=axes)
        slope = dot(residual, z)
        polak_ribiere = ((slope - dot(residual, last_z)) / last_slope).clamp(min=0)
        direction = torch.addcmul(z, polak_ribiere, direction)
        direction.addcmul_(dot(direction, u), u, value=-1)
        last_z, last_slope = z, slope

        # Newton's step along the direction. Far from the minimum the first term of the curvature can be
        # negative, so its size is used, and the step is kept short.
        length, overlap = dot(direction, direction), u * direction
        curvature = (dot(direction, _apply(diagonal, direction)) - energy * length).abs()
        curvature += 2 * BETA * dot(overlap, overlap)
        reach = 0.5 * length.rsqrt()
        step = (dot(residual, direction) / curvature).clamp(-reach, reach)
        # |u| never has more energy than u, and the ground state is the only solution of one sign.
        u = torch.addcmul(u, step, direction, value=-1).abs_()
        u *= dot(u, u).rsqrt()
    raise RuntimeError(
        f"the Schrödinger solver did not reach a residual of {tolerance:g} in {max_steps} steps"
    )


def _apply(diagonal: Tensor, u: Tensor) -> Tensor:
    """(-Δ + diag) u."""
    out = diagonal * u
    for axis, n in enumerate(u.shape[1:], 1):
        out.add_(u.roll(1, axis).add_(u.roll(-1, axis)).sub_(u, alpha=2), alpha=-(n**2))
    return out


def _symbol(v: Tensor) -> Tensor:
    """The eigenvalues of -Δ, laid out as ``rfftn`` lays out a sample."""
    symbol = v.new_zeros(())
    for n in v.shape[1:]:
        angles = torch.arange(n, dtype=v.dtype, device=v.device) * (math.pi / n)
        symbol = symbol[..., None] + (2 * n * angles.sin()) ** 2
    return symbol[..., : v.size(-1) // 2 + 1]
