from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from tgx._ops.devices import float64_device
from tgx.graph.edges import check_indices, check_length, check_positive, count_nodes, edge_list
from tgx.graph.movable import Movable

GREEDY_ROUNDS = 16


@dataclass(frozen=True, eq=False)
class Coarsening(Movable):
    """What ``coarsen`` returns: each node's cluster, and the graph of the clusters.

    Attributes:
        cluster: ``[nodes]``. Clusters are numbered in the order of their first nodes.
        edge_index: ``[2, coarse edges]``, sorted by source, without loops or duplicates.
        edge_weight: ``[coarse edges]``, the sum of the weights from one cluster to the other.
        num_nodes: The number of clusters.
        pos: ``[clusters, ...]``, their mean positions, or None.
        batch: ``[clusters]``, their graphs, or None.
    """

    cluster: Tensor
    edge_index: Tensor
    edge_weight: Tensor
    num_nodes: int
    pos: Tensor | None = None
    batch: Tensor | None = None


def coarsen(
    edge_index: Tensor | SparseTensor,
    edge_weight: Tensor | None = None,
    num_nodes: int | None = None,
    *,
    pos: Tensor | None = None,
    batch: Tensor | None = None,
) -> Coarsening:
    """Merge neighbours in pairs, as Graclus does (Dhillon, Guan and Kulis, 2007).

    The pairs are a maximal matching that prefers a high normalised-cut score w_ij (1/d_i + 1/d_j), taken on
    A + Aᵀ without its loops. An edge of weight 0 merges nothing. The result is repeatable, and gradients
    flow back to ``edge_weight`` and ``pos``.

    Args:
        edge_index: ``[2, edges]`` indices, an ``EdgeIndex``, or a sparse transposed adjacency.
        edge_weight: ``[edges]`` non-negative weights, 1 by default.
        num_nodes: By default what the other arguments imply, else the largest index + 1.
        pos: ``[nodes, ...]`` positions.
        batch: ``[nodes]``, the graph of each node. With it, each graph is clustered as it would be alone.

    >>> path = torch.tensor([[0, 1, 1, 2, 2, 3], [1, 0, 2, 1, 3, 2]])
    >>> coarse = coarsen(path)
    >>> coarse.cluster.tolist(), coarse.edge_index.tolist()
    ([0, 0, 1, 1], [[0, 1], [1, 0]])
    """
    edge_index, edge_weight, sizes = edge_list(edge_index, edge_weight, "edge_weight")
    num_nodes = count_nodes(edge_index, num_nodes, sizes, pos=pos, batch=batch)
    check_indices(edge_index, num_nodes, "edge_index")
    check_length(edge_weight, "edge_weight", edge_index.size(1), "edges")
    if float64_device(edge_index.device) != edge_index.device:
        edge_weight, pos, batch = (None if each is None else each.cpu() for each in (edge_weight, pos, batch))
        return coarsen(edge_index.cpu(), edge_weight, num_nodes, pos=pos, batch=batch).to(edge_index.device)
    weight = _floats(
        edge_index.new_ones(edge_index.size(1)) if edge_weight is None else edge_weight.flatten()
    )
    check_positive(weight.detach(), "edge_weight", allow_zero=True)
    nodes = torch.arange(num_nodes, device=edge_index.device)
    if batch is not None:
        batch = checked_batch(batch, edge_index, num_nodes)

    pairs, score = _cut_scores(edge_index, weight.detach(), num_nodes)
    mate = _match(pairs, score, nodes if batch is None else place_in_graph(batch))
    is_first = nodes <= mate
    first = nodes[is_first]
    cluster = (is_first.cumsum(0) - 1)[nodes.minimum(mate)]

    coarse_index, coarse_weight = _merge_edges(cluster[edge_index], weight, len(first))
    return Coarsening(
        cluster,
        coarse_index,
        coarse_weight.to(weight.dtype),
        len(first),
        None if pos is None else _floats(pos[first]).lerp(_floats(pos[mate[first]]), 0.5),
        None if batch is None else batch[first],
    )


def _match(pairs: Tensor, score: Tensor, label: Tensor) -> Tensor:
    """Each node's mate in a maximal matching, or the node itself if it has none.

    A round takes every pair that comes first at both its ends, which is what a sequential greedy pass would
    take. Scores that fall along a path would need a round for each pair, so those left after
    ``GREEDY_ROUNDS`` go in a pseudo-random order, which ends in O(log n) rounds.

    Args:
        pairs: ``[2, pairs]``, distinct and without loops.
        score: ``[pairs]``, the higher the better.
        label: ``[nodes]`` integers below 2³², whose hash breaks ties.
    """
    shuffle = _hash(_hash(label)[pairs[0]] ^ label[pairs[1]]).argsort(stable=True)
    pairs, score = pairs[:, shuffle], score[shuffle]
    mate = torch.arange(len(label), device=label.device)
    taken = torch.zeros_like(mate, dtype=torch.bool)
    best_first = pairs[:, score.argsort(descending=True, stable=True)]
    for _ in range(GREEDY_ROUNDS):
        if best_first.numel():
            best_first = _take_leading(best_first, mate, taken)
    pairs = _free(pairs, taken)
    while pairs.numel():
        pairs = _take_leading(pairs, mate, taken)
    return mate


def _take_leading(pairs: Tensor, mate: Tensor, taken: Tensor) -> Tensor:
    """Match the pairs that come first at both their ends, and return those that are still free."""
    place = torch.arange(pairs.size(1), device=pairs.device)
    first = torch.full_like(mate, len(place)).scatter_reduce_(0, pairs.flatten(), place.repeat(2), "amin")
    leading = pairs[:, (first[pairs[0]] == place) & (first[pairs[1]] == place)]
    mate[leading] = leading.flip(0)
    taken[leading] = True
    return _free(pairs, taken)


def _free(pairs: Tensor, taken: Tensor) -> Tensor:
    return pairs[:, ~(taken[pairs[0]] | taken[pairs[1]])]


def _hash(value: Tensor) -> Tensor:
    """Scramble 32 bits. The products stay below 2⁶³, so every device agrees."""
    for factor in 0x3C6EF373, 0x5851F42D, 0x2545F491:
        value = ((value ^ (value >> 16)) + 1) * factor & 0xFFFFFFFF
    return value ^ (value >> 16)


def _cut_scores(edge_index: Tensor, weight: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """Each pair of neighbours once, and its w_ij (1/d_i + 1/d_j)."""
    pairs, weight = _merge_edges(torch.stack(edge_index.aminmax(dim=0)), weight, num_nodes)
    pairs, weight = pairs[:, weight > 0], weight[weight > 0]
    degree = _repeatable_sum(weight.repeat(2), pairs.flatten(), num_nodes)
    return pairs, (weight / degree[pairs]).sum(0)


def _merge_edges(edge_index: Tensor, weight: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """Drop loops, and add up duplicates in float64."""
    source, target = edge_index
    keep = source != target
    key, index = (source * num_nodes + target)[keep].unique(return_inverse=True)
    merged = torch.stack([key // num_nodes, key % num_nodes])
    return merged, _repeatable_sum(weight[keep].double(), index, len(key))


def _repeatable_sum(values: Tensor, index: Tensor, size: int) -> Tensor:
    """Sum non-negative float64 values by index, as two 31-bit integer digits of each sum's largest term.

    A float sum's last bit depends on its order, which varies on a GPU, and that bit would decide ties.
    """
    terms = values.detach()
    largest = terms.new_full((size,), torch.finfo(terms.dtype).tiny).scatter_reduce_(0, index, terms, "amax")
    unit = largest / (2 * largest.frexp().mantissa)  # a power of two, so scaling by it is exact
    scaled = terms / unit[index] * 2**30
    high, low = (
        index.new_zeros(size).scatter_add_(0, index, digit.long()).double()
        for digit in (scaled, scaled.frac() * 2**31)
    )
    total = (high + low / 2**31) / 2**30 * unit
    return total.scatter_add(0, index, values - terms)  # adds zeros, which carry the gradient


def place_in_graph(batch: Tensor) -> Tensor:
    graph, order = batch.sort(stable=True)
    place = torch.arange(len(batch), device=batch.device) - torch.searchsorted(graph, graph)
    return torch.empty_like(place).scatter_(0, order, place)


def _floats(values: Tensor) -> Tensor:
    return values if values.is_floating_point() else values.to(torch.get_default_dtype())


def checked_batch(batch: Tensor, edge_index: Tensor, num_nodes: int) -> Tensor:
    check_length(batch, "batch", num_nodes, "nodes")
    if batch.is_floating_point():
        raise ValueError(f"batch must hold integers, got {batch.dtype}")
    batch = batch.flatten().long()
    check_positive(batch, "batch", allow_zero=True)
    crossing = edge_index[:, batch[edge_index[0]] != batch[edge_index[1]]]
    if crossing.numel():
        edge = crossing[:, 0]
        raise ValueError(f"the edge {edge.tolist()} joins the graphs {batch[edge].tolist()} of the batch")
    return batch
