from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import zeros

from tgx._ops.series.laplacian_entries import check_normalization, scaled_entries
from tgx._ops.series.reference import chebyshev_terms, product
from tgx._ops.series.rounding import compute_dtype
from tgx._ops.sparse.features import matmul, to_dense
from tgx.filters.basis import MAX_DEGREE
from tgx.graph import Laplacian
from tgx.graph.terms import TERMS_OF
from tgx.nn._parts.linear import plain_weights, prepare_linear
from tgx.nn._parts.polynomial import (
    Bound,
    Graph,
    PolynomialLayer,
    apply_convolution,
    build_laplacian,
    check_sum,
    check_terms,
    is_prepared,
    node_features,
    product_with,
)


class ChebConv(PolynomialLayer):
    """The Chebyshev convolution (Defferrard, Bresson and Vandergheynst, 2016).

    y = Σ_{k<K} T_k(2L / λ_max - I) x W_k + b. The signature and ``state_dict`` are PyG's.

    A bipartite graph has no Laplacian, so ``to_hetero`` takes relations within one node type only. A
    ``DataLoader`` does not join prepared Laplacians: pass the batch's edge_index.

    T_k magnifies rounding k² times at the ends of the spectrum. So a float32 layer with heavy terms of high
    degree, such as a new one with K above 27, computes in float64, which is slower. If its ``lins`` are
    hooked, pruned or wrapped, it calls each of them as PyG does, and keeps every term for the backward pass.

    Paper: [Convolutional Neural Networks on Graphs with Fast Localized Spectral
    Filtering](https://arxiv.org/abs/1606.09375).

    Args:
        in_channels: The input's width, or -1 to take it from the first input.
        out_channels: The output's width.
        K: The number of terms, so the degree is K - 1.
        normalization: ``"sym"``, ``"rw"`` or None. A prepared ``Laplacian`` brings its own,
            which must be the same unless the layer has the default.
        bias: Learn b.
        **kwargs: Passed to ``MessagePassing``.

    Shapes:
        x ``[..., nodes, in_channels]``, edge_index ``[2, edges]``, edge_weight ``[edges]``,
        batch ``[nodes]``, lambda_max one value or ``[graphs]`` → ``[..., nodes, out_channels]``.

    >>> x, path = torch.ones(3, 16), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    >>> ChebConv(16, 32, K=3)(x, path).shape
    torch.Size([3, 32])
    """

    __constants__ = ("source_degrees",)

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
        if not isinstance(K, Integral) or not 1 <= int(K) <= MAX_DEGREE + 1:
            raise ValueError(f"K counts the terms and must be an integer from 1 to {MAX_DEGREE + 1}, got {K}")
        check_normalization(normalization)
        self.in_channels: int = in_channels
        self.out_channels: int = out_channels
        self.normalization: str | None = normalization
        self.lins: Any = torch.nn.ModuleList(
            Linear(in_channels, out_channels, bias=False, weight_initializer="glorot") for _ in range(K)
        )
        self.register_parameter("bias", torch.nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for lin in self.lins:
            lin.reset_parameters()
        zeros(self.bias)

    def forward(
        self,
        x: Tensor,
        edge_index: Graph,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        lambda_max: Bound = None,
    ) -> Tensor:
        if torch.jit.is_scripting():
            return self._scripted(x, edge_index, edge_weight, batch, lambda_max)  # type: ignore[arg-type]
        else:  # which TorchScript does not compile
            return self._convolve(x, edge_index, edge_weight, batch, lambda_max)

    def _convolve(
        self,
        x: Tensor,
        edge_index: Graph,
        edge_weight: Tensor | None,
        batch: Tensor | None,
        lambda_max: Bound,
    ) -> Tensor:
        x, lins = node_features(x), list(self.lins)
        if is_prepared(edge_index, self, x, edge_weight=edge_weight, lambda_max=lambda_max):
            laplacian = edge_index
            if laplacian._lacks_batch and batch is not None and (batch != batch[:1]).any():
                raise ValueError(
                    "the Laplacian has one bound for all these graphs: give batch to Laplacian(...)"
                )
            if self.normalization not in ("sym", laplacian.normalization):
                raise ValueError(
                    f"the layer asks for normalization={self.normalization!r}, "
                    f"but the Laplacian was built with {laplacian.normalization!r}"
                )
        else:
            options = edge_weight, self.normalization, lambda_max, batch
            laplacian = build_laplacian(self, x, len(lins), edge_index, *options)
        weights = plain_weights(lins, x)
        if weights is not None and x.layout == torch.strided:
            return apply_convolution(self, x, weights, self.bias, laplacian)
        if weights is None:
            y = self._call_each_linear(to_dense(x), laplacian)
        else:
            y = self._sparse_series(x, torch.stack(weights).mT, laplacian)
        return (y if self.bias is None else y + self.bias).to(x.dtype)

    def _scripted(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: Tensor | None,
        batch: Tensor | None,
        lambda_max: Tensor | None,
    ) -> Tensor:
        dtype, edges = torch.float64 if x.dtype == torch.float64 else torch.float32, edge_index.long()
        term = x.movedim(self.node_dim, 0).to(dtype)
        value, diagonal = scaled_entries(
            edges,
            edge_weight,
            term.size(0),
            self.normalization,
            lambda_max,
            batch,
            False,
            None,
            None,
            self.source_degrees,
            dtype,
        )
        source, target = (edges[0], edges[1]) if self.flow == "source_to_target" else (edges[1], edges[0])
        diagonal, before = diagonal.view([-1] + [1] * (x.dim() - 1)), term
        parts: list[Tensor] = []
        for k, lin in enumerate(self.lins):
            if k > 0:
                shifted = product(source, target, value, term) + diagonal * term
                before, term = term, 2 * shifted - before if k > 1 else shifted
            parts.append(lin(term.to(x.dtype)))
        y = torch.stack(parts).sum(0).movedim(0, self.node_dim)
        return y if self.bias is None else y + self.bias

    def __prepare_scriptable__(self) -> "ChebConv":
        self._refuse_script(PolynomialLayer)
        return self

    def from_terms(self, terms: Tensor, normalization: str | None = "sym") -> Tensor:
        """The output at some nodes, from their rows ``[nodes, terms, channels]`` of ``ChebyshevTerms``.

        The terms' normalisation must be the layer's, unless the layer has the default. Give it as
        ``normalization`` if they have been through NumPy or a file, which forget it.
        """
        made_with = next((name for name, kind in TERMS_OF.items() if type(terms) is kind), "sym")
        if self.normalization not in ("sym", normalization if made_with == "sym" else made_with):
            raise ValueError(
                f"the layer asks for normalization={self.normalization!r}, but the terms have {made_with!r}: "
                f"make them with ChebyshevTerms(..., normalization={self.normalization!r}). If you did, and "
                "read them from a file, pass that normalization to from_terms"
            )
        terms = check_terms(self, terms, len(self.lins))
        for lin in self.lins:
            prepare_linear(lin, terms)
        y = torch.stack([lin(terms[:, k]) for k, lin in enumerate(self.lins)]).sum(0)
        return (y if self.bias is None else y + self.bias).to(terms.dtype)

    def _call_each_linear(self, x: Tensor, laplacian: Laplacian) -> Tensor:
        """PyG's order of work, for linear maps that must be called and not just read."""
        ones = torch.ones(len(self.lins), 1, device=x.device)
        dtype = compute_dtype(x, ones)
        terms = chebyshev_terms(product_with(self, laplacian, dtype), x.to(dtype), len(self.lins))
        check_sum(self, x, ones, terms[-1], laplacian)
        return torch.stack([lin(term.to(x.dtype)) for lin, term in zip(self.lins, terms, strict=True)]).sum(0)

    def _sparse_series(self, x: Tensor, weights: Tensor, laplacian: Laplacian) -> Tensor:
        """Clenshaw's sum over the projections x W_k, so that x is never made dense."""
        dtype = compute_dtype(x, weights)
        with torch.autocast(x.device.type, enabled=False):
            projected = matmul(x.to(dtype), weights.to(dtype).transpose(0, 1).flatten(1))
        terms, product = projected.split(self.out_channels, dim=1), product_with(self, laplacian, dtype)
        cur, prev = terms[-1], torch.zeros_like(terms[-1])
        for k in reversed(range(len(terms) - 1)):
            cur, prev = torch.add(terms[k] - prev, product(cur), alpha=2 if k else 1), cur
        check_sum(self, x, weights, cur, laplacian)
        return cur.clone()  # with one term it is a view that autograd would not let the caller change

    def __repr__(self) -> str:
        channels = f"{self.in_channels}, {self.out_channels}"
        return f"{type(self).__name__}({channels}, K={len(self.lins)}, normalization={self.normalization})"
