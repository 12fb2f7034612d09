from typing import Any

import torch
from torch import Tensor

from tgx._ops.chebyshev import Operator
from tgx._ops.csr import compress
from tgx._ops.halo import PartitionedCsr
from tgx._ops.series.laplacian_entries import check_normalization, laplacian_entries, sum_at, without_loops
from tgx.distributed.directory import NodeIndex, Route, find_route
from tgx.distributed.ranks import Ranks
from tgx.graph import Laplacian
from tgx.graph.edges import check_length, check_positive, edge_list
from tgx.graph.pattern import agree, warn_of_direction


class PartitionedLaplacian(Laplacian):
    """One rank's rows of a ``Laplacian``. A spectral layer takes it with the features of that rank's nodes.

    Each product trades only the halo: the rows of nodes that have an edge into another rank's. Building it,
    calling a layer and the backward pass are collective, so all ranks do them in the same order. A rank's
    parameter gradients are its share, and add up over the ranks to those of the sum of the ranks' losses.
    Under NCCL, call ``torch.cuda.set_device`` first.

    Args:
        edge_index: ``[2, edges]`` in the whole graph's node numbers, with every edge into one of ``nodes``.
            Other edges are ignored, so a rank may pass the whole graph or load only these.
        nodes: The nodes that this rank owns, in the order of the rows of its x. Each node has one owner.
        edge_weight: ``[edges]`` non-negative constants.
        normalization, lambda_max, self_loops: As for ``Laplacian``, and the same on all ranks.
        group: The process group, by default all ranks.

    Attributes:
        num_nodes: This rank's nodes.
        num_halo_nodes: The rows that it receives in each product.
    """

    def __init__(
        self,
        edge_index: Tensor,
        nodes: Tensor,
        edge_weight: Tensor | None = None,
        *,
        normalization: str | None = "sym",
        lambda_max: float | None = None,
        self_loops: bool = False,
        group: Any = None,
    ) -> None:
        ranks = Ranks(True, group)
        with ranks.failing_together():
            edge_index, edge_weight, _ = edge_list(edge_index, edge_weight, "edge_weight")
            check_normalization(normalization)
            _check_part(edge_index, nodes, edge_weight, lambda_max)
        lambda_max = lambda_max and float(lambda_max)
        _check_alike(ranks, normalization=normalization, lambda_max=lambda_max, self_loops=self_loops)
        edges, weight, route = _renumber(edge_index, edge_weight, nodes.to(edge_index), ranks)
        self.num_nodes, self.num_halo_nodes = len(nodes), len(route.order)
        self.normalization, self._lacks_batch = normalization, False
        self._order = weight.new_empty(0, dtype=torch.int64)  # the caller's edges are never asked for

        degree = _with_halo(_sum_at_owners(edges[0], weight, len(nodes), route), route)
        is_there = (weight != 0).float()
        self._counts = (
            sum_at(edges[1], is_there, len(nodes)),
            _sum_at_owners(edges[0], is_there, len(nodes), route),
        )
        graph = edges, weight, len(degree), normalization, self_loops, None, degree
        value, diagonal = laplacian_entries(*graph)
        own = _is_symmetric(edges, weight, len(nodes), route, ranks), float(diagonal[: len(nodes)].max())
        symmetric, largest = zip(*ranks.gather(own), strict=True)
        if not all(symmetric) and ranks.leads:
            warn_of_direction()
        bound = lambda_max or (2.0 if normalization else 2 * max(largest) or 2.0)
        self.lambda_max = value.new_full((1,), bound)

        def operator(value: Tensor, diagonal: Tensor) -> Operator:
            entries = edges
            if normalization is None or lambda_max is not None or self_loops:
                entries = torch.cat([edges, torch.arange(len(nodes), device=edges.device).expand(2, -1)], 1)
                value = torch.cat([value, diagonal[: len(nodes)] - bound / 2]) * (2 / bound)
            bounded = torch.tensor(all(symmetric) and lambda_max is None, device="cpu")
            return Operator(*_split(entries, value, len(nodes), route), bounded)

        self._operator, self._directed = operator(value, diagonal), None
        if normalization == "sym" and not all(symmetric):  # a rank has every edge into its own nodes
            self._directed = operator(*laplacian_entries(*graph, sum_at(edges[1], weight, len(degree))))

    def _edge_counts(self) -> tuple[Tensor, Tensor]:
        return self._counts[0].to(self.device), self._counts[1].to(self.device)

    def __repr__(self) -> str:
        return (
            f"PartitionedLaplacian(num_nodes={self.num_nodes}, num_halo_nodes={self.num_halo_nodes}, "
            f"normalization={self.normalization})"
        )


def _check_part(edge_index: Tensor, nodes: Tensor, weight: Tensor | None, lambda_max: float | None) -> None:
    if nodes.dim() != 1 or not len(nodes) or nodes.dtype not in (torch.int32, torch.int64):
        raise ValueError(
            f"nodes must list at least one node number, got {list(nodes.shape)} of {nodes.dtype}"
        )
    for name, index in ("nodes", nodes), ("edge_index", edge_index):
        if index.numel() and index.min() < 0:
            raise ValueError(f"{name} holds the negative index {int(index.min())}")
    check_length(weight, "edge_weight", edge_index.size(1), "edges")
    check_positive(weight, "edge_weight", allow_zero=True)
    if weight is not None and weight.requires_grad:
        raise ValueError("a partitioned Laplacian passes no gradient to edge_weight: detach it")
    if lambda_max is not None:
        check_positive(torch.as_tensor(lambda_max), "lambda_max")


def _check_alike(ranks: Ranks, **settings: Any) -> None:
    first, *others = ranks.gather(settings)
    for rank, theirs in enumerate(others, 1):
        for name, value in first.items():
            if theirs[name] != value:
                raise ValueError(f"{name} is {value} on rank 0, but {theirs[name]} on rank {rank}")


def _renumber(
    edge_index: Tensor, weight: Tensor | None, nodes: Tensor, ranks: Ranks
) -> tuple[Tensor, Tensor, Route]:
    """The edges into ``nodes`` and their weights, with the own nodes numbered first and the halo after."""
    own = NodeIndex(nodes)
    target = own.find(edge_index[1])
    kept = target >= 0
    senders = edge_index[0][kept]
    source = own.find(senders)
    foreign = source < 0
    halo, places = senders[foreign].unique(return_inverse=True)
    route = find_route(own, halo, ranks)
    source[foreign] = len(nodes) + route.order.argsort()[places]
    edges = torch.stack([source, target[kept]])
    return edges, without_loops(edges, None if weight is None else weight.flatten()[kept].double()), route


def _with_halo(values: Tensor, route: Route) -> Tensor:
    return torch.cat([values, route.exchange(values[route.sources])])


def _sum_at_owners(nodes: Tensor, values: Tensor, count: int, route: Route) -> Tensor:
    """For each own node, the sum of the values that any rank has for it."""
    sums = sum_at(nodes, values, count + len(route.order))
    return sums[:count].index_add(0, route.sources, route.exchange.reversed()(sums[count:]))


def _is_symmetric(edges: Tensor, weight: Tensor, count: int, route: Route, ranks: Ranks) -> bool:
    """Freivalds' test, A v = Aᵀ v, on this rank's rows."""
    generator = torch.Generator(weight.device).manual_seed(ranks.rank)
    vector = torch.rand(count, generator=generator, dtype=weight.dtype, device=weight.device)
    (source, target), vector = edges, _with_halo(vector, route)
    incoming = sum_at(target, weight * vector[source], count)
    return bool(agree(incoming, _sum_at_owners(source, weight * vector[target], count, route)))


def _split(edges: Tensor, value: Tensor, count: int, route: Route) -> tuple[PartitionedCsr, PartitionedCsr]:
    """S and its transpose."""
    foreign = edges[0] >= count
    (source, target), inner = edges[:, ~foreign], value[~foreign]
    halo_rows, outer = edges[0][foreign] - count, value[foreign]
    boundary, rows = edges[1][foreign].unique(return_inverse=True)
    across = len(boundary), len(route.order)
    blocks = compress(target, source, inner, count, count), compress(rows, halo_rows, outer, *across)
    flipped = compress(source, target, inner, count, count), compress(halo_rows, rows, outer, *across[::-1])
    return (
        PartitionedCsr(*blocks, route.sources, boundary, route.exchange, transposed=False),
        PartitionedCsr(*flipped, boundary, route.sources, route.exchange.reversed(), transposed=True),
    )
