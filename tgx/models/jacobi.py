import math

import torch
from torch import Tensor
from torch.nn import Linear, Parameter

from tgx._ops.devices import to_float64
from tgx._ops.sparse.features import Features, dropout, linear
from tgx.filters import Jacobi
from tgx.graph import Laplacian
from tgx.models._parts.classifier import NodeClassifier
from tgx.nn import PolyFilter


class JacobiConv(NodeClassifier):
    """JacobiConv (Wang and Zhang, 2022): one linear map, then a filter for each class,

        z_c = Σ_k w_kc (γ_1 ⋯ γ_k) P_k^(a,b)(I - L) (x W)_c,    γ_i = gamma · tanh(η_i).

    Paper: [How Powerful are Spectral Graph Neural Networks](https://arxiv.org/abs/2205.11172).

    Args:
        in_channels: Features a node.
        out_channels: Classes.
        K: The filters' degree.
        a, b: The Jacobi polynomials' parameters, above -1.
        gamma: The bound on each γ_i.
        dropout: The rate before the linear map.
        filter_dropout: The rate before the filters.

    Shapes:
        x ``[nodes, in_channels]``, edge_index ``[2, edges]``, edge_weight ``[edges]`` → logits ``[nodes,
        out_channels]``.

    >>> import torch
    >>> x, path = torch.ones(3, 16), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    >>> JacobiConv(16, 7)(x, path).shape
    torch.Size([3, 7])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        K: int = 10,
        a: float = 1.0,
        b: float = 1.0,
        gamma: float = 1.0,
        dropout: float = 0.5,
        filter_dropout: float = 0.5,
    ) -> None:
        super().__init__(
            in_channels=in_channels,
            out_channels=out_channels,
            K=K,
            a=a,
            b=b,
            gamma=gamma,
            dropout=dropout,
            filter_dropout=filter_dropout,
        )
        self.dropout, self.filter_dropout = dropout, filter_dropout
        self.lin = Linear(in_channels, out_channels)
        self.filter = DecayingFilter(Jacobi(K, a, b), out_channels, gamma)

    def logits(self, x: Features, graph: Laplacian) -> Tensor:
        h = linear(self.lin, dropout(x, self.dropout, self.training))
        return self.filter(dropout(h, self.filter_dropout, self.training), graph)

    def response(self, lam: Tensor) -> Tensor:
        """Each class's filter at the eigenvalues ``lam`` in [0, 2]."""
        return self.filter.response(lam)


class DecayingFilter(PolyFilter):
    def __init__(self, basis: Jacobi, channels: int, gamma: float) -> None:
        if not 0 < gamma < math.inf:
            raise ValueError(f"gamma must be positive and finite, not {gamma}")
        super().__init__(basis, channels, init=[1.0] * (basis.K + 1))
        self.gamma = gamma
        self.eta = Parameter(torch.empty(basis.K))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.eta.fill_(min(1, 1 / self.gamma))  # so that no γ starts above 1

    def _coefficients(self) -> Tensor:
        ratios = self.gamma * to_float64(self.eta).tanh()
        return to_float64(self.theta) * torch.cat([ratios.new_ones(1), ratios.cumprod(0)]).unsqueeze(1)
