"""One run of a node classifier's training, by BernNet's protocol."""

import math
from typing import Any

import torch
from torch import Tensor

from tgx.models._parts.classifier import NodeClassifier
from tgx.tasks.checkpoints import moments_of, restore_moments
from tgx.tasks.nodes.feeds import Feed


class Run:
    """Trains on the nodes ``train``, an epoch at a time, and keeps the weights that did best on ``val``."""

    def __init__(
        self, model: NodeClassifier, feed: Feed, train: Tensor, val: Tensor, settings: dict[str, Any]
    ) -> None:
        self.model, self.feed, self.train, self.val, self.settings = model, feed, train, val, settings
        self.optimizer = make_optimizer(model, settings)
        self.weights = model.state_dict()  # shares memory with the model
        self.losses: list[float] = []
        self.best: dict[str, Any] = {"loss": math.inf}

    @property
    def is_over(self) -> bool:
        return len(self.losses) >= self.settings["epochs"] or should_stop(
            self.losses, self.settings["patience"]
        )

    def epoch(self) -> None:
        with torch.enable_grad():
            for _ in self.feed.gradients(self.model.train(), self.train):
                self.optimizer.step()
                self.optimizer.zero_grad()
        with torch.no_grad():
            self.losses.append(loss := self.feed.loss(self.model.eval(), self.val))
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"training diverged: the validation loss is {loss} at epoch {len(self.losses)}. "
                "Lower the learning rates, or normalize the features"
            )
        if loss < self.best["loss"]:
            self.best = {"loss": loss, "weights": {key: value.clone() for key, value in self.weights.items()}}

    def state_dict(self) -> dict[str, Any]:
        moments = moments_of(self.optimizer)
        return {"weights": self.weights, "optimizer": moments, "losses": self.losses, "best": self.best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["weights"])
        restore_moments(self.optimizer, state["optimizer"])
        self.losses, self.best = state["losses"], state["best"]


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
