from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.parameter import Parameter, is_lazy

from tgx._ops.devices import float64_device, to_device, to_float64
from tgx.filters.basis import Basis
from tgx.filters.values import on_cpu
from tgx.graph.cache import LaplacianCache
from tgx.nn._parts.constraints import CONSTRAINTS
from tgx.nn._parts.layer import LAZY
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

MAX_ROUNDING = 1e-5  # of the response


class PolyFilter(PolynomialLayer):
    """A learned polynomial of the normalised Laplacian: y = Σ_k θ_k p_k(L) x, in K sparse products.

    A bipartite graph has no Laplacian, so ``to_hetero`` takes relations within one node type only. A
    ``DataLoader`` does not join prepared Laplacians: pass the batch's edge_index.

    Each basis of ``tgx.filters`` links to its paper.

    Args:
        basis: The polynomials p_k, such as ``Bernstein(10)``.
        channels: Learn one filter for each of this many channels, or with -1 of the first input's. By default
            all share one.
        init: The coefficients to start from, ``[K + 1]`` or ``[K + 1, channels]``. All-pass by default.
            If they cancel too far for float32, ``theta`` is kept in float64, whatever the layer's dtype.
        constraint: What the parameter ``theta`` passes through to become the coefficients. ``"relu"`` and
            ``"softplus"`` keep them non-negative, and only the second lets one return from zero. ``"unit"``
            reflects them into [0, 1]. In the Bernstein basis the response keeps the same bounds. An ``init``
            outside the bounds is refused.
        cached: Reuse the Laplacian while the graph's contents stay the same. Weights that need a gradient
            bypass the cache.
        **kwargs: Passed to ``MessagePassing``.

    Shapes:
        x ``[..., nodes, channels]``, edge_index ``[2, edges]``, edge_weight ``[edges]`` → the shape of x.

    >>> from tgx.filters import Bernstein
    >>> low_pass = PolyFilter(Bernstein(1), init=[1.0, 0.0])
    >>> low_pass(torch.tensor([[1.0], [0.0]]), torch.tensor([[0, 1], [1, 0]])).tolist()
    [[0.5], [0.5]]
    """

    theta: Parameter
    _width_at, _stored_settings = ("theta", 1), ("source_degrees",)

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
        self.channels, self.cached, self._cache = check_channels(channels), cached, LaplacianCache()
        self.source_degrees = False
        if not isinstance(basis, Basis):
            raise TypeError(f"basis must come from tgx.filters, such as Bernstein(10), got {basis!r}")
        if constraint not in CONSTRAINTS:
            raise ValueError(f"constraint must be one of {list(CONSTRAINTS)}, got {constraint!r}")
        self.basis = basis
        self.constraint = constraint
        self._start = self._starting_theta(basis.all_pass() if init is None else init)
        # Not a buffer, which `.half()` would round, and weight averaging and DDP would overwrite.
        self._to_chebyshev = basis.to_chebyshev()
        self._create_parameters(channels)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._cache = LaplacianCache()

    def forward(self, x: Tensor, edge_index: Graph, edge_weight: Tensor | None = None) -> Tensor:
        x = fit_channels(self, node_features(x))
        laplacian = filter_laplacian(self, x, self.basis.K + 1, edge_index, edge_weight)
        return apply_series(self, x, self._chebyshev().to(x.device), laplacian)

    def from_terms(self, terms: Tensor) -> Tensor:
        """The output at some nodes, from their rows ``[nodes, terms, channels]`` of ``ChebyshevTerms``."""
        return filter_terms(self, terms, self.basis.K + 1)

    def _record_width(self, width: int) -> None:
        self.channels = width

    def _shapes(self, width: int | None) -> dict[str, tuple[int, ...]]:
        return {"theta": (self.basis.K + 1,) if width is None else (self.basis.K + 1, width)}

    def _starting_theta(self, init: Tensor | Sequence[float]) -> Tensor:
        if callable(init):
            raise TypeError("init takes coefficients, not a response h: pass basis.fit(h)")
        start = on_cpu(init).detach()
        shape = self._shapes(None if self.channels == LAZY else self.channels)["theta"]
        if start.shape not in (shape, shape[:1]):
            raise ValueError(f"init must have shape {list(shape)} for {self.basis}, got {list(start.shape)}")
        if not start.isfinite().all():
            raise ValueError(f"init must be finite, got {start[~start.isfinite()][0].item()}")
        low, high, _, invert = CONSTRAINTS[self.constraint]
        clipped = start.clamp(low, high)
        if len(outside := start[(clipped - start).abs() > 1e-6]):
            raise ValueError(
                f"init holds {outside[0]:g}, which constraint={self.constraint!r} would clip to "
                f"[{low}, {high}]: pass constraint=None, or design within it by fit(h, nonnegative=True)"
            )
        return invert(clipped)

    def _start_parameters(self) -> None:
        self._make_room_for(self._start)
        self.theta.copy_(self._start if self._start.dim() == self.theta.dim() else self._start[:, None])

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        saved = state_dict.get(prefix + "theta")
        if isinstance(saved, Tensor):
            self._make_room_for(saved)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _apply(self, convert: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Self:
        theta = self.theta
        is_delicate = self._needs_float64(theta)

        def convert_but_keep_digits(tensor: Tensor) -> Tensor:
            converted = convert(tensor)
            rounded = is_delicate and converted.dtype != tensor.dtype
            return (
                tensor.to(converted.device)
                if rounded and (tensor is theta or tensor is theta.grad)
                else converted
            )

        super()._apply(convert_but_keep_digits, *args, **kwargs)
        if not self.theta.is_meta:
            self._to_chebyshev = self._to_chebyshev.to(float64_device(self.theta.device))
        return self

    def _make_room_for(self, values: Tensor) -> None:
        if self.theta.dtype != torch.float64 and self._needs_float64(values):
            self.theta.data, self.theta.grad = self.theta.data.double(), None

    def _needs_float64(self, theta: Tensor) -> bool:
        """Whether the coefficients cancel so far that rounding them to float32 would change the filter."""
        if (
            theta.dtype != torch.float64
            or theta.is_meta
            or is_lazy(theta)
            or theta.shape[:1] != (self.basis.K + 1,)
        ):
            return False
        exact = theta.detach().to(self._to_chebyshev.device)
        change, size = ((self._to_chebyshev @ each).abs().sum(0) for each in (exact - exact.float(), exact))
        return not (change <= MAX_ROUNDING * size).all()

    def response(self, lam: Tensor | Sequence[float] | float) -> Tensor:
        """The filter at eigenvalues in [0, 2]: ``lam.shape``, or ``[*lam.shape, channels]``."""
        return self.basis.response(self._coefficients().to(self.theta), lam)

    def _coefficients(self) -> Tensor:
        """In this basis and float64, with the shape of ``theta``."""
        return CONSTRAINTS[self.constraint].apply(to_float64(self.theta))

    def _chebyshev(self) -> Tensor:
        coefficients = self._coefficients().view(self.basis.K + 1, -1)
        return to_device(self._to_chebyshev.to(coefficients.device) @ coefficients, self.theta.device)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.basis}, channels={self.channels}, constraint={self.constraint})"
