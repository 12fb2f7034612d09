"""The box tree of a regular grid."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from tgx._ops.devices import cpu_by_default
from tgx.graph.box_tree import BoxTree, assemble

MAX_POINTS = 1 << 22
MAX_LEAVES = 1 << 18
COARSEST = 4  # boxes an axis: with fewer, all of them touch
FAR_BAND = 3  # the farthest child of a parent's neighbour


@cpu_by_default
def periodic_grid(
    shape: Sequence[int], leaf: int | Sequence[int], *, boundary: Literal["periodic", "zero"] = "periodic"
) -> BoxTree:
    """The box tree of a 1D or 2D grid, whose points are numbered row by row.

    It takes up to 2²² points and 2¹⁸ leaves.

    Args:
        shape: The points along each axis: 2^L · leaf with L ≥ 2. L may differ between the axes.
        leaf: The side of the smallest boxes, or one for each axis.
        boundary: With ``"zero"`` no edge wraps around, as in a convolution padded with zeros.

    >>> tree = periodic_grid((320,), leaf=5)
    >>> tree.level.bincount().tolist()
    [4, 8, 16, 32, 64]
    """
    shape, leaf = _check(shape, leaf, boundary)
    levels = [[size // side for size, side in zip(shape, leaf, strict=True)]]
    while max(levels[0]) > COARSEST:
        levels.insert(0, [max(1, count // 2) for count in levels[0]])
    periodic = boundary == "periodic"
    cells = [_cells(counts) for counts in levels]
    parents = [torch.full((len(cells[0]),), -1)]
    parents += [_number(cell // 2, coarser) for cell, coarser in zip(cells[1:], levels[:-1], strict=True)]

    edges, offsets, admissible, start = [], [], [], 0
    for counts, cell in zip(levels, cells, strict=True):
        edge_index, offset = _band(counts, FAR_BAND, periodic)
        edges.append(start + edge_index)
        offsets.append(offset)
        admissible.append(_is_admissible(cell[edge_index], offset, torch.tensor(counts), periodic))
        start += len(cell)
    near_index, near_offset = _band(levels[-1], 1, periodic)
    leaf_points = _number(cells[-1][:, None] * torch.tensor(leaf) + _cells(leaf), shape)
    return assemble(
        parents,
        leaf_points,
        leaf_points.flatten().argsort(),
        edge_index=torch.cat(edges, 1),
        edge_offset=torch.cat(offsets),
        admissible=torch.cat(admissible),
        near_index=near_index,
        near_offset=near_offset,
        cell=torch.cat(cells),
        arguments={"shape": shape, "leaf": leaf, "boundary": boundary},
    )


def fitting_leaves(size: int) -> list[int]:
    """The leaves for which an axis of this size is 2^L · leaf with L ≥ 2, in ascending order."""
    return [size >> L for L in range(size.bit_length() - 1, 1, -1) if size % (1 << L) == 0]


def _check(shape: Sequence[int], leaf: int | Sequence[int], boundary: str) -> tuple[list[int], list[int]]:
    if boundary not in ("periodic", "zero"):
        raise ValueError(f"boundary must be 'periodic' or 'zero', not {boundary!r}")
    sizes = _whole_numbers("shape", shape)
    sides = _whole_numbers("leaf", leaf) * (1 if np.ndim(leaf) else len(sizes))
    if len(sizes) not in (1, 2):
        raise ValueError(f"a grid has 1 or 2 axes, but shape is {tuple(sizes)}: use cluster_tree for 3")
    if len(sides) != len(sizes):
        raise ValueError(f"leaf has {len(sides)} sides, but the grid has {len(sizes)} axes")
    if min(sizes + sides) < 1:
        raise ValueError(f"sizes must be at least 1, got shape {tuple(sizes)} and leaf {leaf}")
    if (points := math.prod(sizes)) > MAX_POINTS:
        raise ValueError(f"the grid has {points} points, more than the limit of {MAX_POINTS}")
    for size, side in zip(sizes, sides, strict=True):
        if side not in fitting_leaves(size):
            above = side << max(2, (size // side).bit_length())
            nearest = f"{above // 2} or {above}" if above > COARSEST * side else above
            raise ValueError(
                f"{size} points are not 2^L times the leaf {side}, with L ≥ 2: {_advice(sizes, sides)}; "
                f"with this leaf use {nearest} points"
            )
    if (count := points // math.prod(sides)) > MAX_LEAVES:
        raise ValueError(f"the grid has {count} leaves, more than the limit of {MAX_LEAVES}: enlarge leaf")
    return sizes, sides


def _whole_numbers(name: str, value: int | Sequence[int]) -> list[int]:
    numbers = np.atleast_1d(value).tolist()
    if not all(type(number) is int for number in numbers):
        raise TypeError(f"{name} must be whole numbers, not {value}")
    return numbers


def _advice(sizes: list[int], sides: list[int]) -> str:
    choices = [fitting_leaves(size) for size in sizes]
    if not all(choices):
        return f"no leaf fits {sizes[choices.index([])]} points, as each axis needs a multiple of 4"
    few_enough = math.prod(sizes) / MAX_LEAVES
    if common := [s for s in choices[0] if s in choices[-1] and s ** len(sizes) >= few_enough]:
        return f"for {' × '.join(map(str, sizes))} points use a leaf in {common}"
    pairs = [pair for pair in product(*choices) if math.prod(pair) >= few_enough]
    return f"use a leaf for each axis, such as {min(pairs, key=lambda pair: math.dist(pair, sides))}"


def _cells(counts: Sequence[int]) -> Tensor:
    return torch.cartesian_prod(*map(torch.arange, counts)).view(-1, len(counts))


def _number(cell: Tensor, counts: Sequence[int]) -> Tensor:
    return cell[..., 0] if len(counts) == 1 else cell[..., 0] * counts[1] + cell[..., 1]


def _band(counts: list[int], reach: int, periodic: bool) -> tuple[Tensor, Tensor]:
    """Edges into each box from those within ``reach``, and their offsets."""
    bands = [min(reach, count // 2 if periodic else count - 1) for count in counts]
    steps = _cells([2 * band + 1 for band in bands]) - torch.tensor(bands)
    reached, size = _cells(counts)[:, None] + steps, torch.tensor(counts)
    target, step = (((reached >= 0) & (reached < size)).all(2) | periodic).nonzero().T
    return torch.stack([_number(reached[target, step] % size, counts), target]), steps[step]


def _is_admissible(ends: Tensor, offset: Tensor, counts: Tensor, periodic: bool) -> Tensor:
    """The interaction list: boxes that do not touch, though their parents do."""
    apart = (offset.abs() > 1).any(1)
    parents_gap = (ends[0] // 2 - ends[1] // 2).abs()
    if not periodic:
        return apart & (parents_gap <= 1).all(1)
    parents_touch = (parents_gap <= 1) | (parents_gap == counts // 2 - 1)
    repeated = 2 * offset == -counts  # half a turn either way reaches the same box
    return apart & (parents_touch & ~repeated).all(1)
