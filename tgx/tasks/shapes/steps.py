"""One optimiser step on a prepared shape."""

import math
from typing import Any

import torch
from torch import Tensor

from tgx.distributed.ranks import Ranks
from tgx.models._parts.shape_inputs import Inputs
from tgx.models.shape_matcher import ShapeMatcher
from tgx.tasks.checkpoints import moments_of, restore_moments
from tgx.tasks.soap import Soap

CLASSES = 2048  # that a step tells apart
DECAY = 0.05


class ShapeStep:
    """The diffusion design takes SOAP and a falling rate; the published ones keep their constant Adam."""

    def __init__(self, model: ShapeMatcher, lr: float, ranks: Ranks) -> None:
        self.model, self.lr, self.tuned = model, lr, model.design == "diffusion"
        self.replica, self.ranks = ranks.replicate(model), ranks
        self.optimizers: list[torch.optim.Optimizer]
        if self.tuned:
            classes = torch.optim.AdamW(model.classes.parameters(), lr, weight_decay=DECAY, fused=True)
            self.optimizers = [Soap(model.network, lr), classes]
            named = model.network.named_parameters()
            self.decayed = [p for name, p in named if p.dim() > 1 and name.endswith((".weight", ".g"))]
        else:
            self.optimizers = [torch.optim.Adam(model.parameters(), lr, weight_decay=5e-5, fused=True)]

    def __call__(self, inputs: Inputs, schedule: float) -> float:
        labels = inputs["labels"]
        rows = torch.randperm(len(labels), device=labels.device)[: CLASSES // 4 if self.tuned else CLASSES]
        classes, target = _sample_classes(labels[rows].flatten(), self.model.classes.out_features)
        self.model.zero_grad()
        logits = self.replica(inputs, rows, classes)
        likelihoods = logits.log_softmax(1).gather(1, target.view(len(rows), -1))
        loss = -(likelihoods * inputs["shares"][rows]).sum(1).mean()
        if not math.isfinite(value := self.ranks.sum(loss.detach().clone()).item() / self.ranks.count):
            raise FloatingPointError(f"training diverged: the loss is {value}. Lower the learning rate")
        loss.backward()
        rate = self.lr * schedule if self.tuned else self.lr
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
        if self.tuned:
            with torch.no_grad():
                for parameter in self.decayed:
                    parameter.mul_(1 - rate * DECAY)
        return value

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.model.state_dict(), "optimizers": list(map(moments_of, self.optimizers))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["weights"])
        for optimizer, moments in zip(self.optimizers, state["optimizers"], strict=True):
            restore_moments(optimizer, moments)


def _sample_classes(labels: Tensor, vertices: int) -> tuple[Tensor | None, Tensor]:
    """The labels and random other vertices, and each label's place among them. None stands for all."""
    if vertices <= CLASSES:
        return None, labels
    others = torch.randint(vertices, (max(0, CLASSES - len(labels)),), device=labels.device)
    classes, places = torch.cat([labels, others]).unique(return_inverse=True)
    return classes, places[: len(labels)]
