"""Straight paths between vertices, enough of them that their chains are nearly shortest paths.

From each vertex, wedges of rays cross the unfolded triangles, and a vertex that a wedge meets splits it in
two. So a vertex v lies on each side of a wedge. The wedge ends once each point p of its front has such a v
with |v| ≤ (1 + SLACK) (|p| - |p - v|). A path through p can then go by way of v, and pays at most SLACK on
the distance that it gains. By induction no chain is more than SLACK too long, whatever the triangles' shapes.
The idea is that of discrete geodesic graphs (Wang, Fang, Wu, Xin and He, 2017).
"""

import numpy as np
import torch
from scipy.sparse import csr_array, triu
from torch import Tensor

from tgx.mesh.geodesy.corners import find_corners

SLACK = 0.008
CORNERS_AT_ONCE = 4096
NARROWEST = 1e-9  # radians


class Shortcuts:
    """A graph that holds the straight paths of only those vertices that were asked for."""

    def __init__(self, pos: Tensor, face: Tensor) -> None:
        """Of at least one clean face, on the CPU."""
        corners, self.faces = find_corners(pos, face), face.size(1)
        self.vertex, self.exits = corners.vertex.numpy(), corners.exits().numpy()
        self.apex = torch.complex(*corners.apexes()).numpy()
        own = slice(3 * self.faces)
        self.facing, self.ahead, self.behind = (
            part[own].numpy() for part in (corners.across, corners.ahead, corners.behind)
        )
        self.unit = float(corners.opposite.max())  # keeps products of lengths in range
        self.opposite, self.angle = corners.opposite[own].numpy() / self.unit, corners.angle[own].numpy()
        self.is_known = np.zeros(len(pos), bool)
        self.graph = csr_array((len(pos), len(pos)))

    def add(self, vertices: np.ndarray) -> None:
        """Put in the paths from the vertices of this mask, both ways."""
        roots = np.flatnonzero((vertices & ~self.is_known)[self.vertex[: len(self.angle)]])
        self.is_known |= vertices
        if not len(roots):
            return
        roots = roots[self.vertex[roots].argsort(kind="stable")]
        blocks = np.array_split(roots, -(-len(roots) // CORNERS_AT_ONCE))
        old = triu(self.graph, format="coo")
        parts = [(old.row.astype(np.int64) * len(vertices) + old.col, old.data)]
        pairs, lengths = _least(parts + [self._paths(block) for block in blocks])
        ends = tuple(end.astype(np.int32) for end in np.divmod(pairs, len(vertices)))
        graph = csr_array((lengths, ends), shape=self.graph.shape)
        self.graph = graph.maximum(graph.T).tocsr()

    def _paths(self, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those that leave through these corners: a key for each pair of vertices, and its length."""
        centre, corner, turn = self.vertex[roots], self.facing[roots], np.exp(0.5j * self.angle[roots])
        # Points are complex, with the centre at 0. The front runs from a to b.
        a = right = self.opposite[self.behind[roots]] / turn
        b = left = self.opposite[self.ahead[roots]] * turn
        found = [self._keyed(centre, self.ahead[roots], a), self._keyed(centre, self.behind[roots], b)]
        # No shortest path enters a triangle twice, so a wedge ends if it returns to the one it remembers.
        remembered = roots % self.faces
        for step in range(1, self.faces):
            goes_on = (corner < len(self.vertex)) & (corner % self.faces != remembered)
            rows = np.flatnonzero(goes_on & _is_needed(a, b, right, left))
            if not len(rows):
                break
            centre, corner, a, b, right, left = (part[rows] for part in (centre, corner, a, b, right, left))
            remembered = remembered[rows] if step & (step - 1) else corner % self.faces
            c = a + (b - a) * self.apex[corner]
            on_right, on_left = _cross(right, c) > 0, _cross(c, left) > 0
            is_seen = on_right & on_left
            on_right &= ~(is_seen & _serves(right, c))
            on_left &= ~(is_seen & _serves(left, c))
            is_seen &= on_right | on_left
            found.append(self._keyed(centre[is_seen], corner[is_seen], c[is_seen]))

            one, other = np.flatnonzero(on_right), np.flatnonzero(on_left)
            centre, remembered, corner, a, b, right, left = (
                np.concatenate([first[one], second[other]])
                for first, second in (
                    (centre, centre),
                    (remembered, remembered),
                    self.exits[:, corner],
                    (a, c),
                    (c, b),
                    (right, np.where(is_seen, c, right)),
                    (np.where(is_seen, c, left), left),
                )
            )
        return _least(found)

    def _keyed(self, centre: np.ndarray, corner: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        vertex = self.vertex[corner]
        pairs = np.minimum(centre, vertex) * len(self.is_known) + np.maximum(centre, vertex)
        return pairs, np.abs(at) * self.unit


def _cross(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return one.real * other.imag - one.imag * other.real


def _serves(vertex: np.ndarray, point: np.ndarray) -> np.ndarray:
    """The points that a vertex serves form a convex set, which holds the ray beyond it."""
    return np.abs(vertex) <= (1 + SLACK) * (np.abs(point) - np.abs(point - vertex))


def _is_needed(a: np.ndarray, b: np.ndarray, right: np.ndarray, left: np.ndarray) -> np.ndarray:
    """False where one point of the front is served from both sides, and so every point from one."""
    right_ray, left_ray = right / np.abs(right), left / np.abs(left)
    with np.errstate(all="ignore"):  # a triangle may have next to no area

        def on_front(ray: np.ndarray) -> np.ndarray:
            return ray * (_cross(a, b) / _cross(ray, b - a))

        # A vertex serves an angle that grows as the root of how far behind the front it is.
        lags = [
            np.sqrt(np.abs(on_front(ray) - v) + NARROWEST)
            for ray, v in ((right_ray, right), (left_ray, left))
        ]
        point = on_front(right_ray * lags[1] + left_ray * lags[0])
        return ~(_serves(right, point) & _serves(left, point)) & (np.abs(left_ray - right_ray) > NARROWEST)


def _least(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Each distinct key with its least value."""
    keys, values = map(np.concatenate, zip(*parts, strict=True))
    order = keys.argsort()
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return keys[order[firsts]], np.minimum.reduceat(values[order], firsts)
