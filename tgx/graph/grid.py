"""The box tree of a regular grid."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from tgx._ops.devices import cpu_by_default
from tgx.graph.box_tree import BoxTree, assemble

MAX_POINTS = 1 << 22
# By the number of axes, each of which gives 7 times the edges.
MAX_LEAVES = {1: 1 << 18, 2: 1 << 18, 3: 1 << 15}
COARSEST = 4  # boxes an axis: with fewer, all of them touch
FAR_BAND = 3  # the farthest child of a parent's neighbour


@cpu_by_default
def periodic_grid(
    shape: Sequence[int], leaf: int | Sequence[int], *, boundary: Literal["periodic", "zero"] = "periodic"
) -> BoxTree:
    """The box tree of a grid with one to three axes, whose points are numbered row by row.

    Each level has half as many boxes along an axis as the one below, rounded up, so the last box of an axis
    may be short. It takes up to 2²² points, and 2¹⁸ leaves or 2¹⁵ in 3D.

    Args:
        shape: The points along each axis.
        leaf: The side of the smallest boxes, or one for each axis.
        boundary: With ``"zero"`` no edge wraps around, as in a convolution padded with zeros.

    >>> tree = periodic_grid((320,), leaf=5)
    >>> tree.level.bincount().tolist()
    [4, 8, 16, 32, 64]
    >>> periodic_grid((85, 51), leaf=4).level.bincount().tolist()
    [6, 24, 77, 286]
    """
    shape, leaf = _check(shape, leaf, boundary)
    levels = [[-(-size // side) for size, side in zip(shape, leaf, strict=True)]]
    while max(levels[0]) > COARSEST:
        levels.insert(0, [(count + 1) // 2 for count in levels[0]])
    periodic = boundary == "periodic"
    cells = [cells_of(counts) for counts in levels]
    parents = [torch.full((len(cells[0]),), -1)]
    parents += [row_major(cell // 2, coarser) for cell, coarser in zip(cells[1:], levels[:-1], strict=True)]

    edges, offsets, admissible, start = [], [], [], 0
    for counts, cell in zip(levels, cells, strict=True):
        edge_index, offset = _band(counts, FAR_BAND, periodic)
        edges.append(start + edge_index)
        offsets.append(offset)
        admissible.append(_is_admissible(cell, edge_index, offset, torch.tensor(counts), periodic))
        start += len(cell)
    near_index, near_offset = _band(levels[-1], 1, periodic)
    if periodic:
        once = ~_is_repeated(near_offset, torch.tensor(levels[-1]))
        near_index, near_offset = near_index[:, once], near_offset[once]
    points, sides = cells_of(shape), torch.tensor(leaf)
    held = (cells[-1][:, None] * sides + cells_of(leaf)).minimum(points[-1])
    return assemble(
        parents,
        row_major(held, shape),
        row_major(points // sides, levels[-1]) * math.prod(leaf) + row_major(points % sides, leaf),
        edge_index=torch.cat(edges, 1),
        edge_offset=torch.cat(offsets),
        admissible=torch.cat(admissible),
        near_index=near_index,
        near_offset=near_offset,
        cell=torch.cat(cells),
        arguments={"shape": shape, "leaf": leaf, "boundary": boundary},
    )


def cells_of(counts: Sequence[int]) -> Tensor:
    """``[cells, axes]``, the coordinates of a grid's cells, row by row."""
    return torch.cartesian_prod(*map(torch.arange, counts)).view(-1, len(counts))


def row_major(cell: Tensor, counts: Sequence[int]) -> Tensor:
    """The numbers of cells ``[..., axes]``."""
    number = cell[..., 0]
    for axis, count in enumerate(counts[1:], 1):
        number = number * count + cell[..., axis]
    return number


def _check(shape: Sequence[int], leaf: int | Sequence[int], boundary: str) -> tuple[list[int], list[int]]:
    if boundary not in ("periodic", "zero"):
        raise ValueError(f"boundary must be 'periodic' or 'zero', not {boundary!r}")
    sizes = _whole_numbers("shape", shape)
    sides = _whole_numbers("leaf", leaf) * (1 if np.ndim(leaf) else len(sizes))
    if len(sizes) not in MAX_LEAVES:
        raise ValueError(f"a grid has 1 to 3 axes, but shape is {tuple(sizes)}")
    if len(sides) != len(sizes):
        raise ValueError(f"leaf has {len(sides)} sides, but the grid has {len(sizes)} axes")
    if min(sizes + sides) < 1:
        raise ValueError(f"sizes must be at least 1, got shape {tuple(sizes)} and leaf {leaf}")
    if (points := math.prod(sizes)) > MAX_POINTS:
        raise ValueError(f"the grid has {points} points, more than the limit of {MAX_POINTS}")
    sides = list(map(min, sizes, sides))
    count = math.prod(-(-size // side) for size, side in zip(sizes, sides, strict=True))
    if count > (limit := MAX_LEAVES[len(sizes)]):
        raise ValueError(f"the grid has {count} leaves, more than the limit of {limit}: enlarge leaf")
    return sizes, sides


def _whole_numbers(name: str, value: int | Sequence[int]) -> list[int]:
    numbers = np.atleast_1d(value).tolist()
    if not all(type(number) is int for number in numbers):
        raise TypeError(f"{name} must be whole numbers, not {value}")
    return numbers


def _band(counts: list[int], reach: int, periodic: bool) -> tuple[Tensor, Tensor]:
    """Edges into each box from those within ``reach``, and their offsets."""
    bands = [min(reach, count // 2 if periodic else count - 1) for count in counts]
    steps = cells_of([2 * band + 1 for band in bands]) - torch.tensor(bands)
    # Axis by axis, so that no array has a coordinate for each edge.
    source, exists = torch.zeros(1, 1, dtype=torch.long), torch.ones(1, 1, dtype=torch.bool)
    for count, step in zip(counts, steps.T, strict=True):
        reached = torch.arange(count)[:, None] + step
        source = (source[:, None] * count + reached % count).flatten(0, 1)
        exists = (exists[:, None] & ((reached == reached % count) | periodic)).flatten(0, 1)
    target, step = exists.nonzero().T
    return torch.stack([source[exists], target]), steps[step]


def _is_admissible(
    cell: Tensor, edge_index: Tensor, offset: Tensor, counts: Tensor, periodic: bool
) -> Tensor:
    """The interaction list: boxes that do not touch, though their parents do."""
    admissible = ((offset > 1) | (offset < -1)).any(1)
    for parent, count in zip(cell.T // 2, counts, strict=True):
        gap = parent[edge_index[0]].sub_(parent[edge_index[1]]).abs_()
        admissible &= (gap <= 1) | (gap == (count - 1) // 2) & periodic
    return admissible & ~(_is_repeated(offset, counts) & periodic)


def _is_repeated(offset: Tensor, counts: Tensor) -> Tensor:
    """Half a turn either way reaches the same box."""
    return (2 * offset == -counts).any(1)
