"""The fixed edges of a ``MultiscaleOperator``'s levels.

Model files hold the tree and rebuild these, so what this module computes must never change.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from tgx._ops.devices import cpu_by_default
from tgx.graph import BoxTree
from tgx.graph.grid import cells_of, row_major

RIDGE = 1e-3  # flattens a local plane in the directions that its nodes do not span
CROWD = 16  # nodes whose extent gives the spacing around a node


class Edges(NamedTuple):
    """Sorted by their targets."""

    edge_index: Tensor
    weight: Tensor
    sources: int
    targets: int


class LevelEdges(NamedTuple):
    """``gathering`` gives the stencils: all nodes' first place, then all nodes' second, and so on."""

    gathering: Edges
    restriction: Edges | None = None  # to the next coarser level
    interpolation: Edges | None = None  # back from it


@cpu_by_default
def grid_levels(tree: BoxTree) -> list[tuple[LevelEdges, list[int]]]:
    """From the leaves up, each with its boxes along each axis."""
    periodic = tree.boundary == "periodic"
    levels: list[tuple[LevelEdges, list[int]]] = []
    for cell in tree.cell.split(tree.level.bincount().tolist()):
        between = _halving(cell, periodic) if levels else ()
        levels.append((LevelEdges(_window(cell, periodic), *between), (cell[-1] + 1).tolist()))
    return levels[::-1]


@cpu_by_default
def grid_coordinates(tree: BoxTree) -> Tensor:
    """The leaves' centres from -1 to 1, or on a periodic grid their sines and cosines."""
    shape, leaf = (torch.tensor(tree.arguments[name]) for name in ("shape", "leaf"))
    centres = (2 * tree.cell[-len(tree.leaf_points) :] + 1) * leaf / shape - 1
    angles = math.pi * centres
    return torch.cat([angles.sin(), angles.cos()], 1) if tree.boundary == "periodic" else centres


@cpu_by_default
def cluster_levels(tree: BoxTree) -> tuple[list[LevelEdges], Tensor]:
    """The leaves and the levels on which a box's sides have doubled, and the leaves' centres from -1 to 1."""
    points = tree.points - (tree.points.amin(0) + tree.points.amax(0)) / 2
    leaves, axes = points[tree.leaf_points].mean(1) / (float(points.abs().max()) or 1), points.size(1)
    # Shaken a little, since which of two equally near nodes a search finds would depend on its library.
    shake = torch.arange(len(leaves)).double()[:, None] ** 2 * torch.tensor([2, 3, 5]).double().sqrt()
    nodes, sizes, levels = leaves + 1e-8 * shake.frac()[:, :axes], tree.level.bincount().tolist()[::-1], []
    for finer, coarser in pairwise(sorted({*sizes[::axes], sizes[-1]}, reverse=True)):
        centres = nodes.view(coarser, -1, axes).mean(1)
        holder = torch.arange(finer) // (finer // coarser)
        levels.append(LevelEdges(_cross(nodes), _means(holder), _planes(centres, nodes)))
        nodes = centres
    return [*levels, LevelEdges(_cross(nodes))], leaves


def _window(cell: Tensor, periodic: bool) -> Edges:
    """Each box and those that touch it."""
    counts = cell[-1] + 1
    reach = (counts > 1).long()
    reached = ((cells_of((2 * reach + 1).tolist()) - reach)[:, None] + cell).flatten(0, 1)
    target = ((reached == reached % counts).all(1) | periodic).nonzero()[:, 0]
    source = row_major(reached[target] % counts, counts.tolist())
    return Edges(torch.stack([source, target]), torch.ones(len(target)), len(cell), len(reached))


def _halving(cell: Tensor, periodic: bool) -> tuple[Edges, Edges]:
    """Along each axis, a box has ¾ of its parent's value and ¼ of that of the parent's nearer neighbour."""
    counts = cell[-1] // 2 + 1
    corners = cells_of((cell[-1].clamp(max=1) + 1).tolist())
    reached = (cell // 2)[:, None] + corners * (2 * (cell % 2) - 1)[:, None]
    source = row_major(
        reached % counts if periodic else reached.clamp(0 * counts, counts - 1), counts.tolist()
    )
    weight = 3.0 ** (corners[-1] - corners).sum(1)
    index = torch.stack([source.flatten(), torch.arange(len(cell)).repeat_interleave(len(corners))])
    return _means(source[:, 0]), Edges(
        index, (weight / weight.sum()).repeat(len(cell)), int(counts.prod()), len(cell)
    )


def _means(holder: Tensor) -> Edges:
    source, counts = holder.argsort(stable=True), holder.bincount()
    return Edges(torch.stack([source, holder[source]]), 1 / counts[holder[source]], len(holder), len(counts))


def _cross(nodes: Tensor) -> Edges:
    """Each node, and a step to either side along each axis. On evenly spread nodes all steps are equal."""
    count, axes = nodes.shape
    crowd = min(CROWD, count)
    spacing = KDTree(nodes.numpy()).query(nodes.numpy(), [crowd])[0].clip(1e-12) * 2 / crowd ** (1 / axes)
    usual = np.median(spacing)
    spacing = torch.from_numpy(usual * 2 ** np.log2(spacing / usual).round())
    steps = torch.cat([torch.eye(axes), -torch.eye(axes)])
    (source, target), weight, *_ = _planes(nodes, (nodes + steps[:, None] * spacing).flatten(0, 1))
    edge_index = torch.cat([torch.arange(count).expand(2, -1), torch.stack([source, count + target])], 1)
    return Edges(edge_index, torch.cat([weight.new_ones(count), weight]), count, count * (1 + 2 * axes))


def _planes(nodes: Tensor, places: Tensor) -> Edges:
    """The value at each place of the plane that fits its nearest nodes."""
    nearest = min(2 * nodes.size(1) + 2, len(nodes))
    source = torch.from_numpy(KDTree(nodes.numpy()).query(places.numpy(), range(1, nearest + 1))[1])
    offsets = nodes[source] - places[:, None]
    offsets /= offsets[:, -1].norm(dim=1).clamp(min=1e-12)[:, None, None]
    closeness = (-3 * offsets.square().sum(2)).softmax(1)[..., None]
    centre = (closeness * offsets).sum(1, keepdim=True)
    spread = offsets - centre
    covariance = spread.mT @ (closeness * spread) + RIDGE * torch.eye(nodes.size(1))
    weight = closeness * (1 - spread @ torch.linalg.solve(covariance, centre.mT))
    target = torch.arange(len(places)).repeat_interleave(nearest)
    return Edges(torch.stack([source.flatten(), target]), weight.flatten(), len(nodes), len(places))
