from tgx.filters import ChebyshevNodes
from tgx.models._parts.filtered_mlp import FilteredMLP
from tgx.nn import PolyFilter


class ChebNetII(FilteredMLP):
    """ChebNetII (He, Wei and Wen, 2022): a two-layer MLP, then the polynomial filter that takes the values
    relu(θ_j) at the K + 1 Chebyshev nodes.

    Paper: [Convolutional Neural Networks on Graphs with Chebyshev Approximation,
    Revisited](https://arxiv.org/abs/2202.03580).

    Args:
        in_channels: Features a node.
        out_channels: Classes.
        hidden_channels: The MLP's width.
        K: The filter's degree.
        dropout: The rate before each linear layer.
        filter_dropout: The rate before the filter.

    Shapes:
        x ``[nodes, in_channels]``, edge_index ``[2, edges]``, edge_weight ``[edges]`` → logits ``[nodes,
        out_channels]``.

    >>> import torch
    >>> x, path = torch.ones(3, 16), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    >>> ChebNetII(16, 7)(x, path).shape
    torch.Size([3, 7])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        hidden_channels: int = 64,
        K: int = 10,
        dropout: float = 0.5,
        filter_dropout: float = 0.5,
    ) -> None:
        super().__init__(
            PolyFilter(ChebyshevNodes(K), constraint="relu"),
            in_channels=in_channels,
            out_channels=out_channels,
            hidden_channels=hidden_channels,
            K=K,
            dropout=dropout,
            filter_dropout=filter_dropout,
        )
