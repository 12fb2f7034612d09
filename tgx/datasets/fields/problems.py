"""PDE problems, generated on demand: Darcy flow, and those of the MNN's paper (arXiv 1807.01883)."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from tgx._checks import check_count
from tgx._progress import progress_bar
from tgx._storage import StrPath, Tensors, check_writable, locked, read_cache, write_cache
from tgx.datasets.fields.darcy import darcy_coefficients, solve_darcy
from tgx.datasets.fields.kohn_sham import solve_kohn_sham
from tgx.datasets.fields.potentials import (
    KOHN_SHAM_BOXES,
    KOHN_SHAM_GRIDS,
    SCHRODINGER_GRIDS,
    kohn_sham_potentials,
    schrodinger_potentials,
)
from tgx.datasets.fields.schrodinger import solve_schrodinger

VERSION = 2  # part of a cache file's name: raise it whenever the samples or their file change
MAX_VALUES = 256_000_000  # in each of the two tensors, about 1 GB

Device = str | torch.device | None


def nlse1d(
    samples: int, *, seed: int = 0, root: StrPath | None = None, device: Device = None, progress: bool = True
) -> tuple[Tensor, Tensor]:
    """Potentials V of two wells, and the ground states of -Δu + V u + 10 u³ = E u, on 320 points.

    The box is periodic with side 1, min V = 1, mean(u²) = 1 and u > 0.

    V is a sum of -m / √(2πT) · exp(-|x - c|² / 2T) over the wells and their periodic images. T is uniform in
    (0.002, 0.004), and m in (10, 40) in 1D and (1, 6) in 2D. The centres c are at least 0.05 apart.

    The solver minimises the energy in second-order differences, by preconditioned conjugate gradients, until
    the residual is below 1e-9 · (E - min V). A damaged cache is made again, and you can delete it at any
    time.

    Args:
        samples: How many pairs: at most 800,000 in 1D, 40,000 for ``nlse2d`` and 62,500 for ``ks2d``.
        seed: Sample i depends only on the problem, the seed and i. The global generators are not used.
        root: A folder to cache the samples in, made if it is missing. None keeps no cache.
        device: Where the solver runs; the CPU by default.
        progress: Show progress on standard error.

    Returns:
        V and u as float32 tensors on the CPU, each of shape ``[samples, 320]``.

    Raises:
        ValueError: An argument is out of range, or the device cannot be used.
        OSError: ``root`` lacks some of the samples, and cannot be written.

    Example:
        >>> v, u = nlse1d(4)
        >>> u.shape, v.min().item()
        (torch.Size([4, 320]), 1.0)
    """
    return _generate(_schrodinger(1), samples, seed, root, device, progress)


def nlse2d(
    samples: int, *, seed: int = 0, root: StrPath | None = None, device: Device = None, progress: bool = True
) -> tuple[Tensor, Tensor]:
    """As :func:`nlse1d`, in the unit square: V and u have shape ``[samples, 80, 80]``."""
    return _generate(_schrodinger(2), samples, seed, root, device, progress)


def ks1d(
    samples: int,
    *,
    wells: int = 2,
    seed: int = 0,
    root: StrPath | None = None,
    device: Device = None,
    progress: bool = True,
) -> tuple[Tensor, Tensor]:
    """Potentials V of 1 to 8 ``wells``, and the densities ρ of as many lowest states of -½Δ + V.

    The box is periodic with side 80, and ∫ρ = ``wells``. V and ρ have shape ``[samples, 320]``.
    The other arguments are those of :func:`nlse1d`.

    V is a sum of -c · exp(-|x - R|² / 2σ²) over the wells and their periodic images, with c uniform in (0.8,
    1.2). In 1D, σ = 2 and the centres R are at least 8 apart. In 2D, σ = 1 and they are 6 apart.

    The solver is a pseudo-spectral subspace iteration. It stops when every occupied state's residual is below
    1e-7 times the gap to the first empty state.
    """
    check_count("wells", wells, 1, 8)
    return _generate(_kohn_sham(1, int(wells)), samples, seed, root, device, progress)


def ks2d(
    samples: int, *, seed: int = 0, root: StrPath | None = None, device: Device = None, progress: bool = True
) -> tuple[Tensor, Tensor]:
    """As :func:`ks1d`, with two wells in a square of side 16: V and ρ have shape ``[samples, 64, 64]``."""
    return _generate(_kohn_sham(2, 2), samples, seed, root, device, progress)


def darcy2d(
    samples: int,
    *,
    resolution: int = 85,
    seed: int = 0,
    root: StrPath | None = None,
    device: Device = None,
    progress: bool = True,
) -> tuple[Tensor, Tensor]:
    """Coefficients a of two materials, and the pressures u with -∇·(a ∇u) = 1 and u = 0 on the walls.

    Both have shape ``[samples, resolution, resolution]``, with the nodes at i / (resolution - 1) in the unit
    square. A sample is the same medium at every ``resolution``, from 3 to 2048. The other arguments are those
    of :func:`nlse1d`.

    As in [Li et al.](https://arxiv.org/abs/2010.08895), a is 12 where a Gaussian field with the covariance
    (-Δ + 9)⁻² and no mean is positive, and 3 elsewhere. The solver takes five-point differences with harmonic
    means of a, and runs conjugate gradients to a relative residual of 1e-9.
    """
    check_count("resolution", resolution, 3, 2048)
    side = int(resolution)
    problem = _Problem(f"darcy2d-{side}", (side, side), partial(darcy_coefficients, side), solve_darcy)
    return _generate(problem, samples, seed, root, device, progress)


PROBLEMS: dict[str, Callable[..., tuple[Tensor, Tensor]]] = {
    "nlse1d": nlse1d,
    "nlse2d": nlse2d,
    "ks1d": ks1d,
    "ks2d": ks2d,
    "darcy2d": darcy2d,
}


class _Problem(NamedTuple):
    key: str
    grid: tuple[int, ...]
    draw: Callable[[int, range], Tensor]
    solve: Callable[[Tensor], Tensor]


def _schrodinger(dim: int) -> _Problem:
    draw = partial(schrodinger_potentials, dim)
    return _Problem(f"nlse{dim}d", SCHRODINGER_GRIDS[dim], draw, solve_schrodinger)


def _kohn_sham(dim: int, wells: int) -> _Problem:
    draw = partial(kohn_sham_potentials, dim, wells)
    solve = partial(solve_kohn_sham, states=wells, box=KOHN_SHAM_BOXES[dim])
    return _Problem(f"ks{dim}d-wells{wells}", KOHN_SHAM_GRIDS[dim], draw, solve)


def _generate(
    problem: _Problem, samples: int, seed: int, root: StrPath | None, device: Device, progress: bool
) -> tuple[Tensor, Tensor]:
    points = math.prod(problem.grid)
    check_count("samples", samples, 1, MAX_VALUES // points, " (1 GB of inputs)")
    check_count("seed", seed, 0, 2**64 - 1)
    device = _usable(device)
    if root is None:
        v, u = _allocate(problem, samples, None)
        for _ in _solve(problem, seed, v, u, 0, device, progress):
            pass
        return v, u

    path = _folder(root) / f"{problem.key}-seed{seed}-v{VERSION}.safetensors"
    cached = read_cache(path, quiet=True)  # with no lock, which a read-only root cannot hold
    if cached and len(cached["v"]) >= samples:
        return _allocate(problem, samples, cached)
    check_writable(path)  # before the work, not after it
    with locked(path, wait=True):
        cached = read_cache(path)  # another job may have filled it meanwhile
        known = solved = len(cached["v"]) if cached else 0
        v, u = _allocate(problem, samples, cached)
        del cached
        try:
            for count in _solve(problem, seed, v, u, known, device, progress):
                solved = count
        finally:  # an interrupted job keeps what it has solved
            if solved > known:
                write_cache(path, {"v": v[:solved], "u": u[:solved]})
    return v, u


def _allocate(problem: _Problem, samples: int, cached: Tensors | None) -> tuple[Tensor, Tensor]:
    """Room for the samples, which starts with the cached ones."""
    v, u = (torch.empty(samples, *problem.grid, dtype=torch.float32, device="cpu") for _ in range(2))
    if cached:
        known = min(samples, len(cached["v"]))
        v[:known], u[:known] = cached["v"][:known], cached["u"][:known]
    return v, u


def _solve(
    problem: _Problem, seed: int, v: Tensor, u: Tensor, known: int, device: torch.device, progress: bool
) -> Iterator[int]:
    """Fill in the samples after the ``known`` ones, and yield how many are done after each chunk."""
    size = max(1, (2**19 if device.type == "cpu" else 2**23) // v[0].numel())
    with progress_bar(
        shown=progress and known < len(v), desc=problem.key, total=len(v), initial=known
    ) as bar:
        for start in range(known, len(v), size):
            stop = min(start + size, len(v))
            v[start:stop] = problem.draw(int(seed), range(start, stop))
            # Solved after rounding, so that u belongs to the V that is returned.
            u[start:stop] = problem.solve(v[start:stop].to(device))
            yield stop
            bar.update(stop - start)


def _usable(device: Device) -> torch.device:
    try:
        probe = torch.zeros(1, dtype=torch.float64, device="cpu" if device is None else device)
        probe.item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:  # differs by backend
        raise ValueError(f"cannot solve in float64 on device {device!r}: {error}") from error
    return probe.device


def _folder(root: StrPath) -> Path:
    folder = Path(root).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        reason = "it is not a folder" if folder.exists() else error.strerror
        raise OSError(f"cannot keep a cache in {root}: {reason}; use another root") from error
    return folder
