"""Pairs of fields, split, normalised and scored. All are ``[samples, channels, *field]``."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

HELD_OUT = 0.1  # for validation, and again for the test
MOST_HELD_OUT = 1000


class Samples(NamedTuple):
    """Normalised fields. ``weight`` turns a difference from ``y`` into one relative to the raw target."""

    x: Tensor
    y: Tensor
    weight: Tensor

    def to(self, device: torch.device) -> "Samples":
        return Samples(*(tensor.to(device) for tensor in self))


class Normalization(NamedTuple):
    """Each is ``[channels]``."""

    x_mean: Tensor
    x_std: Tensor
    y_mean: Tensor
    y_std: Tensor

    def apply(self, x: Tensor, y: Tensor) -> Samples:
        axes = [1] * (x.dim() - 2)
        x_mean, x_std, y_mean, y_std = (value.view(-1, *axes) for value in self)
        weight = y_std / _target_norms(y).view(-1, 1, *axes)
        return Samples((x - x_mean).div_(x_std), (y - y_mean).div_(y_std), weight.to(y.dtype))


def fit_normalization(x: Tensor, y: Tensor, kind: str | None = "standard") -> Normalization:
    (x_mean, x_std), (y_mean, y_std) = _moments(x), _moments(y)
    if kind == "paper":
        # V / (2 mean V) - 0.5 and u - mean u. The mean of |V| is the same, but safe where V changes sign.
        size = 2 * x.abs().mean([0, *range(2, x.dim())], dtype=torch.float64).to(x.dtype)
        return Normalization(x_mean, size.where(size > 0, 1), y_mean, torch.ones_like(y_std))
    return Normalization(x_mean, x_std, y_mean, y_std)


def split_samples(count: int, seed: int) -> list[Tensor]:
    """The indices of the training, validation and test samples."""
    if count < 3:
        raise ValueError(f"training needs at least 3 samples, to validate and test as well, not {count}")
    held = min(max(1, round(HELD_OUT * count)), MOST_HELD_OUT)
    order = torch.from_numpy(np.random.default_rng(seed).permutation(count))
    return list(order.split([count - 2 * held, held, held]))


def relative_errors(prediction: Tensor, y: Tensor) -> Tensor:
    """‖û - u‖ / ‖u‖ of each sample."""
    return _norms(prediction - y) / _target_norms(y)


def _norms(fields: Tensor) -> Tensor:
    return torch.linalg.vector_norm(fields.flatten(1), dim=1, dtype=torch.float64)


def _target_norms(y: Tensor) -> Tensor:
    """A target that is zero everywhere borrows the mean norm of the others, or that of a field of ones."""
    norms = _norms(y)
    others = norms[norms > 0]
    return norms.where(norms > 0, float(others.mean()) if len(others) else y[0].numel() ** 0.5)


def _moments(fields: Tensor) -> tuple[Tensor, Tensor]:
    moments = [torch.std_mean(channel.double(), correction=0) for channel in fields.unbind(1)]
    std, mean = (torch.stack(values).to(fields.dtype) for values in zip(*moments, strict=True))
    # A constant channel takes its unit from the others, so that its errors do not swamp theirs.
    return mean, std.where(std > 0, float(std.max()) or float(mean.abs().max()) or 1.0)
