from collections.abc import Sequence
from typing import Any, Self
from warnings import warn

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from tgx.filters.basis import Basis
from tgx.graph import Laplacian
from tgx.graph.cache import LaplacianCache
from tgx.nn.constraints import CONSTRAINTS
from tgx.nn.spectral import SpectralLayer


class PolyFilter(SpectralLayer):
    """A learned polynomial of the normalised Laplacian: y = Σ_k θ_k p_k(L) x, in K sparse products.

    Args:
        basis: The polynomials p_k, such as ``Bernstein(10)``.
        channels: Learn one filter for each of this many channels. By default all share one.
        init: The coefficients to start from, ``[K + 1]`` or ``[K + 1, channels]``. All-pass by default.
        constraint: What the parameter ``theta`` passes through to become the coefficients. ``"relu"`` and
            ``"softplus"`` keep them non-negative, and only the second lets one return from zero. ``"unit"``
            reflects them into [0, 1]. In the Bernstein basis the response keeps the same bounds.
        cached: Reuse the Laplacian while the graph's contents stay the same.
        **kwargs: Passed to ``MessagePassing``.

    Shapes:
        x ``[..., nodes, channels]``, edge_index ``[2, edges]``, edge_weight ``[edges]`` → the shape of x.

    >>> from tgx.filters import Bernstein
    >>> low_pass = PolyFilter(Bernstein(1), init=[1.0, 0.0])
    >>> low_pass(torch.tensor([[1.0], [0.0]]), torch.tensor([[0, 1], [1, 0]])).tolist()
    [[0.5], [0.5]]
    """

    def __init__(
        self,
        basis: Basis,
        channels: int | None = None,
        init: Tensor | Sequence[float] | None = None,
        constraint: str | None = None,
        cached: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(basis, Basis):
            raise TypeError(f"basis must come from tgx.filters, such as Bernstein(10), got {basis!r}")
        if constraint not in CONSTRAINTS:
            raise ValueError(f"constraint must be one of {list(CONSTRAINTS)}, got {constraint!r}")
        if channels is not None and channels < 1:
            raise ValueError(f"channels must be positive, or None for one shared filter, got {channels}")
        self.basis = basis
        self.channels = channels
        self.constraint = constraint
        self.cached = cached
        self._start = self._starting_theta(basis.all_pass() if init is None else init)
        self.theta = torch.nn.Parameter(torch.empty(self._start.shape))
        # Not a buffer, which `.half()` would round, and weight averaging and DDP would overwrite.
        self._to_chebyshev = basis.to_chebyshev()
        PolyFilter.reset_parameters(self)

    def _starting_theta(self, init: Tensor | Sequence[float]) -> Tensor:
        start = torch.as_tensor(init, dtype=torch.float64, device="cpu").detach()
        shape = (self.basis.K + 1,) if self.channels is None else (self.basis.K + 1, self.channels)
        if start.shape not in (shape, shape[:1]):
            raise ValueError(f"init must have shape {list(shape)} for {self.basis}, got {list(start.shape)}")
        if not start.isfinite().all():
            raise ValueError(f"init must be finite, got {start[~start.isfinite()][0].item()}")
        low, high, _, invert = CONSTRAINTS[self.constraint]
        clipped = start.clamp(low, high)
        if len(outside := start[(clipped - start).abs() > 1e-6]):
            message = (
                f"init holds {outside[0]:g}, which constraint={self.constraint!r} clips to [{low}, {high}]"
            )
            warn(message, stacklevel=3)
        return invert(clipped if start.shape == shape else clipped[:, None].expand(shape))

    @torch.no_grad()
    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.theta.copy_(self._start)
        self._cache = LaplacianCache()

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        super()._apply(*args, **kwargs)
        if not self.theta.is_meta:
            self._to_chebyshev = self._to_chebyshev.to(self.theta.device)
        return self

    def response(self, lam: Tensor | Sequence[float] | float) -> Tensor:
        """The filter at eigenvalues in [0, 2]: ``lam.shape``, or ``[*lam.shape, channels]``."""
        return self.basis.response(CONSTRAINTS[self.constraint].apply(self.theta), lam)

    def forward(
        self, x: Tensor, edge_index: Tensor | SparseTensor | Laplacian, edge_weight: Tensor | None = None
    ) -> Tensor:
        x = self._features(x)
        if self.channels is not None and x.size(-1) != self.channels:
            raise ValueError(
                f"x has {x.size(-1)} channels, but the layer has a filter for each of {self.channels}"
            )
        if isinstance(edge_index, Laplacian):
            laplacian = edge_index
            self._check_prepared(laplacian, x, edge_weight=edge_weight)
        else:
            build = self._cache.get if self.cached else Laplacian
            laplacian = build(edge_index, edge_weight, x.size(self.node_dim))
        coefficients = CONSTRAINTS[self.constraint].apply(self.theta.double()).view(self.basis.K + 1, -1)
        return self._series(x, self._to_chebyshev.to(x.device) @ coefficients, laplacian)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.basis}, channels={self.channels}, constraint={self.constraint})"
