"""Distances along a surface between pairs of vertices, however far apart."""

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra
from torch import Tensor
from torch_geometric.data import Data

from tgx._ops.devices import cpu_by_default
from tgx.mesh.geodesy.polar import polar_patches
from tgx.mesh.seams import weld
from tgx.mesh.surface import length_graph, side_lengths, sides
from tgx.mesh.validation import check_vertices

# With a third of these, paths just past a patch were up to 12% too long on a scan, and not 3%.
NEIGHBORS = 96
LANDMARKS = 512
# A path goes by way of a landmark if it is this many times longer than any vertex is from its nearest one.
FAR = 8
# The most distances held at once, beside the landmarks'.
BLOCK = 2**21


@cpu_by_default
def geodesic_distance(mesh: Data, source: Tensor, target: Tensor) -> Tensor:
    """The distance along ``mesh`` from each vertex of ``source`` to its partner in ``target``.

    The result is float64, in mesh units, with the shape of the two, and infinite between components. It is
    the length of a true path that chains exact short ones, so it errs only by being a little too long.
    Paths cross seams of doubled vertices.

    With over 512 sources, far pairs go by way of the best of 512 landmarks, so a pair's distance can depend
    slightly on the other pairs. On a bumpy sphere, the tests hold the error to 0.5% on average and 3% at
    worst.
    """
    pos, face, first_twin = weld(mesh)
    source, target = check_vertices(source, len(pos), "source"), check_vertices(target, len(pos), "target")
    if source.shape != target.shape:
        raise ValueError(
            f"source and target need one shape, got {list(source.shape)} and {list(target.shape)}"
        )
    first, second = (first_twin.cpu()[ends.cpu()].numpy().ravel() for ends in (source, target))
    distance, apart = np.zeros(len(first)), first != second
    if apart.any():
        distance[apart] = pair_distances(path_graph(pos, face), first[apart], second[apart])
    return torch.from_numpy(distance).view(source.shape).to(pos.device)


def path_graph(pos: Tensor, face: Tensor) -> csr_array:
    """The patches' paths, both ways, and the mesh's own edges, which the patches may be too small to hold."""
    patches = polar_patches(pos, face, neighbors=NEIGHBORS)
    graph = length_graph(patches.edge_index.sort(0).values, patches.rho, len(pos))
    # Where both have an edge, its lengths are the same.
    graph = graph.maximum(length_graph(sides(face).sort(0).values, side_lengths(pos, face), len(pos)))
    return graph.maximum(graph.T).tocsr()


def pair_distances(graph: csr_array, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    component = connected_components(graph, directed=False)[1]
    distance = np.asarray(graph[first, second]).ravel()
    distance[component[first] != component[second]] = np.inf
    rest = np.flatnonzero(distance == 0)
    first, second = sorted((first[rest], second[rest]), key=lambda ends: len(np.unique(ends)))
    bound, near = np.full(len(rest), np.inf), np.ones(len(rest), dtype=bool)
    if len(np.unique(first)) > LANDMARKS:
        bound, near = by_landmarks(graph, component, first, second)
    bound[near] = search(graph, first[near], second[near], bound[near])
    distance[rest] = bound
    return distance


def by_landmarks(
    graph: csr_array, component: np.ndarray, first: np.ndarray, second: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's shortest path through a landmark, and whether it is too short to hide the detour."""
    table = np.empty((len(component), LANDMARKS), dtype=np.float32)
    unit = graph.data.max()  # keeps float32 in range
    # Each landmark is the vertex farthest from the others. A component's edges add up to more than its width.
    gap = np.bincount(component, graph.sum(1))[component] * np.isin(component, component[first])
    for column in table.T:
        row = dijkstra(graph, indices=gap.argmax())
        column[:], gap = row / unit, np.minimum(gap, row)
    bound = np.empty(len(first))
    for start in range(0, len(first), 256):
        rows = slice(start, start + 256)
        bound[rows] = (table[first[rows]] + table[second[rows]]).min(1)
    widest = np.zeros(component.max() + 1)
    np.maximum.at(widest, component, gap)
    bound *= unit
    return bound, np.isinf(bound) | (bound < FAR * widest[component[first]])


def search(graph: csr_array, first: np.ndarray, second: np.ndarray, bound: np.ndarray) -> np.ndarray:
    """Dijkstra's algorithm from each distinct first vertex, no farther than its pairs' bounds."""
    sources, owner = np.unique(first, return_inverse=True)
    limit = np.zeros(len(sources))
    np.maximum.at(limit, owner, bound * (1 + 1e-5))
    order = limit.argsort()
    rank = order.argsort()[owner]
    distance, size = np.empty(len(first)), int(np.clip(BLOCK // graph.shape[0], 1, 128))
    for start in range(0, len(sources), size):
        batch = order[start : start + size]
        rows = dijkstra(graph, indices=sources[batch], limit=limit[batch[-1]])
        pairs = np.flatnonzero((rank >= start) & (rank < start + size))
        distance[pairs] = rows[rank[pairs] - start, second[pairs]]
    return np.minimum(distance, bound)
