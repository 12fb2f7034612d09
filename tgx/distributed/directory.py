"""Find out which rank owns each halo node, with no rank holding a table of the whole graph."""

from typing import NamedTuple

import torch
from torch import Tensor

from tgx._ops.halo import Exchange
from tgx.distributed.ranks import Ranks


class Route(NamedTuple):
    """``exchange`` turns the own rows ``sources`` into the halo, whose node numbers are ``halo[order]``."""

    sources: Tensor
    exchange: Exchange
    order: Tensor


class NodeIndex:
    """The places of distinct node numbers."""

    def __init__(self, nodes: Tensor) -> None:
        self.nodes, self.order = nodes.sort()

    def repeated(self) -> Tensor:
        return self.nodes[1:][self.nodes.diff() == 0]

    def find(self, wanted: Tensor) -> Tensor:
        """-1 for a node that is not here."""
        if not len(self.nodes):
            return torch.full_like(wanted, -1)
        place = torch.searchsorted(self.nodes, wanted.contiguous()).clamp_(max=len(self.nodes) - 1)
        return self.order[place].masked_fill_(self.nodes[place] != wanted, -1)


def find_route(own: NodeIndex, halo: Tensor, ranks: Ranks) -> Route:
    """Rank ``node % ranks`` acts as the directory: it is told the node's owner, and answers for it."""
    exchange, order = _plan(own.nodes % ranks.count, ranks)
    listed = NodeIndex(exchange(own.nodes[order]))
    owners = torch.repeat_interleave(halo.new_tensor(exchange.received))
    exchange, order = _plan(halo % ranks.count, ranks)
    asked = exchange(halo[order])
    places = listed.find(asked)
    with ranks.failing_together():
        if len(twice := listed.repeated()):
            raise ValueError(f"node {int(twice[0])} is listed twice among the ranks' nodes")
        if len(missing := asked[places < 0]):
            raise ValueError(f"edge_index holds the node {int(missing[0])}, which no rank owns")
    halo_owners = torch.empty_like(halo).index_copy_(0, order, exchange.reversed()(owners[places]))
    exchange, order = _plan(halo_owners, ranks)
    return Route(own.find(exchange(halo[order])), exchange.reversed(), order)


def _plan(destinations: Tensor, ranks: Ranks) -> tuple[Exchange, Tensor]:
    """The exchange that takes each row to its rank, once the rows are in this order."""
    counts, ones = destinations.bincount(minlength=ranks.count), [1] * ranks.count
    incoming = Exchange(ones, ones, ranks.group)(counts)
    return Exchange(counts.tolist(), incoming.tolist(), ranks.group), destinations.argsort(stable=True)
