"""The edges that join a tree's levels, for restriction and interpolation."""

from typing import NamedTuple

import torch
from torch import Tensor

from tgx._ops.blocks.plan import rank_within
from tgx.graph.box_tree import BoxTree
from tgx.nn.box_layer import Links, number_kinds


class Transfer(NamedTuple):
    """Edges from small boxes to the boxes that hold them. Each small box has equally many."""

    edge_index: Tensor
    level: Tensor  # of each holder, counted from 0

    def up(self, shared: bool) -> Links:
        kind, group = self._sharing(shared)
        return Links(self.edge_index, kind, group[:, None], group[self.edge_index[1]])

    def down(self, shared: bool) -> Links:
        """Each edge has a bias, as each output channel of the paper's pointwise layers does."""
        (kind, group), (small, holder) = self._sharing(shared), self.edge_index
        bias_kind = kind[small.argsort(stable=True)].view(int(small.max()) + 1, -1)
        return Links(self.edge_index.flip(0), kind, bias_kind, group[holder], fans_out=True)

    def _sharing(self, shared: bool) -> tuple[Tensor, Tensor]:
        holder = self.edge_index[1]
        kind = number_kinds(self.level[holder], rank_within(holder), shared)
        return kind, self.level if shared else torch.arange(len(self.level))


def transfers(tree: BoxTree, nested: bool) -> list[Transfer]:
    """From the leaves' points to all boxes or, nested, to the leaves and then up a level at a time."""
    if not nested:
        return [Transfer(tree.pool_index, tree.level)]
    parents = tree.parent.split(tree.level.bincount().tolist())[1:]
    holders = [torch.arange(len(tree.leaf_points)), *(parent - parent.min() for parent in parents[::-1])]
    return [
        Transfer(torch.stack([torch.arange(len(holder)), holder]), holder.new_zeros(int(holder.max()) + 1))
        for holder in holders
    ]
