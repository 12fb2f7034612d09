"""Other triangulations of a surface, and where the old vertices lie on them."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from torch import Tensor

from tgx._checks import require
from tgx._ops.devices import cpu_by_default
from tgx.mesh.surface import clean_faces, components, side_lengths, sides, vertex_areas, vertex_normals

DECIMATION_SCALE = 100  # the library's error thresholds are absolute, and start too high for an area of 1
COARSEST, FINEST = 0.4, 1.25
ROUGHNESS = 0.03  # of the spacing between vertices
LLOYD_ROUNDS = 3
LOCATING_ROUNDS = 2
LOCATED_AT_ONCE = 1 << 15


class Resampled(NamedTuple):
    """A mesh, and some points on it: point i is the mean of the vertices ``corners[i]`` by ``weights[i]``."""

    pos: Tensor
    face: Tensor
    corners: Tensor
    weights: Tensor

    def select(self, points: Tensor | slice) -> "Resampled":
        return self._replace(corners=self.corners[points], weights=self.weights[points])

    def at_points(self, values: Tensor) -> Tensor:
        """``[points, channels]`` from ``[V, channels]``."""
        return interpolate(values, self.corners, self.weights.to(values.dtype))

    def nearest_vertices(self) -> Tensor:
        return self.corners.gather(1, self.weights.argmax(1, keepdim=True))[:, 0]


def interpolate(values: Tensor, corners: Tensor, weights: Tensor) -> Tensor:
    gathered = values.index_select(0, corners.flatten()).unflatten(0, corners.shape)
    return (gathered * weights.unsqueeze(2)).sum(1)


def unchanged(pos: Tensor, face: Tensor) -> Resampled:
    """A mesh whose points are its vertices."""
    return Resampled(pos, face, torch.arange(len(pos)).unsqueeze(1), pos.new_ones(len(pos), 1))


def subdivide(mesh: Resampled) -> Resampled:
    """Cut each triangle into four. The old vertices keep their numbers."""
    pos, face = require("trimesh").remesh.subdivide(mesh.pos.numpy(), mesh.face.numpy().T)
    return mesh._replace(pos=torch.from_numpy(pos), face=torch.from_numpy(face.T.astype(np.int64)))


def decimate(mesh: Resampled, vertices: int, guide: Tensor | None = None) -> Resampled:
    """Collapse edges by quadric error until about this many vertices are left.

    With ``guide``, those positions choose the collapses, and each new vertex is one of the old ones.
    """
    pos, face = mesh.pos, mesh.face
    if vertices >= len(pos):
        return mesh
    steering = (_roughened(pos, face) if guide is None else guide).numpy() * DECIMATION_SCALE
    target = max(4, face.size(1) * vertices // len(pos))
    placed, _, collapses = require("fast_simplification").simplify(
        steering, face.numpy().T, target_count=min(target, face.size(1)), return_collapses=True
    )
    into, removed = collapses.reshape(-1, 2).T
    cluster, survivors = components(into, removed, len(pos)), np.setdiff1d(np.arange(len(pos)), removed)
    survivor = torch.from_numpy(survivors[cluster[survivors].argsort()][cluster])
    return _merge(
        mesh, survivor, torch.from_numpy(placed).double() / DECIMATION_SCALE if guide is None else None
    )


@cpu_by_default
def to_resolution(mesh: Resampled, vertices: int) -> Resampled:
    """Leave a mesh with about this many vertices as it is, and bring any other to that."""
    while len(mesh.pos) < COARSEST * vertices:
        mesh = subdivide(mesh)
    if len(mesh.pos) <= FINEST * vertices:
        return mesh
    if len((coarse := decimate(mesh, vertices)).pos) <= FINEST * vertices:
        return coarse
    # Collapses never close a hole, so many small ones stall them. A Voronoi cell swallows them.
    shares = vertex_areas(mesh.pos, mesh.face).sqrt().cumsum(0)
    return voronoi_dual(
        mesh, torch.searchsorted(shares, shares[-1] * torch.arange(vertices) / vertices).unique()
    )


def voronoi_dual(mesh: Resampled, seeds: Tensor) -> Resampled:
    """One vertex for each cell of the surface around these vertices."""
    pos, ends = mesh.pos, tuple(sides(mesh.face).numpy())
    graph = coo_array((side_lengths(pos, mesh.face).numpy(), ends), shape=(len(pos),) * 2).tocsr()
    for _ in range(LLOYD_ROUNDS):
        nearest = dijkstra(graph, False, seeds.numpy(), return_predecessors=True, min_only=True)[2]
        cell = torch.from_numpy(np.where(nearest < 0, np.arange(len(pos)), nearest))
        seeds = _most_central(pos, cell)[seeds]
    return _merge(mesh, cell)


def _roughened(pos: Tensor, face: Tensor) -> Tensor:
    """Ripples along the normals that depend on neither pose nor order.

    The quadric of coplanar triangles is singular, so without them rounding would place the new vertices.
    """
    areas = vertex_areas(pos, face)
    phase = 20 * (pos - areas @ pos / areas.sum()).norm(dim=1) / areas.mean().sqrt()
    return pos + (ROUGHNESS * areas.sqrt() * phase.sin()).unsqueeze(1) * vertex_normals(pos, face)


def _merge(mesh: Resampled, group: Tensor, placed: Tensor | None = None) -> Resampled:
    """Make one vertex of each group that is left with a triangle: at ``placed``, or at its central member."""
    face = clean_faces(group[mesh.face])
    kept = face.unique()
    if not len(kept):
        return mesh
    pos = mesh.pos[_most_central(mesh.pos, group)[kept]] if placed is None else placed
    start = renumber(mesh.pos, pos, kept)[group[mesh.nearest_vertices()]]
    face = torch.searchsorted(kept, face.contiguous())
    return Resampled(pos, face, *_locate(pos, face, mesh.at_points(mesh.pos), start))


def renumber(pos: Tensor, new_pos: Tensor, kept: Tensor) -> Tensor:
    """Each vertex's place in ``kept``; for the others, that of the nearest in space."""
    new = torch.full((len(pos),), -1).index_put_((kept,), torch.arange(len(kept)))
    if len(lost := (new < 0).nonzero()[:, 0]):
        new[lost] = torch.from_numpy(KDTree(new_pos.numpy()).query(pos[lost].numpy())[1])
    return new


def _most_central(pos: Tensor, group: Tensor) -> Tensor:
    """For each group, its member nearest to its mean."""
    means = torch.zeros_like(pos).index_add_(0, group, pos) / group.bincount(minlength=len(pos)).unsqueeze(1)
    return _first_least((pos - means[group]).norm(dim=1), group, len(pos))


def _first_least(values: Tensor, group: Tensor, count: int) -> Tensor:
    least = values.new_full((count,), torch.inf).scatter_reduce_(0, group, values, "amin")
    places = (values == least[group]).nonzero()[:, 0]
    return group.new_zeros(count).scatter_reduce_(0, group[places], places, "amin", include_self=False)


def _locate(pos: Tensor, face: Tensor, points: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
    """Walk from the vertex ``start`` to each point's closest place, so as not to jump to a touching limb."""
    triangles = require("trimesh").triangles
    entries = face.flatten().numpy(), np.tile(np.arange(face.size(1)), 3)
    around = coo_array((np.ones(face.numel(), dtype=bool), entries)).tocsr()
    found = []
    for targets, vertex in zip(points.split(LOCATED_AT_ONCE), start.split(LOCATED_AT_ONCE), strict=True):
        for _ in range(LOCATING_ROUNDS):
            pairs = around[vertex.numpy()].tocoo()
            point, corners = torch.from_numpy(pairs.row).long(), face.T[torch.from_numpy(pairs.col).long()]
            with np.errstate(all="ignore"):  # a triangle may have no area
                closest = torch.from_numpy(
                    triangles.closest_point(pos[corners].numpy(), targets[point].numpy())
                )
                best = _first_least((closest - targets[point]).norm(dim=1).nan_to_num(9), point, len(targets))
                corners = corners[best]
                shares = triangles.points_to_barycentric(pos[corners].numpy(), closest[best].numpy())
            weights = torch.from_numpy(shares).nan_to_num(1, 1, 0).clamp(1e-9, 1)
            vertex = corners.gather(1, weights.argmax(1, keepdim=True))[:, 0]
        found.append((corners, weights / weights.sum(1, keepdim=True)))
    corners, weights = map(torch.cat, zip(*found, strict=True))
    return corners, weights
