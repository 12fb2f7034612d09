"""Box trees and the multiscale network from their definitions, one box at a time."""

import itertools
from typing import NamedTuple

import numpy as np
import torch


class Boxes(NamedTuple):
    """Levels run from the coarsest, and boxes are counted within their level."""

    leaves: list  # [leaf]: its points
    parents: list  # [level][box]
    bands: list  # [level]: (target, source) for each weight of a kernel layer
    near: list


def cells(counts):
    return list(itertools.product(*map(range, counts)))


def level_counts(shape, leaf):
    levels = [-(-np.array(shape) // leaf)]
    while levels[0].max() > 4:
        levels.insert(0, (levels[0] + 1) // 2)
    return levels


def band(counts, half, periodic):
    """A convolution's window at each position. Wrapped, it reaches at most half a turn either way."""
    reach = [min(half, n // 2) if periodic else half for n in counts]
    return [
        (target, int(np.ravel_multi_index(source, counts, mode="wrap")))
        for target, cell in enumerate(cells(counts))
        for source in itertools.product(*(range(c - r, c + r + 1) for c, r in zip(cell, reach, strict=True)))
        if periodic or all(0 <= s < n for s, n in zip(source, counts, strict=True))
    ]


def grid_boxes(shape, leaf, boundary):
    levels, periodic = level_counts(shape, leaf), boundary == "periodic"
    holder = box_of_points(shape, leaf)
    parents = [[-1] * levels[0].prod()] + [box_of_points(counts, 2).tolist() for counts in levels[1:]]
    leaves = [np.flatnonzero(holder == box).tolist() for box in range(levels[-1].prod())]
    return Boxes(
        leaves, parents, [band(counts, 3, periodic) for counts in levels], band(levels[-1], 1, periodic)
    )


def box_of_points(shape, sides):
    return np.ravel_multi_index((np.array(cells(shape)) // sides).T, -(-np.array(shape) // sides))


def cluster_boxes(tree):
    starts = [0, *tree.level.bincount().cumsum(0).tolist()]
    parents, bands = [], []
    for level, (start, stop) in enumerate(itertools.pairwise(starts)):
        parents.append((tree.parent[start:stop] - starts[max(0, level - 1)]).tolist())
        bands.append((tree.edge_index[:, tree.level[tree.edge_index[1]] == level] - start).flip(0).T.tolist())
    return Boxes(tree.leaf_points.tolist(), parents, bands, tree.near_index.flip(0).T.tolist())


def interaction_lists(shape, leaf, boundary):
    """Matrices of each level's boxes that are apart though their parents touch, and of touching leaves."""

    def touch(cell, counts):
        gap = abs(cell[:, None] - cell)
        return ((np.minimum(gap, counts - gap) if boundary == "periodic" else gap) <= 1).all(2)

    far = []
    for counts in level_counts(shape, leaf):
        cell = np.array(cells(counts))
        near = touch(cell, counts)
        far.append(touch(cell // 2, (counts + 1) // 2) & ~near if far else ~near)
    return far, near


def members(tree):
    """``[boxes, points]``, whether a box holds a point, found by walking up from the leaves."""
    inside = torch.zeros(tree.num_nodes, len(tree.point_slot), dtype=torch.bool)
    for box, points in enumerate(tree.leaf_points, tree.num_nodes - len(tree.leaf_points)):
        while box >= 0:
            inside[box, points] = True
            box = int(tree.parent[box])
    return inside


def cover(tree):
    """``[points, points]``, how many admissible and near blocks hold each pair."""
    inside = members(tree).double()
    near = tree.near_index + tree.num_nodes - len(tree.leaf_points)
    source, target = torch.cat([tree.edge_index[:, tree.admissible], near], 1)
    blocks = inside.new_zeros(tree.num_nodes, tree.num_nodes)
    return inside.T @ blocks.index_put_((target, source), inside.new_ones(()), accumulate=True) @ inside


def by_position(net, boxes, v, act):
    """A local or mixed network on ``[batch, channels, *field]``. Each weight is used once, in order."""
    x, levels = v.flatten(2).mT, range(len(boxes.parents))
    folded = [x[:, points].flatten(1) for points in boxes.leaves]
    sizes, leaves = list(map(len, boxes.parents)), range(len(boxes.leaves))

    def apply(layer, inputs, pairs, targets, biases=None):
        out = [0] * targets
        for weight, (target, source) in zip(layer.weight, pairs, strict=True):
            out[target] = out[target] + inputs[source] @ weight.T
        for bias, target in zip(layer.bias, biases or range(targets), strict=True):
            out[target] = out[target] + bias
        return out

    def kernel(layer, inputs, bands, sizes):
        starts = np.cumsum([0, *sizes])
        if net.arguments["sharing"] == "local":
            pairs = [(starts[n] + i, starts[n] + j) for n, pairs in enumerate(bands) for i, j in pairs]
            return apply(layer, inputs, pairs, len(inputs))
        out, weights = [], iter(layer.weight)  # periodic, so that every box has its level's whole window
        for start, size, pairs, bias in zip(starts, sizes, bands, layer.bias, strict=False):
            window = [next(weights) for _ in range(len(pairs) // size)]
            for sources in np.array(pairs)[:, 1].reshape(size, -1):
                out.append(bias + sum(inputs[start + j] @ w.T for j, w in zip(sources, window, strict=True)))
        return out

    starts, holders = np.cumsum([0, *sizes]), [list(leaves)]
    for parent in boxes.parents[:0:-1]:
        holders.insert(0, [parent[box] for box in holders[0]])
    held = [(starts[level] + holders[level][leaf], leaf) for level in levels for leaf in leaves]
    own = [(leaf, leaf) for leaf in leaves]

    if net.arguments["nested"]:
        far = finer = apply(net.pool, folded, own, len(own))
        for layer, level in zip(net.pool.up, levels[:0:-1], strict=True):
            finer = apply(
                layer, finer, [(p, c) for c, p in enumerate(boxes.parents[level])], sizes[level - 1]
            )
            far = finer + far
    else:
        far = apply(net.pool, folded, held, sum(sizes))
    for layer in net.far:
        far = list(map(act, kernel(layer, far, boxes.bands, sizes)))
    if net.arguments["nested"]:
        above = far[: sizes[0]]
        for layer, level in zip(net.unpool.down, levels[1:], strict=True):
            above = apply(layer, above, list(enumerate(boxes.parents[level])), sizes[level])
            above = [value + far[starts[level] + box] for box, value in enumerate(above)]
        far = apply(net.unpool, above, own, len(own))
    else:
        far = apply(net.unpool, far, [pair[::-1] for pair in held], len(own), [leaf for _, leaf in held])

    near = kernel(net.near[0], folded, [boxes.near], sizes[-1:])
    for layer in net.near[1:]:
        near = kernel(layer, list(map(act, near)), [boxes.near], sizes[-1:])
    u = {}
    for points, smooth, close in zip(boxes.leaves, far, near, strict=True):
        for point, value in zip(points, (smooth + close).chunk(len(points), 1), strict=True):
            u.setdefault(point, value)  # a short leaf's repeats give nothing
    return torch.stack([u[point] for point in sorted(u)], 2).unflatten(2, v.shape[2:])


def with_biases(module):
    """Biases start at zero, where any of them would do."""
    for name, parameter in module.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.3)
    return module


def output_and_gradients(module, x, forward=None):
    """The output, then the gradients of x and the parameters along a fixed direction."""
    x = x.detach().requires_grad_()
    y = (module if forward is None else forward)(x)
    direction = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    return y, *torch.autograd.grad(y, [x, *module.parameters()], direction)
