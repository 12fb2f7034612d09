from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear

from tgx._checks import check_sizes
from tgx._ops.dispatch import is_portable
from tgx._ops.sparse.features import Features, SparseFeatures, dropout
from tgx.graph import Laplacian
from tgx.graph.edges import check_indices, check_length, edge_list
from tgx.models._parts.classifier import NodeClassifier
from tgx.nn import GMMConv
from tgx.transforms.degree_coordinates import degree_coordinates


class MoNet(NodeClassifier):
    """The citation network of Monti, Boscaini, Masci, Rodolà, Svoboda and Bronstein (2017):
    two ``GMMConv`` layers with a ReLU between them,

        h_i = mean_{j → i} Σ_k w_k(tanh(W u_ij + b)) x_j g_k + c, with u_ij = (deg(i)^-½, deg(j)^-½),

    on the graph with one loop at every node. A layer takes the mean, where the paper takes the sum. The
    network learns the edges' weights, so any that are given must be 1, and it refuses a ``Laplacian``.
    An explainer's masks on loops count only if the graph has as many loops as nodes.

    Paper: [Geometric deep learning on graphs and manifolds using mixture model
    CNNs](https://arxiv.org/abs/1611.08402).

    Args:
        in_channels: Features a node.
        out_channels: Classes.
        hidden_channels: The width between the layers.
        kernel_size: Gaussians in each layer.
        dim: The number of pseudo-coordinates that each layer's W makes of u.
        dropout: The rate before each layer.

    Shapes:
        x ``[nodes, in_channels]``, edge_index ``[2, edges]``, edge_weight ``[edges]`` → logits ``[nodes,
        out_channels]``.

    >>> import torch
    >>> x, path = torch.ones(3, 16), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    >>> MoNet(16, 7)(x, path).shape
    torch.Size([3, 7])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        hidden_channels: int = 16,
        kernel_size: int = 3,
        dim: int = 2,
        dropout: float = 0.5,
    ) -> None:
        super().__init__(
            in_channels=in_channels,
            out_channels=out_channels,
            hidden_channels=hidden_channels,
            kernel_size=kernel_size,
            dim=dim,
            dropout=dropout,
        )
        check_sizes(dim=dim)
        self.dropout = dropout
        self.embed1, self.embed2 = Linear(2, dim), Linear(2, dim)
        self.conv1, self.conv2 = (
            GMMConv(*widths, dim, kernel_size, aggr="mean", root_weight=False, coordinate_range=(-1, 1))
            for widths in [(in_channels, hidden_channels), (hidden_channels, out_channels)]
        )

    def prepare_graph(
        self, edge_index: Any, edge_weight: Tensor | None, num_nodes: int
    ) -> tuple[Tensor, Tensor]:
        edges = _with_loops(_unweighted_edges(edge_index, edge_weight, num_nodes), num_nodes)
        return edges, degree_coordinates(edges, num_nodes, self.embed1.weight.dtype)

    def logits(self, x: Features, graph: tuple[Tensor, Tensor]) -> Tensor:
        edges, u = graph
        x = dropout(x, self.dropout, self.training)
        h = self.conv1(x.to_tensor() if isinstance(x, SparseFeatures) else x, edges, self.embed1(u).tanh())
        return self.conv2(dropout(h.relu(), self.dropout, self.training), edges, self.embed2(u).tanh())


def _unweighted_edges(graph: Any, edge_weight: Tensor | None, num_nodes: int) -> Tensor:
    if isinstance(graph, Laplacian):
        raise ValueError("MoNet works on edges, not on a Laplacian: pass the edge_index or the adjacency")
    edges, weight, size = edge_list(graph, edge_weight, "edge_weight")
    if any(count not in (None, num_nodes) for count in size):
        raise ValueError(f"the graph has size {list(size)}, but x has {num_nodes} nodes")
    check_indices(edges, num_nodes, "edge_index")
    check_length(weight, "edge_weight", edges.size(1), "edges")
    if weight is not None and len(others := weight[weight != 1]):
        raise ValueError(
            f"MoNet learns its own edge weights, and cannot use the weight {others[0].item():g}: "
            "leave the weights out, or choose another model"
        )
    return edges


def _with_loops(edges: Tensor, num_nodes: int) -> Tensor:
    """One loop at each node, where PyG's explainers expect it.

    They apply a mask of the right length as it is. From any other they drop the loops, and append ones.
    """
    is_loop = edges[0] == edges[1]
    nodes = torch.arange(num_nodes, device=edges.device)
    if is_portable() or is_loop.sum() != num_nodes:
        return torch.cat([edges[:, ~is_loop], nodes.expand(2, -1)], dim=1)
    edges = edges.clone()
    edges[:, is_loop] = edges[0, is_loop].argsort().argsort()  # ranks: only repeated loops can cause a change
    return edges
