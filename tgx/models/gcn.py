import torch
from torch import Tensor
from torch.nn import Linear, Parameter

from tgx._ops.sparse.features import Features, dropout, linear
from tgx.filters import Chebyshev
from tgx.graph import Laplacian
from tgx.models._parts.classifier import NodeClassifier
from tgx.nn import PolyFilter


class GCN(NodeClassifier):
    """The baseline of Kipf and Welling (2017): two layers (I - L) x W + b with a ReLU between them, on the
    graph with a loop at every node.

    A ``Laplacian`` is used as it is, so build it with ``self_loops=True``. A directed edge is normalised
    by its source's out-degree and its target's in-degree, where ``GCNConv`` takes in-degrees at both ends.

    Paper: [Semi-Supervised Classification with Graph Convolutional
    Networks](https://arxiv.org/abs/1609.02907).

    Args:
        in_channels: Features a node.
        out_channels: Classes.
        hidden_channels: The width between the layers.
        dropout: The rate before each layer.

    Shapes:
        x ``[nodes, in_channels]``, edge_index ``[2, edges]``, edge_weight ``[edges]`` → logits ``[nodes,
        out_channels]``.

    >>> import torch
    >>> x, path = torch.ones(3, 16), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    >>> GCN(16, 7)(x, path).shape
    torch.Size([3, 7])
    """

    self_loops = True

    def __init__(
        self, in_channels: int, out_channels: int, *, hidden_channels: int = 64, dropout: float = 0.5
    ) -> None:
        super().__init__(
            in_channels=in_channels,
            out_channels=out_channels,
            hidden_channels=hidden_channels,
            dropout=dropout,
        )
        self.dropout = dropout
        self.lin1 = Linear(in_channels, hidden_channels, bias=False)
        self.lin2 = Linear(hidden_channels, out_channels, bias=False)
        self.bias1 = Parameter(torch.empty(hidden_channels))
        self.bias2 = Parameter(torch.empty(out_channels))
        self.smooth = PolyFilter(Chebyshev(1), init=[0.0, -1.0]).requires_grad_(False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for lin, bias in (self.lin1, self.bias1), (self.lin2, self.bias2):
            torch.nn.init.xavier_uniform_(lin.weight)
            torch.nn.init.zeros_(bias)

    def logits(self, x: Features, graph: Laplacian) -> Tensor:
        h = self.smooth(linear(self.lin1, dropout(x, self.dropout, self.training)), graph) + self.bias1
        return self.smooth(self.lin2(dropout(h.relu(), self.dropout, self.training)), graph) + self.bias2
