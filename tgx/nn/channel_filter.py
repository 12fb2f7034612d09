"""What the filters that mix no channels share."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from tgx._migrations.layers import filter_metadata, pickled_filter
from tgx.graph import Laplacian
from tgx.graph.cache import LaplacianCache
from tgx.nn.lazy import LAZY, LazyLayer
from tgx.nn.spectral import SpectralLayer


class ChannelFilter(SpectralLayer, LazyLayer):
    theta: torch.nn.Parameter
    _width_at = "theta", 1
    _version = 2

    def __init__(self, channels: int | None, cached: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if channels is not None and channels != LAZY and channels < 1:
            raise ValueError(f"channels must be positive, -1, or None for one shared filter, got {channels}")
        self.channels = channels
        self.cached = cached
        self.source_degrees = False
        self._cache = LaplacianCache()

    def _record_width(self, width: int) -> None:
        self.channels = width

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._cache = LaplacianCache()

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        pickled_filter(attributes)
        super().__setstate__(attributes)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(destination, "_metadata"):  # weights mean little without the operator that they were for
            destination._metadata[prefix[:-1]]["source_degrees"] = self.source_degrees

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        filter_metadata(metadata := dict(args[0]))
        if prefix + "theta" in state_dict:
            self.source_degrees = metadata.get("source_degrees", self.source_degrees)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _chebyshev(self) -> Tensor:
        """The float64 coefficients of T_k(λ - 1), ``[K + 1, 1]`` or ``[K + 1, channels]``."""
        raise NotImplementedError

    def forward(
        self, x: Tensor, edge_index: Tensor | SparseTensor | Laplacian, edge_weight: Tensor | None = None
    ) -> Tensor:
        x = self._features(x)
        self._check_channels(x)
        if self._is_prepared(edge_index):
            laplacian = edge_index
            self._check_prepared(laplacian, x, edge_weight=edge_weight)
        else:
            build = self._cache.get if self.cached else Laplacian
            laplacian = build(edge_index, edge_weight, x.size(self.node_dim))
        return self._series(x, self._chebyshev().to(x.device), laplacian)

    def from_terms(self, terms: Tensor) -> Tensor:
        """The output at some nodes, from their rows ``[nodes, terms, channels]`` of ``ChebyshevTerms``."""
        terms = self._check_terms(terms, self._shapes(None)["theta"][0])
        self._check_channels(terms)
        coef = self._chebyshev().to(torch.promote_types(terms.dtype, torch.float32))
        return (terms[:, : len(coef)] * coef).sum(1).to(terms.dtype)

    def _check_channels(self, x: Tensor) -> None:
        if self.channels == LAZY:
            self._materialize(x.size(-1))
        if self.channels is not None and x.size(-1) != self.channels:
            raise ValueError(
                f"x has {x.size(-1)} channels, but the layer has a filter for each of {self.channels}"
            )
