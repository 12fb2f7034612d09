"""The polygons that a file holds, and their triangles."""

from typing import NamedTuple

import numpy as np

from tgx._checks import check_limit

_FLAT = 1e-12  # an area that counts as none, in a polygon of extent 1


class Polygons(NamedTuple):
    """``corners`` lists the 0-based vertices of one polygon after another, and ``sizes`` how many of each."""

    pos: np.ndarray
    corners: np.ndarray
    sizes: np.ndarray


def runs(starts: np.ndarray, sizes: np.ndarray, step: int = 1) -> np.ndarray:
    """``starts[i] + step * arange(sizes[i])`` for every i, joined."""
    return np.repeat(starts - step * (sizes.cumsum() - sizes), sizes) + step * np.arange(sizes.sum())


def triangulate(polygons: Polygons) -> np.ndarray:
    """``[F, 3]``: n - 2 triangles for n corners, in the polygons' order and winding."""
    pos, corners, sizes = polygons
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    first_corner, first_triangle = sizes.cumsum() - sizes, (sizes - 2).cumsum() - (sizes - 2)
    second = runs(first_corner + 1, sizes - 2)
    triangles = np.stack([corners[first_corner].repeat(sizes - 2), corners[second], corners[second + 1]], 1)

    concave = []
    for size in np.unique(sizes[sizes > 3]):
        chosen = np.flatnonzero(sizes == size)
        rings = corners[first_corner[chosen, None] + np.arange(size)]
        points = _flatten(pos[rings])
        folded = (_cross(points[:, 1:-1], points[:, 2:]) <= _FLAT).any(1)
        if folded.any():
            concave.append((chosen[folded], rings[folded], points[folded]))
    pairs = sum(rings.size * (rings.shape[1] - 1) // 2 for _, rings, _ in concave)
    check_limit("it", pairs, "pairs of corners within concave faces")
    for chosen, rings, points in concave:
        ears = _clip_ears(points)
        slots = first_triangle[chosen, None] + np.arange(ears.shape[1])
        triangles[slots] = rings[np.arange(len(rings))[:, None, None], ears]
    return triangles


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first.real * second.imag - first.imag * second.real


def _flatten(points: np.ndarray) -> np.ndarray:
    """Polygons ``[P, n, 3]`` as complex ``[P, n]`` in their own planes: anticlockwise, starting at 0."""
    points = points / 2 - points[:, :1] / 2  # halves cannot overflow
    points /= np.abs(points).max((1, 2), keepdims=True).clip(1e-300)
    normal = np.cross(points[:, :-1], points[:, 1:]).sum(1)
    normal /= np.linalg.norm(normal, axis=1, keepdims=True).clip(1e-150)
    across = np.cross(normal, np.eye(3)[np.abs(normal).argmin(1)])
    return np.einsum("pnd,pd->pn", points, across + 1j * np.cross(normal, across))


def _clip_ears(points: np.ndarray) -> np.ndarray:
    """Cut the roundest ear off every polygon at once, until none is left. Gives corners ``[P, n - 2, 3]``."""
    count, size = points.shape
    rows = np.arange(count)
    before, after = (np.tile(np.roll(np.arange(size), shift), (count, 1)) for shift in (1, -1))

    def merit(tip: np.ndarray | int) -> np.ndarray:
        a, b, c = (points[rows, corner, None] for corner in (before[rows, tip], tip, after[rows, tip]))
        inside = (points != a) & (points != b) & (points != c)
        for start, end in (a, b), (b, c), (c, a):
            inside &= _cross(end - start, points - start) >= -_FLAT
        roundness = _cross(b - a, c - a) / (abs(b - a) ** 2 + abs(c - b) ** 2 + abs(a - c) ** 2 + _FLAT)
        # A polygon that crosses itself may have no true ear, and then loses its best false one.
        return roundness[:, 0] - inside.any(1)

    merits = np.stack([merit(tip) for tip in range(size)], 1)
    ears = np.empty((count, size - 2, 3), dtype=np.int64)
    for step in range(size - 2):
        tip = merits.argmax(1)
        left, right = before[rows, tip], after[rows, tip]
        ears[:, step] = np.stack([left, tip, right], 1)
        after[rows, left], before[rows, right] = right, left
        points[rows, tip], merits[rows, tip] = np.nan, -np.inf
        merits[rows, left], merits[rows, right] = merit(left), merit(right)
    return ears
