"""Whether one mesh is a moved, scaled and renumbered copy of another."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

TOLERANCE = 1e-3  # of the radius: above the rounding of a text file, or of float32 far from the origin
MOST_TRIALS = 256
PROBES = 64


def congruent_matches(source: tuple[Tensor, Tensor], target: tuple[Tensor, Tensor]) -> Tensor | None:
    """Each vertex's twin, if there is such a copy. Both are the ``pos`` and ``face`` of a surface."""
    if [part.shape for part in source] != [part.shape for part in target]:
        return None
    own, theirs = (_centred(pos.numpy()) for pos, _ in (source, target))
    if np.abs(np.sort(_lengths(own)) - np.sort(_lengths(theirs))).max() > TOLERANCE:
        return None
    tree, probes = KDTree(theirs), own[:: -(-len(own) // PROBES)]
    trials = [np.eye(3), *islice(_rotations(own, theirs), MOST_TRIALS)]
    misses = np.array([tree.query(probes @ turn, distance_upper_bound=TOLERANCE)[0].max() for turn in trials])
    # A symmetric shape fits in several ways. The first is the one that does not turn it.
    own = own @ trials[np.argmax(misses <= 4 * misses.min() + 1e-7)]
    own, theirs = _with_sides(own, source[1].numpy()), _with_sides(theirs, target[1].numpy())
    gaps, matches = KDTree(theirs).query(own, distance_upper_bound=TOLERANCE)
    return torch.from_numpy(matches) if np.isfinite(gaps).all() else None


def _centred(points: np.ndarray) -> np.ndarray:
    points = points - points.mean(0)
    points /= np.abs(points).max()
    return points / np.sqrt(np.square(points).sum(1).mean())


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
