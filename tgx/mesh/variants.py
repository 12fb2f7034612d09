"""Random copies of a surface of area 1, which teach a network its shape rather than its triangles."""

import numpy as np
import torch

from tgx.mesh.resampling import Resampled, decimate, subdivide, voronoi_dual
from tgx.mesh.surface import vertex_areas

WAVES = 8
MOST_STRAIN = 0.07
SIZES = (0.5, 1.15)  # of the resolution
VERTICES_PER_CELL = 8


def warped(mesh: Resampled, rng: np.random.Generator) -> Resampled:
    """Stretched and bent by a random linear map and a few long waves."""
    frequency = rng.normal(size=(3, WAVES)) * rng.uniform(2, 12, WAVES)
    amplitude = rng.normal(size=(WAVES, 3)) / np.linalg.norm(frequency, axis=0)[:, None] / 2
    pos = mesh.pos.numpy()
    shift = np.sin(pos @ frequency + rng.uniform(0, 2 * np.pi, WAVES)) @ amplitude
    shift += pos @ rng.normal(size=(3, 3))
    return mesh._replace(pos=torch.from_numpy(pos + rng.uniform(0, MOST_STRAIN) * shift))


def decimated(mesh: Resampled, resolution: int, rng: np.random.Generator) -> Resampled:
    """Triangles that follow the curvature, as a simplifier leaves them."""
    vertices = _draw_size(resolution, rng)
    if len(mesh.pos) < 1.5 * resolution and (vertices > 0.9 * len(mesh.pos) or rng.random() < 0.6):
        mesh = subdivide(mesh)
        if rng.random() < 0.6:
            mesh = _smoothed(mesh)
    noise = torch.from_numpy(rng.normal(size=mesh.pos.shape)) * 10 ** rng.uniform(-3.5, -2)
    return decimate(mesh, vertices, mesh.pos + noise if rng.random() < 0.4 else None)


def evenly_remeshed(mesh: Resampled, resolution: int, rng: np.random.Generator) -> Resampled:
    """Triangles of more like size, whatever the curvature, as a scanner leaves them."""
    vertices = _draw_size(resolution, rng)
    while len(mesh.pos) < VERTICES_PER_CELL * vertices:
        mesh = subdivide(mesh)
    odds = vertex_areas(mesh.pos, mesh.face).numpy().clip(1e-30) ** rng.uniform(0.5, 1.2)
    seeds = rng.choice(len(odds), vertices, replace=False, p=odds / odds.sum())
    return voronoi_dual(mesh, torch.from_numpy(seeds))


def _draw_size(resolution: int, rng: np.random.Generator) -> int:
    return max(4, int(resolution * rng.uniform(*SIZES)))


def _smoothed(mesh: Resampled) -> Resampled:
    """Taubin's filter, whose second step undoes the first one's shrinking."""
    pos, start, end = mesh.pos, mesh.face.repeat(2, 1).flatten(), mesh.face[[1, 2, 0, 2, 0, 1]].flatten()
    degree = start.bincount(minlength=len(pos)).unsqueeze(1)
    for step in (0.5, -0.53) * 2:
        pos = pos.lerp(torch.zeros_like(pos).index_add_(0, start, pos[end]) / degree, step)
    return mesh._replace(pos=pos)
