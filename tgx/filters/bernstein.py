import math

import torch
from torch import Tensor

from tgx.filters.basis import Basis
from tgx.filters.values import Response, values_of


class Bernstein(Basis):
    """BernNet's basis of degree K (He, Wei, Huang and Xu, 2021): C(K, k) (1 - λ/2)^(K-k) (λ/2)^k.

    The polynomials are non-negative on [0, 2] and sum to 1, so a response lies between its smallest and its
    largest coefficient.

    Paper: [BernNet: Learning Arbitrary Graph Spectral Filters via Bernstein
    Approximation](https://arxiv.org/abs/2106.10994).

    >>> Bernstein(2).response([1.0, 0.5, 0.0], [0.0, 1.0, 2.0]).tolist()
    [1.0, 0.5, 0.0]
    """

    def evaluate(self, lam: Tensor) -> Tensor:
        k = torch.arange(self.K + 1, device=lam.device)
        binomials = lam.new_tensor([float(math.comb(self.K, j)) for j in range(self.K + 1)])
        half = lam.unsqueeze(-1) / 2
        return binomials * (1 - half) ** (self.K - k) * half**k

    def all_pass(self) -> Tensor:
        return torch.ones(self.K + 1, dtype=torch.float64, device="cpu")

    def sample(self, h: Response) -> Tensor:
        """The paper's design θ_k = h(2k / K), in float64; h(1) at degree 0.

        Unlike ``fit`` it never leaves the range of h, but its error falls only as 1 / K for a smooth h.

        >>> Bernstein(2).sample(lambda lam: lam**2).tolist()
        [0.0, 1.0, 4.0]
        """
        k = torch.arange(self.K + 1, dtype=torch.float64, device="cpu")
        return values_of(h, 2 * k / self.K if self.K else k + 1).clone()

    def table(self, name: str) -> Tensor:
        """The float64 coefficients of a filter in the paper's table.

        ``"linear_low"`` is 1 - k / K and ``"linear_high"`` is k / K. ``"impulse_low"``, ``"impulse_high"``
        and ``"impulse_band"`` are a single 1 at k = 0, K and K / 2; the last needs an even K.

        >>> Bernstein(2).table("impulse_band").tolist()
        [0.0, 1.0, 0.0]
        """
        slopes = {"linear_low": lambda lam: 1 - lam / 2, "linear_high": lambda lam: lam / 2}
        peaks = {"impulse_low": 0, "impulse_high": self.K, "impulse_band": self.K / 2}
        if name in slopes:
            return self.sample(slopes[name])
        if name not in peaks:
            raise ValueError(f"name must be one of {[*slopes, *peaks]}, got {name!r}")
        if peaks[name] % 1:
            raise ValueError(f"{name!r} peaks at k = K / 2, so K must be even, got {self.K}")
        return (torch.arange(self.K + 1, device="cpu") == peaks[name]).double()

    def _check_conditioning(self, to_chebyshev: Tensor) -> None:
        """A response is an average of the coefficients, sound at any degree. Only a fit can go wrong."""
