"""Random potentials: Gaussian wells in a periodic box, on the points x_j = j · box / n."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

SCHRODINGER_GRIDS = {1: (320,), 2: (80, 80)}
KOHN_SHAM_GRIDS = {1: (320,), 2: (64, 64)}
KOHN_SHAM_BOXES = {1: 80.0, 2: 16.0}


class Wells(NamedTuple):
    centres: Tensor  # [samples, wells, dim]
    depths: Tensor  # [samples, wells]
    variances: Tensor  # [samples]


def schrodinger_wells(dim: int, seed: int, indices: Iterable[int]) -> Wells:
    low, high = (10, 40) if dim == 1 else (1, 6)
    streams = [_stream(seed, 0, dim, 2, index) for index in indices]
    centres = _stack(_centres(stream, 2, dim, box=1, gap=0.05) for stream in streams)
    masses = _stack(stream.uniform(low, high, 2) for stream in streams)
    variances = _stack(stream.uniform(2e-3, 4e-3) for stream in streams)
    return Wells(centres, masses / (2 * math.pi * variances[:, None]).sqrt(), variances)


def kohn_sham_wells(dim: int, count: int, seed: int, indices: Iterable[int]) -> Wells:
    sigma, gap = (2, 8) if dim == 1 else (1, 6)
    streams = [_stream(seed, 1, dim, count, index) for index in indices]
    centres = _stack(_centres(stream, count, dim, KOHN_SHAM_BOXES[dim], gap) for stream in streams)
    depths = _stack(stream.uniform(0.8, 1.2, count) for stream in streams)
    return Wells(centres, depths, torch.full_like(depths[:, 0], sigma**2))


def schrodinger_potentials(dim: int, seed: int, indices: Iterable[int]) -> Tensor:
    potentials = sum_wells(schrodinger_wells(dim, seed, indices), 1, SCHRODINGER_GRIDS[dim][0])
    return potentials - potentials.amin(tuple(range(1, dim + 1)), keepdim=True) + 1


def kohn_sham_potentials(dim: int, count: int, seed: int, indices: Iterable[int]) -> Tensor:
    wells = kohn_sham_wells(dim, count, seed, indices)
    return sum_wells(wells, KOHN_SHAM_BOXES[dim], KOHN_SHAM_GRIDS[dim][0])


def sum_wells(wells: Wells, box: float, points: int) -> Tensor:
    """-Σ_i Σ_images depth_i · exp(-|x - centre_i|² / (2 · variance)), with ``points`` points an axis."""
    x = torch.arange(points, dtype=torch.float64, device="cpu") * (box / points)
    offsets = (x - wells.centres[..., None]) % box
    variances = wells.variances[:, None, None, None]
    # Any third image is a whole box away, where the widest well is below 1e-50.
    axes = (-(offsets**2) / (2 * variances)).exp() + (-((offsets - box) ** 2) / (2 * variances)).exp()
    first = -wells.depths[..., None] * axes[:, :, 0]
    return first.sum(1) if axes.size(2) == 1 else first.mT @ axes[:, :, 1]


def _stream(seed: int, *key: int) -> np.random.Generator:
    # A stream a sample, so that no sample depends on how many others are drawn.
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key)))


def _stack(draws: Iterable[np.ndarray | float]) -> Tensor:
    return torch.from_numpy(np.array(list(draws)))


def _centres(stream: np.random.Generator, count: int, dim: int, box: float, gap: float) -> np.ndarray:
    """Uniform points, given that their periodic distances are at least ``gap``."""
    if dim == 1:
        # Rejection would keep one draw in 78000 at eight wells; sharing out the slack has the same law.
        slack = np.sort(np.append(0, stream.random(count - 1))) * (box - count * gap)
        return ((stream.random() * box + slack + gap * np.arange(count)) % box)[:, None]
    while True:
        centres = stream.random((count, dim)) * box
        offsets = (centres[:, None] - centres + box / 2) % box - box / 2
        if (np.linalg.norm(offsets, axis=-1)[np.triu_indices(count, 1)] >= gap).all():
            return centres
