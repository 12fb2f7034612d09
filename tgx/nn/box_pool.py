import torch
from torch import Tensor

from tgx.graph.box_tree import BoxTree
from tgx.nn._parts.layer import LAZY
from tgx.nn._parts.transfers import transfers
from tgx.nn.box_layer import BoxLayer, check_in_channels, check_nodes, check_tree, level_steps
from tgx.nn.folding import Folding, batch_first, batch_last


class BoxPool(BoxLayer):
    """Restriction: pool the points into the boxes of all levels, y_I = V_Iᵀ x[points of I] + b_I.

    The graph is the tree's. So an explainer's edge mask is over ``layer.edge_index``, a bipartite relation
    is refused, and samples that a ``DataLoader`` stacked need ``x.view(samples, -1, in_channels)``.

    Paper: [A multiscale neural network based on hierarchical matrices](https://arxiv.org/abs/1807.01883).

    Args:
        tree: From ``periodic_grid`` or ``cluster_tree``.
        in_channels: A point's width, or -1 to take it from the first input.
        out_channels: A box's width, the rank.
        shared: One V for each level, or one for each box. By default, shared on a grid.
        nested: Pool the points into the leaves alone, and every other box from its children (H²).
        bias: Learn b.

    Shapes:
        ``[..., points, in_channels]`` → ``[..., boxes, out_channels]``. A grid's points go row by row.

    >>> from tgx.graph import periodic_grid
    >>> BoxPool(periodic_grid((320,), leaf=5), 1, 6)(torch.ones(200, 320, 1)).shape
    torch.Size([200, 124, 6])
    """

    def __init__(
        self,
        tree: BoxTree,
        in_channels: int,
        out_channels: int,
        *,
        shared: bool | None = None,
        nested: bool = False,
        bias: bool = True,
    ) -> None:
        check_in_channels(in_channels)
        tree, shared = check_tree(tree, shared)
        with torch.device("cpu"):
            from_points, *upwards = (transfer.up(shared) for transfer in transfers(tree, nested))
        folded = LAZY if in_channels == LAZY else tree.leaf_points.size(1) * in_channels
        super().__init__(from_points, folded, out_channels, bias)
        self.in_channels = in_channels
        self.folding = Folding(tree)
        self.up = level_steps(upwards, out_channels, bias)

    def _record_width(self, width: int) -> None:
        self.in_channels = width // self.folding.leaf_size

    def forward(self, x: Tensor) -> Tensor:
        check_nodes(x, self.folding.num_points, self.in_channels)
        levels = [super().forward(self.folding.fold(x))]
        for layer in self.up:
            levels.insert(0, layer(levels[0]))
        if len(levels) == 1:
            return levels[0]
        return batch_first(torch.cat([batch_last(level) for level in levels]))
