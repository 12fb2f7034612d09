"""Pairs of fields, split, normalised and weighted. All are ``[samples, channels, *field]``."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgx.tasks.fields.scores import nonzero, norms

HELD_OUT = 0.1  # for validation, and again for the test
MOST_HELD_OUT = 1000
LARGEST_OFFSET = 100  # in spreads. More would shrink the loss until an optimiser's epsilon outweighed it
CONSTANT_SCALE = 1e-30  # of a target that never varies: the model then gives its value, whatever it learns
FINEST_SPREAD = 2.0**-44  # of the mean, which a float32 model holds in two numbers


class Samples(NamedTuple):
    """Normalised fields. ``weight`` turns a difference from ``y`` into one relative to the target's size.

    It is ``[samples, groups, channels of a group, 1]``, and a sample's error is its groups' mean norm.
    """

    x: Tensor
    y: Tensor
    weight: Tensor

    @property
    def size(self) -> int:
        return len(self.x)

    def take(self, index: Tensor) -> "Samples":
        return Samples(*(tensor.index_select(0, index) for tensor in self))

    def first(self, count: int) -> "Samples":
        return Samples(*(tensor[:count] for tensor in self))

    def to(self, device: torch.device) -> "Samples":
        return Samples(*(tensor.to(device) for tensor in self))


class Normalization(NamedTuple):
    """Each is ``[channels]``. ``y_spread`` is the unit that errors count in, and 0 for a constant channel."""

    x_mean: Tensor
    x_std: Tensor
    y_mean: Tensor
    y_std: Tensor
    y_spread: Tensor

    def apply(self, x: Tensor, y: Tensor) -> Samples:
        """Rounds to float32 only after centring."""
        x_mean, x_std, y_mean, y_std, y_spread = (value.view(-1, *[1] * (x.dim() - 2)) for value in self)
        targets = (y - y_mean).div_(y_std).masked_fill_(y_spread == 0, 0)
        return Samples((x - x_mean).div_(x_std).float(), targets.float(), self._weigh(y))

    def _weigh(self, y: Tensor) -> Tensor:
        """Each channel counts in its own spread. For a single channel that gives ‖û - u‖ / ‖u‖."""
        per_spread = self.y_spread.double().reciprocal().where(self.y_spread > 0, 0)
        limit = LARGEST_OFFSET * self.y_spread
        offsets = self.y_mean - self.y_mean.clamp(-limit, limit)
        sizes = torch.stack([norms(each - by) for each, by in zip(y.unbind(1), offsets, strict=True)], 1)
        size = nonzero((sizes * per_spread).square().mean(1).sqrt(), y[0, 0].numel())
        return (self.y_std * per_spread / size[:, None]).float()[:, :, None, None]


def fit_normalization(x: Tensor, y: Tensor, kind: str | None = "standard") -> Normalization:
    (x_mean, x_std), (y_mean, y_spread) = moments(x), moments(y)
    y_std = y_spread
    if kind == "paper":
        # V / (2 mean V) - 0.5 and u - mean u. The mean of |V| is the same, but safe where V changes sign.
        x_std = 2 * x.abs().mean([0, *range(2, x.dim())], dtype=torch.float64).float()
        y_std = y_spread / y_spread.max()
    x_std = x_std.where(x_std > 0, x_mean.abs().float())
    return Normalization(
        x_mean, x_std.where(x_std > 0, 1), y_mean, y_std.where(y_spread > 0, CONSTANT_SCALE), y_spread
    )


def moments(fields: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean, and in float32 its standard deviation, which is 0 if only rounding varies."""
    pairs = [torch.std_mean(channel.double(), correction=0) for channel in fields.unbind(1)]
    std, mean = (torch.stack(values) for values in zip(*pairs, strict=True))
    rounding = max(torch.finfo(fields.dtype).eps / 2, FINEST_SPREAD) * mean.abs()
    return mean.to(fields.dtype), std.where(std > rounding, 0).float()


def split_samples(count: int, seed: int) -> list[Tensor]:
    """The indices of the training, validation and test samples."""
    if count < 3:
        raise ValueError(f"training needs at least 3 samples, to validate and test as well, not {count}")
    held = min(max(1, round(HELD_OUT * count)), MOST_HELD_OUT)
    order = torch.from_numpy(np.random.default_rng(seed).permutation(count))
    return list(order.split([count - 2 * held, held, held]))
