"""Maps from a free parameter to coefficients that keep a constraint."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

SOFTPLUS_FLOOR = 1e-4  # softplus never reaches 0, so a start of 0 becomes this


class Constraint(NamedTuple):
    low: float
    high: float
    apply: Callable[[Tensor], Tensor]
    invert: Callable[[Tensor], Tensor]


def _same(theta: Tensor) -> Tensor:
    return theta


def _inverse_softplus(coefficients: Tensor) -> Tensor:
    positive = coefficients.clamp(min=SOFTPLUS_FLOOR)
    return positive + torch.log(-torch.expm1(-positive))


def _reflect(theta: Tensor) -> Tensor:
    """Fold θ into [0, 1]. A sigmoid could not start at 1, and a clamp would give no gradient past it."""
    phase = theta.remainder(2)
    return torch.where(phase <= 1, phase, 2 - phase)


CONSTRAINTS = {
    None: Constraint(-math.inf, math.inf, _same, _same),
    "relu": Constraint(0, math.inf, torch.relu, _same),
    "softplus": Constraint(0, math.inf, softplus, _inverse_softplus),
    "unit": Constraint(0, 1, _reflect, _same),
}
