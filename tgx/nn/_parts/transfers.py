"""The edges that join a tree's levels, for restriction and interpolation."""

from typing import NamedTuple

import torch
from torch import Tensor

from tgx.graph.box_tree import BoxTree
from tgx.nn.box_layer import Links, number_kinds


class Transfer(NamedTuple):
    """Edges from small boxes to the boxes that hold them. Each small box has equally many."""

    edge_index: Tensor
    level: Tensor  # of each holder, counted from 0
    place: Tensor | None  # on a grid, where each small box lies in its holder

    def up(self, shared: bool) -> Links:
        kind, group = self._sharing(shared)
        return Links(self.edge_index, kind, group[:, None], group[self.edge_index[1]])

    def down(self, shared: bool) -> Links:
        """Each edge has a bias, as each output channel of the paper's pointwise layers does."""
        (kind, group), (small, holder) = self._sharing(shared), self.edge_index
        bias_kind = kind[small.argsort(stable=True)].view(int(small.max()) + 1, -1)
        return Links(self.edge_index.flip(0), kind, bias_kind, group[holder], fans_out=True)

    def _sharing(self, shared: bool) -> tuple[Tensor, Tensor]:
        if not shared or self.place is None:
            return torch.arange(self.edge_index.size(1)), torch.arange(len(self.level))
        return number_kinds(self.level[self.edge_index[1]], self.place, shared), self.level


def transfers(tree: BoxTree, nested: bool) -> list[Transfer]:
    """From the leaves' points to all boxes or, nested, to the leaves and then up a level at a time."""
    sizes = tree.level.bincount().tolist()
    boxes = torch.arange(tree.num_nodes).split(sizes)

    def place(small: Tensor, holder: Tensor) -> Tensor | None:
        if tree.boundary is None:
            return None
        return tree.cell[small] - (tree.cell[holder] << (tree.level[small] - tree.level[holder])[:, None])

    def step(small: Tensor, holder: Tensor) -> Transfer:
        edge_index = torch.stack([small - small[0], holder - holder[0]])
        return Transfer(edge_index, holder.new_zeros(int(edge_index[1].max()) + 1), place(small, holder))

    if not nested:
        leaf, holder = tree.pool_index
        return [Transfer(tree.pool_index, tree.level, place(boxes[-1][leaf], holder))]
    return [step(boxes[-1], boxes[-1]), *(step(level, tree.parent[level]) for level in boxes[:0:-1])]
