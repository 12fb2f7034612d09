from typing import Any

from torch import Tensor

from tgx.filters import Monomial
from tgx.graph import Laplacian
from tgx.models.classifier import as_laplacian
from tgx.models.filtered_mlp import FilteredMLP
from tgx.nn import PolyFilter


class GPRGNN(FilteredMLP):
    """GPR-GNN (Chien, Peng, Li and Milenkovic, 2021): z = Σ_k γ_k Ã^k MLP(x), with free γ.

    Ã is the normalised adjacency with a loop at every node. A ``Laplacian`` is used as it is, so build it
    with ``self_loops=True``.

    Args:
        in_channels: Features a node.
        out_channels: Classes.
        hidden_channels: The MLP's width.
        K: The filter's degree.
        alpha: γ starts as personalised PageRank with this restart probability.
        dropout: The rate before each linear layer.
        filter_dropout: The rate before the filter.
    """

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
        if not 0 <= alpha <= 1:
            raise ValueError(f"alpha must be in [0, 1], not {alpha}")
        basis = Monomial(K)
        super().__init__(
            PolyFilter(basis, init=[*(alpha * (1 - alpha) ** k for k in range(K)), (1 - alpha) ** K]),
            in_channels=in_channels,
            out_channels=out_channels,
            hidden_channels=hidden_channels,
            K=K,
            alpha=alpha,
            dropout=dropout,
            filter_dropout=filter_dropout,
        )

    def prepare_graph(self, edge_index: Any, edge_weight: Tensor | None, num_nodes: int) -> Laplacian:
        return as_laplacian(edge_index, edge_weight, num_nodes, self_loops=True)
