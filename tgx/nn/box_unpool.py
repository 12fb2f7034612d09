import torch
from torch import Tensor

from tgx._checks import check_sizes
from tgx.graph.box_tree import BoxTree
from tgx.nn._parts.transfers import transfers
from tgx.nn.box_layer import BoxLayer, check_nodes, check_tree, level_steps
from tgx.nn.folding import Folding


class BoxUnpool(BoxLayer):
    """Interpolation: each box adds U_I x_I + b_I to its points.

    The graph is the tree's. So an explainer's edge mask is over ``layer.edge_index``, a bipartite relation
    is refused, and samples that a ``DataLoader`` stacked need ``x.view(samples, -1, in_channels)``.

    Paper: [A multiscale neural network based on hierarchical matrices](https://arxiv.org/abs/1807.01883).

    Args:
        tree: From ``periodic_grid`` or ``cluster_tree``.
        in_channels: A box's width, the rank, or -1 to take it from the first input.
        out_channels: A point's width.
        shared: One U for each level, or one for each box. By default, shared on a grid.
        nested: Each box adds to its children instead, and the leaves alone to the points (H²).
        bias: Learn b.

    Shapes:
        ``[..., boxes, in_channels]`` → ``[..., points, out_channels]``. A grid's points go row by row.

    >>> from tgx.graph import periodic_grid
    >>> BoxUnpool(periodic_grid((320,), leaf=5), 6, 1)(torch.ones(200, 124, 6)).shape
    torch.Size([200, 320, 1])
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
        check_sizes(out_channels=out_channels)
        tree, shared = check_tree(tree, shared)
        with torch.device("cpu"):
            to_points, *downwards = (transfer.down(shared) for transfer in transfers(tree, nested))
        super().__init__(to_points, in_channels, tree.leaf_points.size(1) * out_channels, bias)
        self.out_channels = out_channels
        self.folding = Folding(tree)
        self.down = level_steps(reversed(downwards), in_channels, bias)
        self._level_sizes: list[int] = tree.level.bincount().tolist()

    def forward(self, x: Tensor) -> Tensor:
        check_nodes(x, sum(self._level_sizes), self.in_channels)
        if len(self.down):
            x, *finer = x.split(self._level_sizes, -2)
            for layer, level in zip(self.down, finer, strict=True):
                x = layer(x) + level
        return self.folding.unfold(super().forward(x))
