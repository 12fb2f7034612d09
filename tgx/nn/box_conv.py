import torch

from tgx.graph.box_tree import BoxTree
from tgx.nn.box_layer import BoxLayer, Links, check_tree, number_kinds


class BoxConv(BoxLayer):
    """The kernel stage of the multiscale network: one layer on the boxes of all levels at once.

    y_I = Σ_{J → I} W_IJ x_J + b_I over the tree's kernel edges. It is linear: add an activation.

    The graph is the tree's. So an explainer's edge mask is over ``layer.edge_index``, a bipartite relation
    is refused, and samples that a ``DataLoader`` stacked need ``x.view(samples, -1, in_channels)``.

    Paper: [A multiscale neural network based on hierarchical matrices](https://arxiv.org/abs/1807.01883).

    Args:
        tree: From ``periodic_grid`` or ``cluster_tree``.
        in_channels: The input's width, or -1 to take it from the first input.
        out_channels: The output's width.
        shared: One W for each level and offset, a convolution, or one for each edge. By default, shared on a
            grid.
        near: Work on the leaves and their near edges instead.
        bias: Learn b.

    Shapes:
        ``[..., boxes, in_channels]`` → ``[..., boxes, out_channels]``; with ``near``, leaves for boxes.

    >>> from tgx.graph import periodic_grid
    >>> BoxConv(periodic_grid((320,), leaf=5), 6, 8)(torch.ones(200, 124, 6)).shape
    torch.Size([200, 124, 8])
    """

    def __init__(
        self,
        tree: BoxTree,
        in_channels: int,
        out_channels: int,
        *,
        shared: bool | None = None,
        near: bool = False,
        bias: bool = True,
    ) -> None:
        with torch.device("cpu"):
            links = _links(*check_tree(tree, shared), near)
        super().__init__(links, in_channels, out_channels, bias)


def _links(tree: BoxTree, shared: bool, near: bool) -> Links:
    nodes = slice(-len(tree.leaf_points) if near else 0, None)
    edge_index, level = tree.near_index if near else tree.edge_index, tree.level[nodes] - tree.level[nodes][0]
    group, target = level if shared else torch.arange(len(level)), edge_index[1]
    if tree.boundary is None:
        return Links(edge_index, torch.arange(len(target)), group[:, None], target)
    offset = tree.near_offset if near else tree.edge_offset
    kind = number_kinds(level[target], offset, shared)
    return Links(edge_index, kind, group[:, None], group[target])
