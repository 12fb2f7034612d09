from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from tgx._ops.devices import to_device, to_float64
from tgx._ops.dispatch import needs_plain_torch
from tgx.filters import Chebyshev
from tgx.graph.cache import LaplacianCache
from tgx.nn._parts.polynomial import (
    Graph,
    PolynomialLayer,
    apply_series,
    check_channels,
    filter_laplacian,
    filter_terms,
    fit_channels,
    node_features,
)

SMALLEST_SCALE = 0.01
MAX_COEFFICIENT = 1e30  # float32 ends at 3e38


class FavardFilter(PolynomialLayer):
    """A filter that learns its basis too (Guo and Wei, 2023): y = Σ_k θ_k p_k(I - L) x, with

        p_0 = 1 / b_0,    b_k p_k(a) = (a - g_(k-1)) p_(k-1)(a) - b_(k-1) p_(k-2)(a).

    By Favard's theorem any such polynomials are orthonormal under some weight. g is the parameter ``shift``,
    and b is ``scale``, taken as at least 0.01. The filter starts all-pass, with g = 0 and b = 1. The
    recurrence runs on K + 1 coefficients, not on the graph, which takes K products as for any basis.

    A bipartite graph has no Laplacian, so ``to_hetero`` takes relations within one node type only. A
    ``DataLoader`` does not join prepared Laplacians: pass the batch's edge_index.

    Paper: [Graph Neural Networks with Learnable and Optimal Polynomial
    Bases](https://arxiv.org/abs/2302.12432).

    Args:
        K: The degree.
        channels, cached, **kwargs: As for ``PolyFilter``.

    Shapes:
        x ``[..., nodes, channels]``, edge_index ``[2, edges]``, edge_weight ``[edges]`` → the shape of x.

    >>> x, path = torch.ones(3, 16), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    >>> FavardFilter(4, channels=16)(x, path).shape
    torch.Size([3, 16])
    """

    shift: Parameter
    scale: Parameter
    theta: Parameter
    _width_at, _stored_settings = ("theta", 1), ("source_degrees",)

    def __init__(self, K: int, channels: int | None = None, cached: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.channels, self.cached, self._cache = check_channels(channels), cached, LaplacianCache()
        self.source_degrees = False
        self.K = Chebyshev(K).K
        self._create_parameters(channels)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._cache = LaplacianCache()

    def forward(self, x: Tensor, edge_index: Graph, edge_weight: Tensor | None = None) -> Tensor:
        x = fit_channels(self, node_features(x))
        laplacian = filter_laplacian(self, x, self.K + 1, edge_index, edge_weight)
        return apply_series(self, x, self._chebyshev().to(x.device), laplacian)

    def from_terms(self, terms: Tensor) -> Tensor:
        """The output at some nodes, from their rows ``[nodes, terms, channels]`` of ``ChebyshevTerms``."""
        return filter_terms(self, terms, self.K + 1)

    def _record_width(self, width: int) -> None:
        self.channels = width

    def _shapes(self, width: int | None) -> dict[str, tuple[int, ...]]:
        each = () if width is None else (width,)
        return {"theta": (self.K + 1, *each), "shift": (self.K, *each), "scale": (self.K + 1, *each)}

    def _start_parameters(self) -> None:
        self.theta.zero_()[0] = 1
        self.shift.zero_()
        self.scale.fill_(1)

    def response(self, lam: Tensor | Sequence[float] | float) -> Tensor:
        """The filter at eigenvalues in [0, 2]: ``lam.shape``, or ``[*lam.shape, channels]``."""
        return Chebyshev(self.K).response(self._chebyshev().view(self.theta.shape).to(self.theta.dtype), lam)

    def _chebyshev(self) -> Tensor:
        theta, g = to_float64(self.theta), to_float64(self.shift)
        b = to_float64(self.scale).clamp(min=SMALLEST_SCALE)
        # a = -t, and t T_k = (T_(k+1) + T_|k-1|) / 2
        degree = torch.arange(self.K + 1, device=theta.device)
        is_first = (degree == 0).to(theta.dtype)
        times_a = ((degree.unsqueeze(1) - degree).abs() == 1).to(theta.dtype) * (-0.5 - 0.5 * is_first)
        term = is_first.unsqueeze(1) / b[0]
        before, total = torch.zeros_like(term), theta[0] * term
        for k in range(1, self.K + 1):
            term, before = (times_a @ term - g[k - 1] * term - b[k - 1] * before) / b[k], term
            total = total + theta[k] * term
        is_sound = total.abs().max() < MAX_COEFFICIENT
        if not total.is_cpu or torch.compiler.is_compiling() or needs_plain_torch():
            total = total + torch.where(is_sound, 0.0, torch.nan)  # raising would make a GPU wait
        elif not is_sound:
            raise FloatingPointError(
                f"the basis of degree {self.K} has blown up: its series reaches {total.abs().max():.0e}, "
                f"with scales down to {b.min():.3g}. Lower K or the learning rate"
            )
        return to_device(total, self.theta.device)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.K}, channels={self.channels})"
