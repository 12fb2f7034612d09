"""Build a recipe's network for a set of fields."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from tgx.graph import cluster_tree, periodic_grid
from tgx.graph.grid import MAX_LEAVES
from tgx.models import MNN, MultiscaleOperator
from tgx.models._parts.field_network import FieldNetwork
from tgx.tasks.fields.samples import moments
from tgx.tasks.fields.settings import Boundary, OperatorSettings

Leaf = int | list[int]

MNN_LEAF = 4.5
LARGEST_SIDE = 16
FEWEST_LEAVES = {1: 16, 2: 16, 3: 7}  # along an axis of the deep network's grid, by the number of axes
LOST = 3e-3  # of the targets' spread, which half of its channels may fail to hold
MOST_VALUES, MOST_LEAF_VALUES = 2**21, 1024  # that are looked at


def build_network(
    x: Tensor,
    y: Tensor,
    pos: Tensor | None,
    leaf: Leaf,
    boundary: Boundary,
    settings: OperatorSettings,
    residual: bool = False,
) -> FieldNetwork:
    """The deep network if the settings have a width, and else the MNN."""
    if pos is not None:
        tree = cluster_tree(pos, leaf)  # type: ignore[arg-type]
    else:
        tree = periodic_grid(tuple(x.shape[2:]), leaf, boundary=boundary)
    given = settings.given()
    sizes: dict[str, Any] = {
        name: given[name] for name in ("rank", "width", "depth", "sharing", "nested") if name in given
    }
    sizes |= {"in_channels": x.size(1), "out_channels": y.size(1), "act": settings.activation}
    return (MultiscaleOperator if settings.width else MNN)(tree, **sizes, residual=residual)


def choose_leaf(y: Tensor, pos: Tensor | None, boundary: Boundary, settings: OperatorSettings) -> Leaf:
    """``y`` holds what the network is to give for some training samples."""
    if settings.leaf:
        return settings.leaf
    if pos is not None:
        return max(2, min((settings.width or 0) // y.size(1), len(pos) // FEWEST_LEAVES[1]))
    grid = list(y.shape[2:])
    deep = _deep_leaves(grid, boundary == "periodic") if settings.width else []
    leaves = [leaf for leaf in deep if _is_allowed(grid, leaf)]
    if not (settings.width and leaves):
        return next(leaf for leaf in _mnn_leaves(grid) if _is_allowed(grid, leaf))
    # The largest leaves are the quickest, as long as the channels can hold the targets' detail.
    y = y[: max(2, MOST_VALUES // y[0].numel())]
    mean, spread = moments(y)
    y = ((y.transpose(1, -1) - mean) / spread.where(spread > 0, torch.inf)).transpose(1, -1)
    for smaller, larger in pairwise(leaves):
        if not _holds(y, larger, settings.width // 2):
            return smaller
    return leaves[-1]


def _is_allowed(grid: list[int], leaf: list[int]) -> bool:
    """Past the largest side, ``periodic_grid`` names its limit."""
    count = math.prod(-(-size // side) for size, side in zip(grid, leaf, strict=True))
    return count <= MAX_LEAVES[len(grid)] or min(leaf) >= LARGEST_SIDE


def _mnn_leaves(grid: list[int]) -> Iterator[list[int]]:
    """Shared weights do best where all boxes of a level are alike. The later leaves are for huge grids."""

    def side_for(size: int) -> int:
        halving = [size >> L for L in range(size.bit_length() - 1, 1, -1) if size % (1 << L) == 0]
        dividing = [side for side in range(3, 8) if size % side == 0 and 4 * side <= size]
        choices = [side for side in halving if side <= LARGEST_SIDE // 2] or dividing
        return min(choices, key=lambda side: abs(side - MNN_LEAF), default=max(1, min(4, size // 4)))

    for factor in range(1, LARGEST_SIDE + 1):
        yield [factor * side_for(size) for size in grid]


def _deep_leaves(grid: list[int], periodic: bool) -> Iterator[list[int]]:
    """In ascending order. A short last leaf would put a seam in a periodic axis."""

    def side_for(size: int, most: int) -> int:
        most = max(1, min(most, size // FEWEST_LEAVES[len(grid)]))
        return (
            next((side for side in range(most, most // 2, -1) if size % side == 0), most)
            if periodic
            else most
        )

    leaves = {tuple(side_for(size, most) for size in grid) for most in range(1, LARGEST_SIDE + 1)}
    return map(list, sorted(leaves))


def _holds(y: Tensor, leaf: list[int], rank: int) -> bool:
    """Whether the targets on a leaf lie close to a space of this rank."""
    values = y.size(1) * math.prod(leaf)
    if values <= rank or values > MOST_LEAF_VALUES:
        return values <= rank
    for axis, side in enumerate(leaf, 2):
        y = y.unfold(axis, side, side)
    patches = y.movedim(1, -1).reshape(-1, values).double()
    energies = torch.linalg.eigvalsh(patches.T @ patches)
    return bool(energies[:-rank].sum() <= LOST**2 * energies.sum())
