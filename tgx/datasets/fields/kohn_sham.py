"""The Kohn-Sham map from a periodic potential to the density of its lowest states."""

import math

import torch
from torch import Tensor

from tgx._checks import check_amount, check_count
from tgx._ops.devices import batched_eigh
from tgx.datasets.fields.solving import check_potentials, solve_in_chunks

# States carried beyond the wanted ones, so that a small gap above those neither slows nor misleads.
_SPARE = 1


def solve_kohn_sham(
    potentials: Tensor, states: int, box: float, *, tolerance: float = 1e-7, max_steps: int = 200
) -> Tensor:
    """Give ρ = Σ ψ_i² over the lowest states of H = -½Δ + V, pseudo-spectral, with ∫ρ = ``states``.

    H is diagonalised in the slowest plane waves. That gives the start and the preconditioner of a subspace
    iteration on the full grid. The number of waves suits wells about 1 deep, in boxes of about 80 or 16 × 16.

    Args:
        potentials: V, of shape ``[samples, n]`` or ``[samples, n, m]``.
        states: How many states are occupied, at most 16.
        box: The side of the periodic box.
        tolerance: A sample stops once every occupied state has ‖Hψ - λψ‖ below this times the gap to the
            first empty state. The state's error is at most about the tolerance.
        max_steps: The most steps that a sample may take.

    Returns:
        ρ in float64, with the shape and device of ``potentials``.

    Raises:
        ValueError: The potentials have another shape or are not finite, or another argument is out of range.
        RuntimeError: A sample did not reach the tolerance.
    """
    check_potentials(potentials)
    points = potentials[0].numel()
    check_count("states", states, 1, min(16, points - _SPARE))
    check_amount("box", box)
    waves = _Waves(potentials.shape[1:], box, potentials.device)
    scale = points / box ** (potentials.dim() - 1)
    return solve_in_chunks(
        lambda v: _iterate(v, waves, states, tolerance, max_steps) * scale, potentials, points * states // 2
    )


class _Waves:
    """The real plane waves cos(k·x) + sin(k·x) of a grid, in the FFT's order. They diagonalise Δ."""

    def __init__(self, grid: torch.Size, box: float, device: torch.device) -> None:
        self.grid, self.axes = grid, tuple(range(-len(grid), 0))
        sizes = torch.tensor(grid, device=device)
        index = torch.stack(torch.unravel_index(torch.arange(grid.numel(), device=device), grid), 1)
        squares = torch.minimum(index, sizes - index).square().sum(1)
        self.kinetic = squares.double() * (2 * (math.pi / box) ** 2)
        self.slow = squares.argsort(stable=True)[: 49 if len(grid) == 1 else 97]
        self.inverse = 1 / self.kinetic.index_fill(0, self.slow, math.inf)
        k = index[self.slow]
        strides = torch.tensor([*grid[1:], 1], device=device)
        self.sums, self.differences = (((k[:, None] + s * k) % sizes * strides).sum(-1) for s in (1, -1))

    def transform(self, x: Tensor) -> Tensor:
        """The Hartley transform of flat fields: values to coefficients, and back."""
        f = torch.fft.fftn(x.unflatten(-1, self.grid), dim=self.axes, norm="ortho")
        return (f.real - f.imag).flatten(self.axes[0])

    def slow_hamiltonian(self, v: Tensor) -> Tensor:
        # The product of the waves p and q is cos((p - q)·x) + sin((p + q)·x).
        f = torch.fft.fftn(v, dim=self.axes, norm="forward").flatten(1)
        return f.real[:, self.differences] - f.imag[:, self.sums] + self.kinetic[self.slow].diag()


def _iterate(v: Tensor, waves: _Waves, states: int, tolerance: float, max_steps: int) -> Tensor:
    shape, block = v.shape, states + _SPARE
    levels, vectors = batched_eigh(waves.slow_hamiltonian(v))
    v = v.flatten(1)[:, None]
    x = v.new_zeros(len(v), block, v.size(-1))
    x[..., waves.slow] = vectors[..., :block].mT
    levels, vectors = levels[:, None, block:], vectors[..., block:].contiguous()
    densities, pending = torch.empty_like(v[:, 0]), torch.arange(len(v), device=v.device)
    for _ in range(max_steps + 1):
        hx = waves.transform(waves.transform(x).mul_(v)).addcmul_(waves.kinetic, x)
        energies, rotation = _rayleigh_ritz(x, hx)
        x = rotation @ x
        residual = (rotation @ hx).addcmul_(energies[..., None], x, value=-1)
        gap = energies[:, states] - energies[:, states - 1]
        done = torch.linalg.vector_norm(residual[:, :states], dim=-1).amax(1) <= tolerance * gap
        if done.any():
            densities[pending[done]] = waves.transform(x[done, :states]).square().sum(1)
            keep = (~done).nonzero().flatten()
            if len(keep) == 0:
                return densities.view(shape)
            pending, v, levels, vectors, x, energies, residual = (
                t.index_select(0, keep) for t in (pending, v, levels, vectors, x, energies, residual)
            )

        # x -= (H - λ)⁻¹ r outside the block, with H taken as its slow part and, on the fast waves, -½Δ.
        # The floor stops a spare state from overshooting towards a level next to its own.
        distances = (levels - energies[..., None]).clamp(min=0.05)
        x.addcmul_(residual, waves.inverse, value=-1)
        x[..., waves.slow] -= (residual[..., waves.slow] @ vectors / distances) @ vectors.mT
    raise RuntimeError(
        f"the Kohn-Sham solver did not reach a residual of {tolerance:g} in {max_steps} steps; the wells may "
        "be too deep for the box, or the last occupied level may equal the next"
    )


def _rayleigh_ritz(x: Tensor, hx: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues of H on the span of x's rows, and the matrix that takes x to its eigenvectors."""
    factor = torch.linalg.cholesky(x @ x.mT)
    identity = torch.eye(x.size(1), dtype=x.dtype, device=x.device)
    whiten = torch.linalg.solve_triangular(factor, identity, upper=False)
    energies, vectors = torch.linalg.eigh(whiten @ (x @ hx.mT) @ whiten.mT)
    return energies, vectors.mT @ whiten
