from torch import Tensor

from tgx._checks import check_sizes
from tgx._ops.sparse.features import Features, dropout
from tgx.graph import Laplacian
from tgx.models._parts.filtered_mlp import FilteredMLP
from tgx.nn import FavardFilter


class FavardGNN(FilteredMLP):
    """FavardGNN (Guo and Wei, 2023): a linear map, a ReLU, a ``FavardFilter`` a channel, and a linear map.

    Paper: [Graph Neural Networks with Learnable and Optimal Polynomial
    Bases](https://arxiv.org/abs/2302.12432).

    Args:
        in_channels: Features a node.
        out_channels: Classes.
        hidden_channels: The number of filters.
        K: Their degree.
        dropout: The rate before each linear layer.
        filter_dropout: The rate before the filters.

    Shapes:
        x ``[nodes, in_channels]``, edge_index ``[2, edges]``, edge_weight ``[edges]`` → logits ``[nodes,
        out_channels]``.

    >>> import torch
    >>> x, path = torch.ones(3, 16), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    >>> FavardGNN(16, 7)(x, path).shape
    torch.Size([3, 7])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        hidden_channels: int = 64,
        K: int = 4,
        dropout: float = 0.5,
        filter_dropout: float = 0.5,
    ) -> None:
        check_sizes(hidden_channels=hidden_channels)
        super().__init__(
            FavardFilter(K, hidden_channels),
            in_channels=in_channels,
            out_channels=out_channels,
            hidden_channels=hidden_channels,
            K=K,
            dropout=dropout,
            filter_dropout=filter_dropout,
        )

    def logits(self, x: Features, graph: Laplacian) -> Tensor:
        h = self.filter(dropout(self.hidden(x), self.filter_dropout, self.training), graph)
        return self.lin2(dropout(h, self.dropout, self.training))
