"""Distances along a surface between pairs of vertices, however far apart."""

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from torch import Tensor
from torch_geometric.data import Data

from tgx._ops.devices import cpu_by_default
from tgx.mesh.geodesy.shortcuts import Shortcuts
from tgx.mesh.seams import weld
from tgx.mesh.surface import clean_faces, vertex_components
from tgx.mesh.validation import check_vertices

DISTANCES_AT_ONCE = 2**21
DETOUR = 1.2  # a first guess at a path's length over the distance through space


@cpu_by_default
def geodesic_distance(mesh: Data, source: Tensor, target: Tensor) -> Tensor:
    """The distance along ``mesh`` from each vertex of ``source`` to its partner in ``target``.

    The result is float64, in mesh units, with the shape of the two, and infinite between components. It is
    the length of a true path, which is at most 0.8% longer than the shortest, however thin the triangles are.
    Paths cross seams of doubled vertices. They cross an edge of three or more triangles only at its ends.

    The time grows with the number of distinct vertices on the side that has fewer, and with how much of the
    mesh lies as near to each as its farthest partner.
    """
    pos, face, first_twin = weld(mesh)
    source, target = check_vertices(source, len(pos), "source"), check_vertices(target, len(pos), "target")
    if source.shape != target.shape:
        raise ValueError(
            f"source and target need one shape, got {list(source.shape)} and {list(target.shape)}"
        )
    first, second = (first_twin.cpu()[ends.cpu()].numpy().ravel() for ends in (source, target))
    face = clean_faces(face.cpu())
    component = vertex_components(face, len(pos))
    distance = np.where(first == second, 0, np.inf)
    if (wanted := (first != second) & (component[first] == component[second])).any():
        distance[wanted] = _pair_distances(pos.cpu(), face, first[wanted], second[wanted])
    return torch.from_numpy(distance).view(source.shape).to(pos.device)


def _pair_distances(pos: Tensor, face: Tensor, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Search within a radius that doubles, so that near pairs cost little."""
    first, second = sorted((first, second), key=lambda ends: len(np.unique(ends)))
    shortcuts, points = Shortcuts(pos, face), pos.numpy()
    farthest = np.zeros(len(points))
    np.maximum.at(farthest, first, np.linalg.norm(points[first] - points[second], axis=1))
    guess = DETOUR * np.maximum(farthest[first], np.quantile(shortcuts.opposite, 0.05) * shortcuts.unit)
    distance, radius = np.full(len(first), np.inf), guess.min()
    while (is_open := np.isinf(distance)).any():
        radius = max(radius, guess[is_open].min())
        pairs = np.flatnonzero(is_open & (guess <= radius))
        if not shortcuts.is_known.all():
            shortcuts.add(
                np.isfinite(
                    KDTree(points[np.unique(first[pairs])]).query(points, distance_upper_bound=radius)[0]
                )
            )
        distance[pairs] = _search(shortcuts.graph, first[pairs], second[pairs], radius)
        radius *= 2
    return distance


def _search(graph: csr_array, first: np.ndarray, second: np.ndarray, radius: float) -> np.ndarray:
    """Dijkstra's algorithm from each distinct first vertex."""
    sources, owner = np.unique(first, return_inverse=True)
    distance, size = np.empty(len(first)), max(1, DISTANCES_AT_ONCE // graph.shape[0])
    starts, order = np.arange(0, len(sources), size), owner.argsort()
    for start, pairs in zip(starts, np.split(order, owner[order].searchsorted(starts[1:])), strict=True):
        rows = dijkstra(graph, indices=sources[start : start + size], limit=radius)
        distance[pairs] = rows[owner[pairs] - start, second[pairs]]
    return distance
