"""One run of full-graph training, by BernNet's protocol."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tgx.models.classifier import NodeClassifier


class Fit(NamedTuple):
    """The epoch with the lowest validation loss."""

    loss: float
    logits: Tensor
    state: dict[str, Tensor]


@torch.enable_grad()
def fit(
    model: NodeClassifier,
    inputs: tuple[Any, Any],
    y: Tensor,
    train: Tensor,
    val: Tensor,
    settings: dict[str, Any],
    on_epoch: Callable[[], object],
) -> Fit:
    """Train on the node indices ``train``, and leave the model at its best epoch, in evaluation mode."""
    optimizer = make_optimizer(model, settings)
    state = model.state_dict()  # shares memory with the model
    train_y, val_y = y[train], y[val]
    best = Fit(math.inf, torch.empty(0), {})
    losses: list[float] = []
    while len(losses) < settings["epochs"] and not should_stop(losses, settings["patience"]):
        optimizer.zero_grad()
        F.cross_entropy(model.train().logits(*inputs).index_select(0, train), train_y).backward()
        optimizer.step()
        with torch.no_grad():
            logits = model.eval().logits(*inputs)
            loss = F.cross_entropy(logits.index_select(0, val), val_y).item()
        losses.append(loss)
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"training diverged: the validation loss is {loss} at epoch {len(losses)}. "
                "Lower the learning rates, or normalize the features"
            )
        if loss < best.loss:
            best = Fit(loss, logits, {key: value.clone() for key, value in state.items()})
        on_epoch()
    optimizer.zero_grad()
    model.load_state_dict(best.state)
    return best


def make_optimizer(model: NodeClassifier, settings: dict[str, Any]) -> torch.optim.Adam:
    """Adam, in which the submodule ``filter`` has its own rate and decay."""
    trained = [(name, value) for name, value in model.named_parameters() if value.requires_grad]
    groups: list[dict[str, Any]] = [{"params": [p for name, p in trained if not name.startswith("filter.")]}]
    if coefficients := [p for name, p in trained if name.startswith("filter.")]:
        groups.append(
            {"params": coefficients, "lr": settings["filter_lr"], "weight_decay": settings["filter_decay"]}
        )
    return torch.optim.Adam(groups, settings["lr"], weight_decay=settings["weight_decay"], fused=True)


def should_stop(losses: list[float], patience: int) -> bool:
    """Whether, after epoch ``patience`` (from 0), the last loss exceeds the mean of that many before it."""
    return 0 < patience < len(losses) - 1 and losses[-1] > sum(losses[-patience - 1 : -1]) / patience
