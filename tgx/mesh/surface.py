"""Areas, normals and winding of checked meshes: float64 ``pos`` ``[V, 3]`` and ``face`` ``[3, F]``."""

import numpy as np
import torch
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components, dijkstra
from torch import Tensor


def face_normals(pos: Tensor, face: Tensor) -> Tensor:
    """``[F, 3]``, each as long as its triangle's area."""
    a, b, c = pos[face]
    return torch.linalg.cross(b - a, c - a) / 2


def area(pos: Tensor, face: Tensor) -> float:
    return float(face_normals(pos, face).norm(dim=1).sum())


def vertex_areas(pos: Tensor, face: Tensor) -> Tensor:
    thirds = face_normals(pos, face).norm(dim=1) / 3
    return pos.new_zeros(len(pos)).index_add_(0, face.flatten(), thirds.repeat(3))


def vertex_normals(pos: Tensor, face: Tensor) -> Tensor:
    """Unit means of the faces' normals by area; zero where there is none."""
    sums = torch.zeros_like(pos).index_add_(0, face.flatten(), face_normals(pos, face).repeat(3, 1))
    return torch.nn.functional.normalize(sums, dim=1, eps=1e-300)


def sides(face: Tensor) -> Tensor:
    """``[2, 3F]``, the ends of each side of each triangle."""
    return torch.stack([face.flatten(), face.roll(1, 0).flatten()])


def side_lengths(pos: Tensor, face: Tensor) -> Tensor:
    start, end = pos[sides(face)]
    return (start - end).norm(dim=1)


def length_graph(ends: Tensor, lengths: Tensor, vertices: int) -> csr_array:
    """These edges for Dijkstra's algorithm. SciPy would add up repeated ones, and drop those of no length."""
    tail, tip = ends.cpu().numpy()
    pairs, first = np.unique(tail * vertices + tip, return_index=True)
    rows, columns = (part.astype(np.int32) for part in np.divmod(pairs, vertices))
    return csr_array((lengths.cpu().numpy()[first].clip(1e-300), (rows, columns)), shape=(vertices, vertices))


def edge_graph(pos: Tensor, face: Tensor) -> csr_array:
    """The mesh's edges, both ways."""
    ends = sides(face)
    return length_graph(
        torch.cat([ends, ends.flip(0)], 1), side_lengths(pos.double(), face).repeat(2), len(pos)
    )


def farthest_points(pos: Tensor, face: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Vertices that each lie farthest from those before, and the distances from them along the edges."""
    graph, gap, points, rows = edge_graph(pos, face), np.full(len(pos), np.inf), [], []
    for _ in range(min(count, len(pos))):
        points.append(int(gap.argmax()))
        rows.append(dijkstra(graph, indices=points[-1]))
        gap = np.minimum(gap, rows[-1])
    return torch.tensor(points, device="cpu"), torch.from_numpy(np.stack(rows))


def ring_means(values: Tensor, face: Tensor) -> Tensor:
    """The mean of ``[V, channels]`` over each vertex's neighbours."""
    start, end = face.repeat(2, 1).flatten(), face[[1, 2, 0, 2, 0, 1]].flatten()
    degree = start.bincount(minlength=len(values)).unsqueeze(1)
    return torch.zeros_like(values).index_add_(0, start, values[end]) / degree


def rim_edges(face: Tensor) -> Tensor:
    """``[2, edges]`` that only one of these clean faces has."""
    low, high = sides(face).sort(0).values.cpu().numpy()
    count = high.max(initial=0) + 1
    edges, sharing = np.unique(low * count + high, return_counts=True)
    return torch.from_numpy(np.stack(np.divmod(edges[sharing == 1], count))).to(face.device)


def longest_edges(pos: Tensor, face: Tensor) -> Tensor:
    """``[V]``, the length of each vertex's longest edge."""
    lengths = side_lengths(pos, face).repeat(2)
    return pos.new_zeros(len(pos)).scatter_reduce_(0, sides(face).flatten(), lengths, "amax")


def components(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """The connected component of each of ``count`` items, of which these pairs are joined."""
    graph = coo_array((np.ones(len(first), dtype=bool), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def vertex_components(face: Tensor, vertices: int) -> np.ndarray:
    corners = face.cpu().numpy()
    return components(corners[:2].ravel(), corners[1:].ravel(), vertices)


def clean_faces(face: Tensor) -> Tensor:
    """Without the triangles that repeat a vertex or an earlier triangle."""
    corners = face.cpu().numpy().T
    rising = np.sort(corners, axis=1)
    order = np.lexsort(rising.T)
    first = np.ones(len(order), dtype=bool)
    first[order[1:]] = (rising[order[1:]] != rising[order[:-1]]).any(1)
    return face[:, torch.from_numpy(first & (np.diff(rising, axis=1) > 0).all(1))]


def wind_consistently(pos: Tensor, face: Tensor, outward: bool = False) -> Tensor:
    """Turn over the triangles that disagree with their neighbours, of clean faces.

    A sheet, whose triangles meet two at an edge, keeps the winding of most of its area or, with ``outward``,
    takes the one that encloses a positive volume. A sheet that cannot be oriented is left as it is.
    """
    count = face.size(1)
    start, end = face.cpu().numpy().ravel(), face.roll(-1, 0).cpu().numpy().ravel()
    key = np.minimum(start, end) * len(pos) + np.maximum(start, end)
    order = np.argsort(key, kind="stable")
    _, first, sharing = np.unique(key[order], return_index=True, return_counts=True)
    one, other = order[first[sharing == 2]], order[first[sharing == 2] + 1]
    agree = start[one] != start[other]
    # Item f is a triangle as it stands, and item count + f the same turned over.
    one, other = one % max(count, 1), other % max(count, 1)
    side = components(
        np.concatenate([one, one + count]),
        np.concatenate([other + count * ~agree, other + count * agree]),
        2 * count,
    )
    normals = face_normals(pos, face).cpu().numpy()
    votes = areas = np.linalg.norm(normals, axis=1)
    if outward:
        sheet, centres = np.minimum(side[:count], side[count:]), pos[face].mean(0).cpu().numpy()
        sums = np.stack([np.bincount(sheet, areas * axis) for axis in centres.T], 1)
        middle = sums[sheet] / np.bincount(sheet, areas)[sheet, None].clip(1e-300)
        height = ((centres - middle) * normals).sum(1)
        votes = height + 1e-6 * areas * np.sqrt(areas.sum())  # a flat sheet encloses nothing
    totals = np.bincount(side[:count], votes, minlength=2 * count)
    turn = torch.from_numpy(totals[side[count:]] > totals[side[:count]]).to(face.device)
    return torch.where(turn, face[[0, 2, 1]], face)
