"""Graphs with repeated eigenvalues, each as its edges and its number of nodes."""

import torch


def both_ways(source, target):
    return torch.stack([torch.cat([source, target]), torch.cat([target, source])])


def ring(nodes):
    return both_ways(torch.arange(nodes), torch.arange(nodes).roll(1)), nodes


def star(nodes):
    return both_ways(torch.arange(1, nodes), torch.zeros(nodes - 1, dtype=torch.int64)), nodes


def wheel(nodes):
    return torch.cat([star(nodes)[0], ring(nodes - 1)[0] + 1], dim=1), nodes


def complete(nodes):
    return both_ways(*torch.triu_indices(nodes, nodes, 1)), nodes


def grid(side):
    index = torch.arange(side**2).view(side, side)
    return torch.cat([both_ways(i[:-1].flatten(), i[1:].flatten()) for i in (index, index.T)], dim=1), side**2


def union(*graphs):
    parts, total = [], 0
    for edge_index, nodes in graphs:
        parts.append(edge_index + total)
        total += nodes
    return torch.cat(parts, dim=1), total


NO_EDGES = torch.empty(2, 0, dtype=torch.int64)
GRAPHS = {
    "grid": grid(4),
    "ring": ring(10),
    "star": star(9),
    "complete": complete(9),
    "pieces": union(ring(4), (NO_EDGES, 2), star(4), ring(4)),
    "many pieces": union(*[complete(2)] * 10),
    "no edges": (NO_EDGES, 9),
}
