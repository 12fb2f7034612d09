from torch import Tensor
from torch.nn import Linear

from tgx._ops.sparse.features import Features, SparseFeatures, dropout
from tgx.filters import Bernstein, ChebyshevNodes, Jacobi, pagerank
from tgx.graph import Laplacian
from tgx.models._parts.classifier import NodeClassifier
from tgx.models.gpr import pagerank_filter
from tgx.models.jacobi import DecayingFilter
from tgx.nn import FavardFilter, PolyFilter


class DecoupledNet(NodeClassifier):
    """A learned filter on the raw features, and then a two-layer MLP: z = MLP(h(L) x).

    No weights come before the filter, so ``from_terms`` trains it in mini-batches of ``ChebyshevTerms``.
    Called on a graph, as the other classifiers are, it gives the same scores.

    Args:
        in_channels: Features a node.
        out_channels: Classes.
        filter: The model whose filter it takes: ``"bernnet"``, ``"chebnet2"`` or ``"gpr"`` (whose terms need
            ``self_loops=True``), or with one filter a feature, ``"jacobi"`` or ``"favard"``. The first
            two start as a low-pass filter.
        hidden_channels: The MLP's width.
        K: The filter's degree.
        alpha: As for ``GPRGNN``.
        a, b, gamma: As for ``JacobiConv``.
        dropout: The rate before each linear layer.

    Shapes:
        x ``[nodes, in_channels]``, edge_index ``[2, edges]``, edge_weight ``[edges]`` → logits ``[nodes,
        out_channels]``.

    >>> import torch
    >>> x, path = torch.ones(3, 16), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    >>> DecoupledNet(16, 7)(x, path).shape
    torch.Size([3, 7])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        filter: str = "bernnet",
        hidden_channels: int = 64,
        K: int = 10,
        alpha: float = 0.1,
        a: float = 1.0,
        b: float = 1.0,
        gamma: float = 1.0,
        dropout: float = 0.5,
    ) -> None:
        sizes = {"in_channels": in_channels, "out_channels": out_channels, "hidden_channels": hidden_channels}
        super().__init__(**sizes, filter=filter, K=K, alpha=alpha, a=a, b=b, gamma=gamma, dropout=dropout)
        makers = {
            "bernnet": lambda: PolyFilter(Bernstein(K), constraint="relu", init=_low_pass(K)),
            "chebnet2": lambda: PolyFilter(ChebyshevNodes(K), constraint="relu", init=_low_pass(K)),
            "gpr": lambda: pagerank_filter(K, alpha),
            "jacobi": lambda: DecayingFilter(Jacobi(K, a, b), in_channels, gamma),
            "favard": lambda: FavardFilter(K, in_channels),
        }
        if filter not in makers:
            raise ValueError(f"filter must be one of {', '.join(makers)}, not {filter!r}")
        self.dropout, self.self_loops = dropout, filter == "gpr"
        self.filter = makers[filter]()
        self.lin1, self.lin2 = Linear(in_channels, hidden_channels), Linear(hidden_channels, out_channels)

    def logits(self, x: Features, graph: Laplacian) -> Tensor:
        return self._mlp(self.filter(x.to_tensor() if isinstance(x, SparseFeatures) else x, graph))

    def from_terms(self, terms: Tensor) -> Tensor:
        """The logits of some nodes, from their rows of the terms of the preprocessed graph."""
        return self._mlp(self.filter.from_terms(terms))

    def response(self, lam: Tensor) -> Tensor:
        """The learned filter at the eigenvalues ``lam`` in [0, 2]."""
        return self.filter.response(lam)

    def _mlp(self, x: Tensor) -> Tensor:
        hidden = self.lin1(dropout(x, self.dropout, self.training)).relu()
        return self.lin2(dropout(hidden, self.dropout, self.training))


def _low_pass(K: int) -> Tensor:
    """Coefficients that fall from 1. From a flat start, the MLP overfits before the filter has moved."""
    theta = Bernstein(K).sample(pagerank(0.1))
    return theta / theta[0]
