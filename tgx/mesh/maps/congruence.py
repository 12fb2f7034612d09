"""Whether one mesh is a moved, scaled and renumbered copy of another."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch_geometric.data import Data

from tgx.mesh.surface import area

TOLERANCE = 5e-4  # of √area: above the rounding of a text file, or of float32 far from the origin
MOST_TRIALS, MOST_FITS = 256, 64
PROBES = 64


def congruent_matches(source: Data, target: Data, landmarks: Tensor) -> Tensor | None:
    """Each vertex's twin, if the checked meshes are such copies in a way that keeps the landmarks.

    Symmetric positions fit in several ways. Then the triangles decide, and next the way that turns nothing.
    """
    if source.pos.shape != target.pos.shape or source.face.shape != target.face.shape:
        return None
    own, theirs = _centred(source), _centred(target)
    if np.abs(np.sort(_lengths(own)) - np.sort(_lengths(theirs))).max() > TOLERANCE:
        return None
    face, other_face, (marked, wanted) = source.face.numpy(), target.face.numpy(), landmarks.numpy().T
    tree, probes = KDTree(theirs), own[:: -(-len(own) // PROBES)]
    trials = [np.eye(3), *islice(_rotations(own, theirs), MOST_TRIALS)]
    fits = (turn for turn in trials if _is_near(tree, probes @ turn))
    tree_of_sides, triangles = KDTree(_with_sides(theirs, other_face)), _triangles(other_face)
    best, most = None, -1
    for turn in islice(fits, MOST_FITS):
        gaps, matches = tree_of_sides.query(_with_sides(own @ turn, face), distance_upper_bound=TOLERANCE)
        if np.isfinite(gaps).all() and np.array_equal(matches[marked], wanted):
            if np.array_equal(_triangles(matches[face]), triangles):
                return torch.from_numpy(matches)
            if (is_inside_out := np.array_equal(_triangles(matches[face[::-1]]), triangles)) > most:
                best, most = torch.from_numpy(matches), is_inside_out
    return best


def _centred(mesh: Data) -> np.ndarray:
    points = mesh.pos - mesh.pos[mesh.face.unique()].mean(0)
    return points.numpy() / area(points, mesh.face) ** 0.5


def _is_near(tree: KDTree, points: np.ndarray) -> bool:
    return bool(np.isfinite(tree.query(points, distance_upper_bound=TOLERANCE)[0]).all())


def _triangles(face: np.ndarray) -> np.ndarray:
    """Sorted keys that tell the triangles' winding, but not which corner comes first."""
    count = face.max() + 1
    return np.sort((face * count + np.roll(face, 1, 0)) * count + np.roll(face, 2, 0), axis=None)


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=-1)


def _rotations(own: np.ndarray, theirs: np.ndarray) -> Iterator[np.ndarray]:
    """Those that take two remote points to any two at the same distances, the likeliest first."""
    one = own[_lengths(own).argmax()]
    other = own[_lengths(np.cross(own, one)).argmax()]
    radii = _lengths(theirs)
    for first in _close(theirs, np.abs(radii - _lengths(one)))[:MOST_TRIALS]:
        apart = np.abs(_lengths(theirs - first) - _lengths(one - other))
        for second in _close(theirs, np.maximum(apart, np.abs(radii - _lengths(other))))[:8]:
            yield _frame(one, other).T @ _frame(first, second)


def _close(points: np.ndarray, misses: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(misses <= TOLERANCE)
    return points[rows[misses[rows].argsort()]]


def _frame(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    axes = np.stack([one, np.cross(one, other), np.cross(one, np.cross(one, other))])
    return axes / _lengths(axes).clip(1e-300)[:, None]


def _with_sides(points: np.ndarray, face: np.ndarray) -> np.ndarray:
    """Also, faintly, where each vertex's triangles lie. That tells the twins on a seam apart."""
    offsets = (points[face].mean(0) - points[face]).reshape(-1, 3)
    sums = np.stack([np.bincount(face.ravel(), axis, len(points)) for axis in offsets.T], 1)
    return np.hstack([points, TOLERANCE / 10 * sums / (_lengths(sums)[:, None] + TOLERANCE)])
