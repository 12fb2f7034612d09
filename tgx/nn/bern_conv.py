from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import zeros

from tgx.filters import Bernstein
from tgx.nn._parts.linear import apply_linear, is_plain, prepare_linear
from tgx.nn._parts.polynomial import Graph, node_features
from tgx.nn.poly_filter import PolyFilter


class BernConv(PolyFilter):
    """A linear map and BernNet's filter (He, Wei, Huang and Xu, 2021).

    y = Σ_k θ_k C(K, k) / 2^K (2I - L)^(K-k) L^k x W + b, with L the symmetrically normalised Laplacian.

    A bipartite graph has no Laplacian, so ``to_hetero`` takes relations within one node type only. A
    ``DataLoader`` does not join prepared Laplacians: pass the batch's edge_index.

    Paper: [BernNet: Learning Arbitrary Graph Spectral Filters via Bernstein
    Approximation](https://arxiv.org/abs/2106.10994).

    Args:
        in_channels: The input's width, or -1 to take it from the first input.
        out_channels: The output's width.
        K: The filter's degree.
        constraint, cached, init, **kwargs: As for ``PolyFilter``.
        bias: Learn b.

    Shapes:
        x ``[..., nodes, in_channels]``, edge_index ``[2, edges]``, edge_weight ``[edges]``
        → ``[..., nodes, out_channels]``.

    >>> x, path = torch.ones(3, 16), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    >>> BernConv(16, 32, K=10)(x, path).shape
    torch.Size([3, 32])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int = 10,
        constraint: str | None = "relu",
        bias: bool = True,
        cached: bool = False,
        *,
        init: Tensor | Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            Bernstein(K), channels=None, init=init, constraint=constraint, cached=cached, **kwargs
        )
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.lin = Linear(in_channels, out_channels, bias=False, weight_initializer="glorot")
        self.register_parameter("bias", torch.nn.Parameter(torch.zeros(out_channels)) if bias else None)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.lin.reset_parameters()
        zeros(self.bias)

    def forward(self, x: Tensor, edge_index: Graph, edge_weight: Tensor | None = None) -> Tensor:
        x = node_features(x)
        prepare_linear(self.lin, x)
        # The two maps commute, so filter the narrower side.
        if x.size(-1) < self.out_channels and is_plain(self.lin):
            y = self.lin(super().forward(x, edge_index, edge_weight))
        else:
            y = super().forward(apply_linear(self.lin, x), edge_index, edge_weight)
        return (y if self.bias is None else y + self.bias).to(x.dtype)

    def from_terms(self, terms: Tensor) -> Tensor:
        filtered = super().from_terms(terms)
        prepare_linear(self.lin, filtered)
        y = self.lin(filtered)
        return (y if self.bias is None else y + self.bias).to(terms.dtype)

    def __repr__(self) -> str:
        channels = f"{self.in_channels}, {self.out_channels}"
        return f"{type(self).__name__}({channels}, K={self.basis.K}, constraint={self.constraint})"
