"""The weight of each edge under each kernel of a patch: Gaussians of its coordinates, or given outright."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tgx._ops.patches.reference import inverse_width


class Kernels(NamedTuple):
    """w[e, k] = exp(-½ Σ_d ((u[e, d] - mu[k, d]) / sigma[k, d])²); or, with no ``mu``, u[e, k] itself.

    Where ``period[d]`` is not 0, the difference is first wrapped to within half a period of 0.
    """

    u: Tensor
    mu: Tensor | None = None
    sigma: Tensor | None = None
    period: Sequence[float] = ()

    @property
    def scale(self) -> Tensor | None:
        return None if self.sigma is None else inverse_width(self.sigma)

    @property
    def size(self) -> int:
        """The number of kernels."""
        return self.u.size(1) if self.mu is None else self.mu.size(0)


class Gradients(NamedTuple):
    """Those of ``Kernels``. ``u`` is None if it is not wanted."""

    u: Tensor | None
    mu: Tensor | None
    sigma: Tensor | None

    @classmethod
    def zeros(cls, kernels: Kernels, wants_u: bool) -> "Gradients":
        wanted = kernels.u if wants_u else None, kernels.mu, kernels.sigma
        return cls(*(None if like is None else like.new_zeros(like.shape) for like in wanted))


class EdgeWeights:
    """The weights of some edges as ``value``, ``[kernels, edges]``, so that passes run along the edges."""

    def __init__(self, kernels: Kernels, edges: Tensor) -> None:
        self._sigma, self._scale, self._edges = kernels.sigma, kernels.scale, edges
        u = kernels.u.T.gather(1, edges.long().expand(kernels.u.size(1), -1))
        if kernels.mu is None or self._scale is None:
            self.value = u
        else:
            self._offsets = []
            for d, period in enumerate(kernels.period):
                offset = u[d] - kernels.mu[:, d, None]
                if period:
                    offset.sub_(offset.div(period).round_(), alpha=period)
                self._offsets.append(offset.mul_(self._scale[:, d, None]))
            first, *others = self._offsets
            square = first.square()
            for offset in others:
                square.addcmul_(offset, offset)
            # Weights too small to matter become 0, because their products would be slow subnormal numbers.
            floor = math.log(torch.finfo(u.dtype).tiny) * 2 / 3
            self.value = torch.threshold_(square.mul_(-0.5).clamp_(min=floor - 1).exp_(), math.exp(floor), 0)

    def backward(self, grad: Tensor, into: Gradients) -> None:
        """Add to ``into`` what follows from ``grad``, the gradient of ``value``, which is overwritten."""
        sigma, scale = self._sigma, self._scale
        if sigma is None or scale is None:
            if into.u is not None:
                into.u.index_add_(0, self._edges, grad.T)
            return
        assert into.mu is not None
        assert into.sigma is not None
        grad.mul_(self.value)
        pull = torch.empty_like(grad)
        for d, offset in enumerate(self._offsets):
            torch.mul(grad, offset, out=pull)
            into.mu[:, d].addcmul_(pull.sum(1), scale[:, d])
            if into.u is not None:
                into.u[:, d].index_add_(0, self._edges, -scale[:, d] @ pull)
            into.sigma[:, d].addcmul_(pull.mul_(offset).sum(1), sigma[:, d] * scale[:, d] ** 2)
