"""Multiscale networks and their job."""

from typing import Any

import torch
from torch import Tensor


def model_from_version_1(config: dict[str, Any], state: dict[str, Any]) -> None:
    config["trained_on"] = None
    complete_means(state)


def complete_means(tensors: dict[str, Any], prefix: str = "") -> None:
    """A mean was one number, with no second one for the digits that it could not hold."""
    for mean in f"{prefix}x_mean", f"{prefix}y_mean":
        if mean in tensors and f"{mean}_rest" not in tensors:
            tensors[f"{mean}_rest"] = torch.zeros_like(tensors[mean])


def complete_pickle(attributes: dict[str, Any]) -> None:
    attributes.setdefault("trained_on", None)
    attributes["arguments"].setdefault("residual", False)
    complete_means(attributes["_buffers"])


def complete_result(attributes: dict[str, Any]) -> None:
    scores = "channel_errors", "baseline_error", "channel_baseline_errors"
    for name in *scores, "boundary", "copies", "recipe", "symmetries", "axes":
        attributes.setdefault(name, None)


def checkpoint_from_version_1(job: dict[str, Any], state: dict[str, Any]) -> None:
    """It goes on in float32, on a split that ignores copies, with the scales and weights below."""
    job["rules"] = 1


def version_1_leaf(size: int) -> int:
    """Of the leaves that halve an axis at least twice, the one nearest 4.5."""
    leaves = [size >> L for L in range(size.bit_length() - 1, 1, -1) if size % (1 << L) == 0]
    return min(leaves, key=lambda leaf: abs(leaf - 4.5), default=4)


def version_1_scales(x: Tensor, y: Tensor, kind: str | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The means and scales of x and y."""
    (x_mean, x_std), (y_mean, y_std) = _moments(x), _moments(y)
    if kind == "paper":
        size = 2 * x.abs().mean([0, *range(2, x.dim())], dtype=torch.float64).to(x.dtype)
        x_std, y_std = size.where(size > 0, 1), torch.ones_like(y_std)
    return x_mean, x_std, y_mean, y_std


def version_1_weight(y: Tensor, y_std: Tensor) -> Tensor:
    """All channels formed one group, in their raw units."""
    norms = torch.linalg.vector_norm(y.flatten(1), dim=1, dtype=torch.float64)
    others = norms[norms > 0]
    norms = norms.where(norms > 0, float(others.mean()) if len(others) else y[0].numel() ** 0.5)
    return (y_std / norms[:, None]).to(y.dtype)[:, None, :, None]


def _moments(fields: Tensor) -> tuple[Tensor, Tensor]:
    moments = [torch.std_mean(channel.double(), correction=0) for channel in fields.unbind(1)]
    std, mean = (torch.stack(values).to(fields.dtype) for values in zip(*moments, strict=True))
    return mean, std.where(std > 0, float(std.max()) or float(mean.abs().max()) or 1.0)
