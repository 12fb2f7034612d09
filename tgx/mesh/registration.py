"""Whether the points that are said to correspond on some meshes do, and whether two shapes are one."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from torch_geometric.data import Data

from tgx.mesh.surface import area, clean_faces, side_lengths, sides
from tgx.mesh.validation import name_of

FEWEST_POINTS = 32  # among fewer, any two are nearly neighbours
MOST_STRETCH = 1.5  # of the mean distance between neighbours, at equal areas
SCATTERED, UNRELATED = 0.7, 0.3  # that distance over the one between any two points, and a correlation
SKETCH = 8
SAME = 1e-4  # of a shape's radius, in the mean: more than a text file's rounding


def check_registered(template: Data, shapes: Sequence[Data]) -> None:
    """Refuse a shape on which the template's neighbouring points lie far apart, as no pose makes them.

    All have float64 ``pos``, ``face`` and a ``point_index`` of one length, on the CPU.
    """
    if len(template.point_index.unique()) < FEWEST_POINTS or not (pairs := _neighbours(template)).size:
        return
    expected, spread, size = _lengths(template, pairs)
    for shape in shapes:
        found, own_spread, own_size = _lengths(shape, pairs)
        if not size * own_size * expected.sum() > 0:
            continue
        is_torn = found.mean() > _allowance(shape, template, expected.mean() * own_size / size)
        # Shuffled positions under unchanged triangles stretch the area too, so they need their own test.
        is_scattered = max(found.mean() / own_spread, expected.mean() / spread) > SCATTERED
        if is_torn or (is_scattered and _correlation(found, expected) < UNRELATED):
            raise ValueError(
                f"{name_of(shape)} is not registered to {name_of(template)}: points that are neighbours on "
                "one lie far apart on the other, so their vertices are in different orders. Meshes must "
                "share their vertex numbering, or each have a right .vts file of corresponding vertices"
            )


def without_truth(shape: Data) -> Data:
    return Data(pos=shape.pos, face=shape.face, name=shape.name)


def _neighbours(template: Data) -> np.ndarray:
    """``[2, pairs]`` of the registered points whose Voronoi cells on the surface touch."""
    pos, points, ends = template.pos.numpy(), template.point_index.numpy(), sides(template.face).numpy()
    lengths = side_lengths(template.pos, template.face).numpy().clip(1e-300)
    graph = coo_array((lengths, tuple(ends)), shape=(len(pos),) * 2).tocsr()
    nearest = dijkstra(graph, False, np.unique(points), return_predecessors=True, min_only=True)[2]
    point_at = np.empty(len(pos), np.int64)
    point_at[points] = np.arange(len(points))
    cells = nearest[ends]
    return point_at[cells[:, cells[0] != cells[1]]]


def _lengths(shape: Data, pairs: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The distances of these pairs, the root mean square of those of all pairs, and √area."""
    points = shape.pos[shape.point_index].numpy()
    lengths = np.linalg.norm(points[pairs[0]] - points[pairs[1]], axis=1)
    spread = max(np.sqrt(2 * points.var(0).sum()), 1e-300)
    return lengths, spread, area(shape.pos, clean_faces(shape.face)) ** 0.5


def _allowance(shape: Data, template: Data, expected: float) -> float:
    """The longest that the mean distance between neighbours may be on a shape, in its own units."""
    if torch.equal(shape.point_index, template.point_index):
        return math.inf if torch.equal(shape.face, template.face) else MOST_STRETCH * expected
    # Listed points are rounded to vertices, which parts them too.
    return MOST_STRETCH * expected + float(side_lengths(shape.pos, shape.face).mean())


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    one, other = one - one.mean(), other - other.mean()
    return one @ other / max(np.linalg.norm(one) * np.linalg.norm(other), 1e-300)


def sketch(shape: Data) -> list[float]:
    """A few numbers that tell a shape from others, whatever its file, place, size and orientation.

    They are random projections of its points' distances, so two sketches differ by about as much as those.
    Model files hold them, so they must never change.
    """
    surface = shape.pos[shape.face.unique()].numpy()
    points = shape.pos[getattr(shape, "point_index", slice(None))].numpy() - surface.mean(0)
    if "point_index" in shape:
        lengths = np.linalg.norm(np.concatenate([points, points - points[::-1]]), axis=1)
    else:  # the vertices' order means nothing
        lengths = np.sort(np.linalg.norm(points, axis=1))
    lengths /= max(np.sqrt(surface.var(0).sum() * SKETCH * len(lengths)), 1e-300)
    stream = np.random.RandomState(0)  # whose numbers NumPy promises to keep
    return [round(float(stream.standard_normal(len(lengths)) @ lengths), 7) for _ in range(SKETCH)]


def are_among(sketches: Sequence[list[float]], known: Sequence[list[float]]) -> list[bool]:
    tree = KDTree(np.reshape(known, (-1, SKETCH)))
    return (tree.query(np.reshape(sketches, (-1, SKETCH)))[0] <= SAME).tolist()
