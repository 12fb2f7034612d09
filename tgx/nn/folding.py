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
        x = batch_last(x).contiguous()
        if not self.in_order:
            x = x.index_select(0, self.leaf_points)
        return batch_first(x.reshape(x.size(0) // self.leaf_size, self.leaf_size * x.size(1), *x.shape[2:]))

    def unfold(self, x: Tensor) -> Tensor:
        x = batch_last(x).reshape(x.size(-2) * self.leaf_size, x.size(-1) // self.leaf_size, *x.shape[:-2])
        if not self.in_order:
            x = x.index_select(0, self.point_slot)
        return batch_first(x)


def batch_last(x: Tensor) -> Tensor:
    """``[..., nodes, channels]`` as ``[nodes, channels, ...]``. ONNX mistakes ``movedim``'s negative axes."""
    return x.permute(x.dim() - 2, x.dim() - 1, *range(x.dim() - 2))


def batch_first(x: Tensor) -> Tensor:
    return x.permute(*range(2, x.dim()), 0, 1)
