"""Between a tree's points and its leaves."""

import torch
from torch import Tensor

from tgx.graph.box_tree import BoxTree
from tgx.nn.box_layer import keep_indices


class Folding(torch.nn.Module):
    """Fold each leaf's points into its channels, and back. Leaves are stored as the kernels want them."""

    leaf_points: Tensor
    point_slot: Tensor

    def __init__(self, tree: BoxTree) -> None:
        super().__init__()
        self.num_points, self.leaf_size = len(tree.point_slot), tree.leaf_points.size(1)
        points = tree.leaf_points.flatten()
        self.in_order = torch.equal(points, torch.arange(self.num_points, device=points.device))
        keep_indices(self, "leaf_points", points)
        keep_indices(self, "point_slot", tree.point_slot)

    def fold(self, x: Tensor) -> Tensor:
        """``[..., points, channels]`` to ``[..., leaves, leaf_size · channels]``."""
        x = x.movedim((-2, -1), (0, 1)).contiguous()
        if not self.in_order:
            x = x.index_select(0, self.leaf_points)
        return x.unflatten(0, (-1, self.leaf_size)).flatten(1, 2).movedim((0, 1), (-2, -1))

    def unfold(self, x: Tensor) -> Tensor:
        x = x.movedim((-2, -1), (0, 1)).unflatten(1, (self.leaf_size, -1)).flatten(0, 1)
        if not self.in_order:
            x = x.index_select(0, self.point_slot)
        return x.movedim((0, 1), (-2, -1))
