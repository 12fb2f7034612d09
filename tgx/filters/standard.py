"""Standard responses. Each function returns h, which maps a tensor of λ to a tensor of the same shape."""

import math

import torch
from torch import Tensor

from tgx.filters.values import Response, number, positive


def band_pass(center: float = 1.0, sharpness: float = 10.0) -> Response:
    """exp(-sharpness · (λ - center)²).

    >>> band_pass(center=0.5)(torch.tensor(0.5)).item()
    1.0
    """
    center = number("center", center, "in [0, 2]", lambda value: 0 <= value <= 2)
    sharpness = positive("sharpness", sharpness)
    return lambda lam: torch.exp(-sharpness * (lam - center) ** 2)


def band_reject(center: float = 1.0, sharpness: float = 10.0) -> Response:
    """1 - exp(-sharpness · (λ - center)²)."""
    band = band_pass(center, sharpness)
    return lambda lam: 1 - band(lam)


def low_pass(sharpness: float = 10.0) -> Response:
    """exp(-sharpness · λ²)."""
    return band_pass(0.0, sharpness)


def high_pass(sharpness: float = 10.0) -> Response:
    """1 - exp(-sharpness · λ²)."""
    return band_reject(0.0, sharpness)


def comb(period: float = 1.0) -> Response:
    """|sin(πλ / period)|, which is 0 at each multiple of the period."""
    period = positive("period", period)
    return lambda lam: torch.sin(torch.pi / period * lam).abs()


def heat(t: float) -> Response:
    """The heat kernel exp(-tλ): diffusion for a time t."""
    t = number("t", t, "finite and 0 or more", lambda value: 0 <= value < math.inf)
    return lambda lam: torch.exp(-t * lam)


def pagerank(alpha: float) -> Response:
    """Personalised PageRank, α / (α + (1 - α)λ), for walks that restart with probability α."""
    return from_energy(lambda lam: lam, alpha)


def from_energy(gamma: Response, alpha: float) -> Response:
    """The filter α / (α + (1 - α)γ(λ)), whose output z minimises (1 - α) zᵀγ(L)z + α‖z - x‖².

    Args:
        gamma: The energy of each frequency. Where it is 0 or more the response lies in [0, 1]. The response
            raises a ``ValueError`` where it is so far below 0 that there is no minimum.
        alpha: In (0, 1], the weight on staying near the input.

    >>> from_energy(lambda lam: lam**2, alpha=0.5)(torch.tensor([0.0, 1.0])).tolist()
    [1.0, 0.5]
    """
    if not callable(gamma):
        raise ValueError(f"gamma must be a function of λ, got {gamma!r}")
    alpha = number("alpha", alpha, "in (0, 1]", lambda value: 0 < value <= 1)

    def response(lam: Tensor) -> Tensor:
        energy, lam = torch.broadcast_tensors(torch.as_tensor(gamma(lam), device=lam.device), lam)
        curvature = alpha + (1 - alpha) * energy
        if (bad := ~(curvature > 0)).any():
            raise ValueError(
                f"gamma is {energy[bad][0].item():.6g} at λ = {lam[bad][0].item():.6g}, so with alpha = "
                f"{alpha} there is no minimum: alpha + (1 - alpha) gamma must be positive"
            )
        return alpha / curvature

    return response
