"""The degree that a response needs."""

import torch
from numpy.polynomial.legendre import legvander
from torch import Tensor

from tgx.filters.basis import MAX_DEGREE
from tgx.filters.quadrature import FEWEST_POINTS, gauss_legendre
from tgx.filters.values import Response, positive, values_of

CHECKED_POINTS = 8193


def degree_for(h: Response, error: float) -> int:
    """The lowest degree at which a basis's ``fit(h)`` stays within ``error`` of ``h`` all over [0, 2].

    On an undirected graph ‖y - h(L)x‖ is then at most ``error`` · ‖x‖, rounding apart. The error is
    measured at 8193 points. Raises a ``ValueError`` if no degree up to 1000 reaches it.

    >>> degree_for(lambda lam: lam**3, 1e-9)
    3
    """
    error = positive("error", error)
    # The points crowd towards the ends, as a polynomial's swings do.
    checked = 1 - torch.linspace(0, torch.pi, CHECKED_POINTS, dtype=torch.float64, device="cpu").cos()
    wanted = values_of(h, checked).detach()
    # Low degrees first, since they are cheap. Up to the second, all fits share one quadrature rule.
    for highest in 63, FEWEST_POINTS // 2 - 1, MAX_DEGREE:
        lam, weights = gauss_legendre(highest)
        # Legendre's polynomials are orthogonal, so each degree's fit is a leading part of the highest one.
        at_nodes, values = _legendre(lam, highest), values_of(h, lam).detach()
        project = at_nodes.T * weights / (weights @ at_nodes**2)[:, None]
        theta = project @ values
        theta += project @ (values - at_nodes @ theta)  # takes out the rounding of the rule's weights
        errors = _legendre(checked, highest).mul_(theta).cumsum_(1).sub_(wanted[:, None]).abs_().amax(0)
        if len(enough := (errors <= error).nonzero()):
            return int(enough[0])
    raise ValueError(
        f"no degree up to {MAX_DEGREE} reaches an error of {error:g}: the least is {errors.min():.1e}, at "
        f"degree {int(errors.argmin())}. A jump in h, a kink or float64's rounding sets such a limit"
    )


def _legendre(lam: Tensor, degree: int) -> Tensor:
    return torch.from_numpy(legvander(lam.numpy() - 1, degree))
