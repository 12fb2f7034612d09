from torch import Tensor
from torch.nn import Linear

from tgx._ops.features import Features, dropout, linear
from tgx.filters import Bernstein
from tgx.graph import Laplacian
from tgx.models.classifier import NodeClassifier
from tgx.nn import PolyFilter


class BernNet(NodeClassifier):
    """The classifier of He, Wei, Huang and Xu, *BernNet: Learning Arbitrary Graph Spectral Filters via
    Bernstein Approximation* (2021): a two-layer MLP, then one learned non-negative filter,

        z = Σ_k relu(θ_k) C(K, k) / 2^K (2I - L)^(K-k) L^k MLP(x).

    Args:
        in_channels: Features a node.
        out_channels: Classes.
        hidden_channels: The MLP's width.
        K: The filter's degree.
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
        dropout: float = 0.5,
        filter_dropout: float = 0.5,
    ) -> None:
        super().__init__(
            in_channels=in_channels,
            out_channels=out_channels,
            hidden_channels=hidden_channels,
            K=K,
            dropout=dropout,
            filter_dropout=filter_dropout,
        )
        self.dropout, self.filter_dropout = dropout, filter_dropout
        self.lin1 = Linear(in_channels, hidden_channels)
        self.lin2 = Linear(hidden_channels, out_channels)
        self.filter = PolyFilter(Bernstein(K), constraint="relu")

    def logits(self, x: Features, graph: Laplacian) -> Tensor:
        h = linear(self.lin1, dropout(x, self.dropout, self.training)).relu()
        h = self.lin2(dropout(h, self.dropout, self.training))
        return self.filter(dropout(h, self.filter_dropout, self.training), graph)

    def response(self, lam: Tensor) -> Tensor:
        """The learned filter at the eigenvalues ``lam`` in [0, 2]."""
        return self.filter.response(lam)
