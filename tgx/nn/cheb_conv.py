from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import zeros
from torch_geometric.typing import SparseTensor

from tgx._ops.chebyshev import chebyshev_series
from tgx._ops.rounding import compute_dtype
from tgx.filters.basis import MAX_DEGREE
from tgx.graph import Laplacian
from tgx.graph.entries import check_normalization
from tgx.nn.spectral import SpectralLayer


class ChebConv(SpectralLayer):
    """The Chebyshev convolution (Defferrard, Bresson and Vandergheynst, 2016).

    y = Σ_{k<K} T_k(2L / λ_max - I) x W_k + b. The signature and ``state_dict`` are PyG's.

    Args:
        in_channels: The input's width, or -1 to take it from the first input.
        out_channels: The output's width.
        K: The number of terms, so the degree is K - 1.
        normalization: ``"sym"``, ``"rw"`` or None. A prepared ``Laplacian`` brings its own.
        bias: Learn b.
        **kwargs: Passed to ``MessagePassing``.

    Shapes:
        x ``[..., nodes, in_channels]``, edge_index ``[2, edges]``, edge_weight ``[edges]``,
        batch ``[nodes]``, lambda_max one value or ``[graphs]`` → ``[..., nodes, out_channels]``.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int,
        normalization: str | None = "sym",
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not 1 <= K <= MAX_DEGREE + 1:
            raise ValueError(f"K counts the terms and must be from 1 to {MAX_DEGREE + 1}, got {K}")
        check_normalization(normalization)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.normalization = normalization
        self.lins = torch.nn.ModuleList(
            Linear(in_channels, out_channels, bias=False, weight_initializer="glorot") for _ in range(K)
        )
        self.register_parameter("bias", torch.nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        lin: Linear
        for lin in self.lins:
            lin.reset_parameters()
        zeros(self.bias)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | SparseTensor | Laplacian,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        lambda_max: Tensor | float | None = None,
    ) -> Tensor:
        x = self._features(x)
        if isinstance(edge_index, Laplacian):
            laplacian = edge_index
            self._check_prepared(laplacian, x, edge_weight=edge_weight, lambda_max=lambda_max)
            if self.normalization not in ("sym", laplacian.normalization):
                raise ValueError(
                    f"the layer asks for normalization={self.normalization!r}, "
                    f"but the Laplacian was built with {laplacian.normalization!r}"
                )
        else:
            num_nodes = x.size(self.node_dim)
            laplacian = Laplacian(edge_index, edge_weight, num_nodes, self.normalization, lambda_max, batch)
        weights = self._weights(x)
        if x.is_sparse and not self._needs_edges(SpectralLayer):
            y = self._sparse_series(x, weights, laplacian)
        else:
            y = self._series(x, weights, laplacian)
        return (y if self.bias is None else y + self.bias).to(x.dtype)

    def _weights(self, x: Tensor) -> Tensor:
        """W_k as ``[K, in, out]``."""
        weights = []
        lin: Linear
        for lin in self.lins:
            if lin._forward_pre_hooks:  # lazy sizes and pruning set the weight in such a hook
                lin(torch.empty(0, x.size(-1), dtype=lin.weight.dtype, device=x.device))
            weights.append(lin.weight.T)
        if x.size(-1) != weights[0].size(0):
            raise ValueError(f"x has {x.size(-1)} channels, but the layer takes {weights[0].size(0)}")
        return torch.stack(weights)

    def _sparse_series(self, x: Tensor, weights: Tensor, laplacian: Laplacian) -> Tensor:
        """Clenshaw's sum over the projections x W_k, so that x is never made dense."""
        dtype = compute_dtype(x, weights)
        with torch.autocast(x.device.type, enabled=False):
            projected = torch.sparse.mm(x.to(dtype), weights.to(dtype).transpose(0, 1).flatten(1))
        terms = projected.split(self.out_channels, dim=1)
        operator = self._oriented(laplacian)._replace(bounded=torch.tensor(True, device="cpu"))
        first_degree = projected.new_tensor([[0.0], [1.0]])
        cur, prev = terms[-1], torch.zeros_like(terms[-1])
        for k in reversed(range(len(terms) - 1)):
            product = chebyshev_series(operator, cur, first_degree)
            cur, prev = torch.add(terms[k] - prev, product, alpha=2 if k else 1), cur
        self._check_rounding(x, weights, cur, laplacian)
        return cur

    def __repr__(self) -> str:
        channels = f"{self.in_channels}, {self.out_channels}"
        return f"{type(self).__name__}({channels}, K={len(self.lins)}, normalization={self.normalization})"
