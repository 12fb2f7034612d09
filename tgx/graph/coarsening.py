from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from tgx.graph.edges import check_indices, check_length, check_positive, count_nodes, edge_list
from tgx.graph.matching import match
from tgx.graph.movable import Movable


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

    def _map(self, move: Callable[[Tensor], Tensor]) -> Self:
        moved: dict = {name: move(value) for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **moved)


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
    weight = _floats(
        edge_index.new_ones(edge_index.size(1)) if edge_weight is None else edge_weight.flatten()
    )
    check_positive(weight.detach(), "edge_weight", allow_zero=True)
    nodes = torch.arange(num_nodes, device=edge_index.device)
    if batch is not None:
        batch = _checked_batch(batch, edge_index, num_nodes)

    pairs, score = _cut_scores(edge_index, weight.detach(), num_nodes)
    mate = match(pairs, score, nodes if batch is None else _place_in_graph(batch))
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


def _place_in_graph(batch: Tensor) -> Tensor:
    graph, order = batch.sort(stable=True)
    place = torch.arange(len(batch), device=batch.device) - torch.searchsorted(graph, graph)
    return torch.empty_like(place).scatter_(0, order, place)


def _floats(values: Tensor) -> Tensor:
    return values if values.is_floating_point() else values.to(torch.get_default_dtype())


def _checked_batch(batch: Tensor, edge_index: Tensor, num_nodes: int) -> Tensor:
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
