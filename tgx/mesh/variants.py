"""Random copies of a surface of area 1, which teach a network its shape rather than its triangles."""

import numpy as np
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor
from torch_geometric.data import Data

from tgx.mesh.normal_form import normal_form
from tgx.mesh.resampling import Resampled, decimate, subdivide, to_resolution, voronoi_dual
from tgx.mesh.surface import area, edge_graph, ring_means, vertex_areas, vertex_components

WAVES = 8
MOST_STRAIN = 0.07
SIZES, SCAN_SIZES = (0.5, 1.15), (1.3, 3.5)  # of the resolution
VERTICES_PER_CELL = 8
CUT_AWAY = (0.05, 0.55)  # of the area
BY_PLANE, IN_ONE_PIECE = 0.65, 0.65  # of the cuts
MOST_HOLES = 3


def warped(mesh: Resampled, rng: np.random.Generator) -> Resampled:
    """Stretched and bent by a random linear map and a few long waves."""
    frequency = rng.normal(size=(3, WAVES)) * rng.uniform(2, 12, WAVES)
    amplitude = rng.normal(size=(WAVES, 3)) / np.linalg.norm(frequency, axis=0)[:, None] / 2
    pos = mesh.pos.numpy()
    shift = np.sin(pos @ frequency + rng.uniform(0, 2 * np.pi, WAVES)) @ amplitude
    shift += pos @ rng.normal(size=(3, 3))
    return mesh._replace(pos=torch.from_numpy(pos + rng.uniform(0, MOST_STRAIN) * shift))


def cut(mesh: Resampled, rng: np.random.Generator) -> tuple[Resampled, Tensor]:
    """A part in normal form, as a scan might leave it, and the numbers of the points that are on it.

    A mesh that is too coarse to cut comes back whole.
    """
    pos, face = mesh.pos, mesh.face
    if rng.random() < BY_PLANE:
        height = pos @ torch.from_numpy(rng.normal(size=3))
    else:
        holes = rng.integers(len(pos), size=rng.integers(MOST_HOLES) + 1)
        height = torch.from_numpy(dijkstra(edge_graph(pos, face), indices=holes, min_only=True))
    order, areas = height.argsort(stable=True), vertex_areas(pos, face)
    is_left = areas[order].cumsum(0)[order.argsort()] > rng.uniform(*CUT_AWAY) * areas.sum()
    face = face[:, is_left[face].all(0)]
    if rng.random() < IN_ONE_PIECE:
        piece = torch.from_numpy(vertex_components(face, len(pos)))
        face = face[:, piece[face[0]] == piece.bincount(vertex_areas(pos, face)).argmax()]
    points = torch.isin(mesh.corners, face).all(1).nonzero()[:, 0]
    if not len(points) or area(pos, face) < 0.1 * areas.sum():
        return mesh, torch.arange(len(mesh.corners))
    part = normal_form(Data(pos=pos, face=face))
    return part._replace(corners=part.corners[mesh.corners[points], 0], weights=mesh.weights[points]), points


def decimated(mesh: Resampled, resolution: int, rng: np.random.Generator) -> Resampled:
    """Triangles that follow the curvature, as a simplifier leaves them."""
    vertices = _draw_size(SIZES, resolution, rng)
    if len(mesh.pos) < 1.5 * resolution and (vertices > 0.9 * len(mesh.pos) or rng.random() < 0.6):
        mesh = subdivide(mesh)
        if rng.random() < 0.6:
            mesh = _smoothed(mesh)
    noise = torch.from_numpy(rng.normal(size=mesh.pos.shape)) * 10 ** rng.uniform(-3.5, -2)
    return decimate(mesh, vertices, mesh.pos + noise if rng.random() < 0.4 else None)


def evenly_remeshed(mesh: Resampled, resolution: int, rng: np.random.Generator) -> Resampled:
    """Triangles of more like size, whatever the curvature."""
    vertices = _draw_size(SIZES, resolution, rng)
    return _random_cells(mesh, vertices, VERTICES_PER_CELL * vertices, rng)


def scanned(mesh: Resampled, resolution: int, rng: np.random.Generator) -> Resampled:
    """Many even triangles, as a scanner leaves them, brought down to the resolution as any mesh is."""
    vertices = _draw_size(SCAN_SIZES, resolution, rng)
    return to_resolution(_random_cells(mesh, vertices, VERTICES_PER_CELL * resolution, rng), resolution)


def _random_cells(mesh: Resampled, cells: int, choices: int, rng: np.random.Generator) -> Resampled:
    while len(mesh.pos) < choices:
        mesh = subdivide(mesh)
    odds = vertex_areas(mesh.pos, mesh.face).numpy().clip(1e-30) ** rng.uniform(0.5, 1.2)
    seeds = rng.choice(len(odds), cells, replace=False, p=odds / odds.sum())
    return voronoi_dual(mesh, torch.from_numpy(seeds))


def _draw_size(sizes: tuple[float, float], resolution: int, rng: np.random.Generator) -> int:
    return max(4, int(resolution * rng.uniform(*sizes)))


def _smoothed(mesh: Resampled) -> Resampled:
    """Taubin's filter, whose second step undoes the first one's shrinking."""
    pos = mesh.pos
    for step in (0.5, -0.53) * 2:
        pos = pos.lerp(ring_means(pos, mesh.face), step)
    return mesh._replace(pos=pos)
