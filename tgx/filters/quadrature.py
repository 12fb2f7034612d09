"""The rule by which a fit integrates over [0, 2]."""

from functools import lru_cache

import torch
from scipy.special import roots_legendre
from torch import Tensor

FEWEST_POINTS = 1024

_roots = lru_cache(maxsize=4)(roots_legendre)  # finding them takes longer than a fit


def gauss_legendre(degree: int) -> tuple[Tensor, Tensor]:
    """Float64 points λ and weights, with plenty to spare for the square of a polynomial of this degree."""
    nodes, weights = _roots(max(FEWEST_POINTS, 2 * degree + 2))
    return torch.from_numpy(nodes + 1), torch.from_numpy(weights.copy())
