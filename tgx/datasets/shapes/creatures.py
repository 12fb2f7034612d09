"""Registered shapes from a formula: a figure of unit cubes, rounded off and bent at its joints."""

from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data

from tgx._checks import check_count
from tgx._ops.devices import cpu_by_default

ROUNDING_STEPS, BLENDING_STEPS = 24, 3
LENGTHS, GIRTHS = (0.88, 1.15), (0.88, 1.12)

Triple = tuple[float, float, float]


class Part(NamedTuple):
    """A box of cubes, which turns about ``joint``. The figure faces +z, with +y up and +x on its left."""

    parent: str | None
    low: tuple[int, int, int]
    high: tuple[int, int, int]
    joint: Triple
    axis: int  # the one that it runs along
    least: Triple  # degrees about x, y and z
    most: Triple


TRUNK = {
    "hips": Part(None, (-4, 0, -2), (4, 4, 2), (0, 2, 0), 1, (0, 0, 0), (0, 0, 0)),
    "chest": Part("hips", (-4, 4, -2), (4, 9, 2), (0, 4, 0), 1, (-10, -20, -10), (20, 20, 10)),
    "neck": Part("chest", (-1, 9, -1), (1, 11, 1), (0, 9, 0), 1, (-8, -15, -8), (8, 15, 8)),
    "head": Part("neck", (-2, 11, -2), (2, 15, 2), (0, 11, 0), 1, (-12, -20, -10), (12, 20, 10)),
    "snout": Part("head", (-1, 11, 2), (1, 13, 5), (0, 12, 2), 2, (0, 0, 0), (0, 0, 0)),
}
LEFT_LIMBS = {
    "arm": Part("chest", (4, 6, -1), (9, 9, 1), (4, 7.5, 0), 0, (-15, -35, -45), (15, 15, 25)),
    "forearm": Part("arm", (9, 6, -1), (13, 9, 1), (9, 7.5, 0), 0, (-15, -60, -10), (15, 0, 10)),
    "thigh": Part("hips", (1, -6, -2), (4, 0, 1), (2.5, 0, -0.5), 1, (-40, -10, 3), (20, 15, 22)),
    "shin": Part("thigh", (1, -12, -2), (4, -6, 1), (2.5, -6, -0.5), 1, (0, 0, 0), (55, 0, 0)),
    "foot": Part("shin", (1, -12, 1), (4, -10, 5), (2.5, -11, 1), 2, (-10, 0, 0), (20, 0, 0)),
}


@cpu_by_default
def creatures(count: int, *, seed: int = 0) -> list[Data]:
    """Generate a figure with a head, a snout, arms, legs and feet, in random poses and proportions.

    The meshes are closed and have the same faces, and a vertex is the same point of the body in all. Each
    has ``pos`` (float64), ``face``, ``name`` and ``point_index``. The first stands straight, as a template
    should. A larger ``count`` starts with the same ones.

    >>> first, second = creatures(2)
    >>> second.name, torch.equal(first.face, second.face)
    ('creature_001', True)
    """
    check_count("count", count, 0)
    check_count("seed", seed, 0)
    parts = _skeleton()
    corners, quads, owner = _cube_surface(list(parts.values()))
    rest = corners
    for _ in range(ROUNDING_STEPS):  # Taubin's smoothing: the step back out keeps the limbs from shrinking
        for step in 0.6, -0.6:
            rest = rest + step * (_neighbour_means(rest, quads) - rest)
    weights = np.zeros((len(rest), len(parts)))
    np.add.at(weights, (quads, owner[:, None]), 1)
    weights /= weights.sum(1, keepdims=True)
    for _ in range(BLENDING_STEPS):
        weights = _neighbour_means(weights, quads)
    face, rng = _triangles(rest, quads), np.random.default_rng(seed)
    return [
        Data(
            pos=torch.from_numpy(
                np.einsum("vp,pvd->vd", weights, _random_pose(parts, rest, rng, number > 0))
            ),
            face=torch.tensor(face),
            name=f"creature_{number:03d}",
            point_index=torch.arange(len(rest)),
        )
        for number in range(count)
    ]


def _skeleton() -> dict[str, Part]:
    """All parts, each after its parent."""
    parts = TRUNK | LEFT_LIMBS
    for name, (parent, low, high, joint, axis, least, most) in LEFT_LIMBS.items():
        parts[f"right {name}"] = Part(
            parent if parent in TRUNK else f"right {parent}",
            (-high[0], low[1], low[2]),
            (-low[0], high[1], high[2]),
            (-joint[0], joint[1], joint[2]),
            axis,
            (least[0], -most[1], -most[2]),
            (most[0], -least[1], -least[2]),
        )
    return parts


def _cube_surface(parts: list[Part]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The corners of the cubes' outer squares, those squares wound outward, and the part of each."""
    origin = np.min([part.low for part in parts], 0) - 1
    cubes = np.full(np.max([part.high for part in parts], 0) + 1 - origin, -1)
    for number, part in enumerate(parts):
        cubes[tuple(map(slice, part.low - origin, part.high - origin))] = number
    squares, owners = [], []
    for axis in range(3):
        out, u, v = np.roll(np.eye(3, dtype=int), -axis, 0)
        loop = np.stack([0 * u, u, u + v, v])
        for side, square in (1, loop + out), (-1, loop[::-1]):
            exposed = (cubes >= 0) & (np.roll(cubes, -side, axis) < 0)
            squares.append(np.argwhere(exposed)[:, None] + origin + square)
            owners.append(cubes[exposed])
    corners, quads = np.unique(np.concatenate(squares).reshape(-1, 3), axis=0, return_inverse=True)
    return corners.astype(float), quads.reshape(-1, 4), np.concatenate(owners)


def _neighbour_means(values: np.ndarray, quads: np.ndarray) -> np.ndarray:
    """The mean over each vertex of the centres of its squares."""
    sums = np.zeros_like(values)
    np.add.at(sums, quads, values[quads].mean(1, keepdims=True))
    return sums / np.bincount(quads.ravel())[:, None]


def _triangles(pos: np.ndarray, quads: np.ndarray) -> np.ndarray:
    """``[3, F]``, each quad cut along its shorter diagonal."""
    first, second = np.linalg.norm(pos[quads[:, :2]] - pos[quads[:, 2:]], axis=2).T
    quads = np.where((first > second + 1e-9)[:, None], np.roll(quads, 1, 1), quads)
    return np.ascontiguousarray(np.concatenate([quads[:, [0, 1, 2]], quads[:, [0, 2, 3]]]).T, dtype=np.int64)


def _random_pose(
    parts: dict[str, Part], rest: np.ndarray, rng: np.random.Generator, bent: bool
) -> np.ndarray:
    """``[parts, V, 3]``: where each part would carry all the vertices."""
    sizes = {name: (rng.uniform(*LENGTHS), rng.uniform(*GIRTHS)) for name in TRUNK | LEFT_LIMBS}
    turns: dict[str | None, np.ndarray] = {None: np.eye(3)}
    maps: dict[str | None, tuple[np.ndarray, np.ndarray]] = {None: (np.eye(3), np.zeros(3))}
    for name, part in parts.items():
        degrees = rng.uniform(part.least, part.most) if bent else np.zeros(3).clip(part.least, part.most)
        turns[name] = turns[part.parent] @ _rotation(np.radians(degrees))
        linear = turns[name] * np.where(np.arange(3) == part.axis, *sizes[name.removeprefix("right ")])
        parent_linear, parent_shift = maps[part.parent]
        maps[name] = linear, (parent_linear - linear) @ part.joint + parent_shift
    return np.stack([rest @ maps[name][0].T + maps[name][1] for name in parts])


def _rotation(angles: np.ndarray) -> np.ndarray:
    """About x, then y, then z."""
    turn = np.eye(3)
    for axis, angle in enumerate(angles):
        cross = np.cross(np.eye(3), np.eye(3)[axis])
        turn = (np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross) @ turn
    return turn
