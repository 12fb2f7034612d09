from collections.abc import Sequence
from typing import Any, Self
from warnings import warn

import torch
from torch import Tensor

from tgx.filters.basis import Basis
from tgx.nn.channel_filter import ChannelFilter
from tgx.nn.constraints import CONSTRAINTS
from tgx.nn.lazy import LAZY


class PolyFilter(ChannelFilter):
    """A learned polynomial of the normalised Laplacian: y = Σ_k θ_k p_k(L) x, in K sparse products.

    A bipartite graph has no Laplacian, so ``to_hetero`` takes relations within one node type only. A
    ``DataLoader`` does not join prepared Laplacians: pass the batch's edge_index.

    Args:
        basis: The polynomials p_k, such as ``Bernstein(10)``.
        channels: Learn one filter for each of this many channels, or with -1 of the first input's. By default
            all share one.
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
        super().__init__(channels, cached, **kwargs)
        if not isinstance(basis, Basis):
            raise TypeError(f"basis must come from tgx.filters, such as Bernstein(10), got {basis!r}")
        if constraint not in CONSTRAINTS:
            raise ValueError(f"constraint must be one of {list(CONSTRAINTS)}, got {constraint!r}")
        self.basis = basis
        self.constraint = constraint
        self._start = self._starting_theta(basis.all_pass() if init is None else init)
        self._create_parameters(channels)
        # Not a buffer, which `.half()` would round, and weight averaging and DDP would overwrite.
        self._to_chebyshev = basis.to_chebyshev()

    def _shapes(self, width: int | None) -> dict[str, tuple[int, ...]]:
        return {"theta": (self.basis.K + 1,) if width is None else (self.basis.K + 1, width)}

    def _starting_theta(self, init: Tensor | Sequence[float]) -> Tensor:
        if callable(init):
            raise TypeError("init takes coefficients, not a response h: pass basis.fit(h)")
        start = torch.as_tensor(init, dtype=torch.float64, device="cpu").detach()
        shape = self._shapes(None if self.channels == LAZY else self.channels)["theta"]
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
        return invert(clipped)

    def _start_parameters(self) -> None:
        self.theta.copy_(self._start if self._start.dim() == self.theta.dim() else self._start[:, None])

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        super()._apply(*args, **kwargs)
        if not self.theta.is_meta:
            self._to_chebyshev = self._to_chebyshev.to(self.theta.device)
        return self

    def response(self, lam: Tensor | Sequence[float] | float) -> Tensor:
        """The filter at eigenvalues in [0, 2]: ``lam.shape``, or ``[*lam.shape, channels]``."""
        return self.basis.response(self._coefficients().to(self.theta.dtype), lam)

    def _coefficients(self) -> Tensor:
        """In this basis and float64, with the shape of ``theta``."""
        return CONSTRAINTS[self.constraint].apply(self.theta.double())

    def _chebyshev(self) -> Tensor:
        return self._to_chebyshev.to(self.theta.device) @ self._coefficients().view(self.basis.K + 1, -1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.basis}, channels={self.channels}, constraint={self.constraint})"
