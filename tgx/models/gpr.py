from tgx.filters import Monomial
from tgx.models._parts.filtered_mlp import FilteredMLP
from tgx.nn import PolyFilter


class GPRGNN(FilteredMLP):
    """GPR-GNN (Chien, Peng, Li and Milenkovic, 2021): z = Σ_k γ_k Ã^k MLP(x), with free γ.

    Ã is the normalised adjacency with a loop at every node. A ``Laplacian`` is used as it is, so build it
    with ``self_loops=True``.

    Paper: [Adaptive Universal Generalized PageRank Graph Neural Network](https://arxiv.org/abs/2006.07988).

    Args:
        in_channels: Features a node.
        out_channels: Classes.
        hidden_channels: The MLP's width.
        K: The filter's degree.
        alpha: γ starts as personalised PageRank with this restart probability.
        dropout: The rate before each linear layer.
        filter_dropout: The rate before the filter.

    Shapes:
        x ``[nodes, in_channels]``, edge_index ``[2, edges]``, edge_weight ``[edges]`` → logits ``[nodes,
        out_channels]``.

    >>> import torch
    >>> x, path = torch.ones(3, 16), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    >>> GPRGNN(16, 7)(x, path).shape
    torch.Size([3, 7])
    """

    self_loops = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        hidden_channels: int = 64,
        K: int = 10,
        alpha: float = 0.1,
        dropout: float = 0.5,
        filter_dropout: float = 0.5,
    ) -> None:
        super().__init__(
            pagerank_filter(K, alpha),
            in_channels=in_channels,
            out_channels=out_channels,
            hidden_channels=hidden_channels,
            K=K,
            alpha=alpha,
            dropout=dropout,
            filter_dropout=filter_dropout,
        )


def pagerank_filter(K: int, alpha: float) -> PolyFilter:
    if not 0 <= alpha <= 1:
        raise ValueError(f"alpha must be in [0, 1], not {alpha}")
    return PolyFilter(Monomial(K), init=[*(alpha * (1 - alpha) ** k for k in range(K)), (1 - alpha) ** K])
