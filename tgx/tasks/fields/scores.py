"""Relative errors of raw fields ``[samples, channels, *field]``."""

from typing import NamedTuple

import torch
from torch import Tensor

NEGLIGIBLE = 1e-7  # of the mean norm: a target below it is zero but for rounding


class Scores(NamedTuple):
    """Mean relative errors: of all channels together, and of each."""

    together: float
    channels: list[float]


def score(prediction: Tensor, y: Tensor, counted: Tensor | slice) -> Scores:
    """Only the ``counted`` channels are in the score of all together."""
    channels = [
        relative_errors(*pair).mean().item() for pair in zip(prediction.unbind(1), y.unbind(1), strict=True)
    ]
    return Scores(relative_errors(prediction[:, counted], y[:, counted]).mean().item(), channels)


def relative_errors(prediction: Tensor, y: Tensor) -> Tensor:
    """‖û - u‖ / ‖u‖ of each sample."""
    return norms(prediction - y) / nonzero(norms(y), y[0].numel())


def norms(fields: Tensor) -> Tensor:
    return torch.linalg.vector_norm(fields.flatten(1), dim=1, dtype=torch.float64)


def nonzero(sizes: Tensor, values: int) -> Tensor:
    """A target that is zero everywhere borrows the mean norm of the others, or that of so many ones."""
    counts = sizes > NEGLIGIBLE * sizes.mean()
    return sizes.where(counts, float(sizes[counts].mean()) if counts.any() else values**0.5)
