"""A classifier's runs, one split after another. They can resume after any epoch."""

import math
from statistics import fmean
from time import perf_counter
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.parameter import is_lazy
from tqdm import tqdm

from tgx.models._parts.classifier import NodeClassifier
from tgx.tasks.checkpoints import Checkpoint, moments_of, restore_moments
from tgx.tasks.nodes import scores
from tgx.tasks.nodes.feeds import Feed
from tgx.tasks.nodes.job import NodeJob
from tgx.tasks.runtime import part_streams, random_state, restore_random_state, seeded
from tgx.tasks.stopping import Stop

SHARPENING, TRUSTING_EPOCHS = 2, 100  # early predictions are noise, so their pull grows over these epochs
TIE_BREAK = 1e-7


class Outcome(NamedTuple):
    """Each run's scores, and the model that did best on validation, with its logits and its run."""

    scores: list[dict[str, Any]]
    model: NodeClassifier
    logits: Tensor
    run: int | None


def train_runs(
    job: NodeJob,
    feed: Feed,
    state: dict[str, Any],
    checkpoint: Checkpoint,
    stop: Stop,
    bar: tqdm,
    deadline: float = math.inf,
) -> Outcome:
    """Go on from ``state``, which may be empty. The runs share the time until the deadline equally."""
    device, y, ranks = feed.y.device, feed.y.cpu(), checkpoint.ranks
    state = {"scores": [], "best": None} | state
    for number in range(len(state["scores"]), job.runs):
        train, val, test = job.splits[number]
        bar.set_description(f"{job.name} run {number + 1}/{job.runs}".strip(), refresh=False)
        bar.reset()
        end = (now := perf_counter()) + (deadline - now) / (job.runs - number)
        with seeded(job.seed, number, device):
            run = Run(job.build(device), feed, train.to(device), val.to(device), job.settings)
            part_streams(ranks.rank, ranks.count, device)
            if "run" in state:
                run.load_state_dict(state.pop("run"))
                restore_random_state(state.pop("random")[ranks.rank], device)
                bar.update(len(run.losses))
            while not (run.is_over or stop.cut_short or (run.losses and perf_counter() > end)):
                run.epoch()
                bar.update()
                if stop.is_asked(device) or checkpoint.is_due(device):
                    checkpoint.save(
                        state | {"run": run.state_dict(), "random": ranks.gather(random_state(device))}
                    )
        if state["best"] is None or run.best["loss"] < state["best"]["loss"]:
            state["best"] = run.best | {"run": number}
        if stop.cut_short:
            break
        logits = _logits(run.model, run.best["weights"], feed)
        state["scores"].append(_score(logits, y, test, "") | _score(logits, y, val, "val_"))
        bar.set_postfix_str(
            f"accuracy {fmean(each['accuracy'] for each in state['scores']):.1%}", refresh=False
        )
        checkpoint.save(state)
    with seeded(job.seed, 0, device):
        model = job.build(device)
    return Outcome(
        state["scores"], model, _logits(model, state["best"]["weights"], feed), state["best"]["run"]
    )


@torch.no_grad()
def _logits(model: NodeClassifier, weights: dict[str, Tensor], feed: Feed) -> Tensor:
    model.load_state_dict(weights)
    return feed.logits(model.eval())


def _score(logits: Tensor, y: Tensor, nodes: Tensor, prefix: str) -> dict[str, Any]:
    pair = logits[nodes], y[nodes]
    return {f"{prefix}accuracy": scores.accuracy(*pair), f"{prefix}roc_auc": scores.roc_auc(*pair)}


class Run:
    """Trains on the nodes ``train``, an epoch at a time, and keeps the weights that did best on ``val``.

    ``losses`` holds each epoch's ``fault`` on those nodes.
    """

    def __init__(
        self, model: NodeClassifier, feed: Feed, train: Tensor, val: Tensor, settings: dict[str, Any]
    ) -> None:
        self.model, self.feed, self.train, self.val, self.settings = model, feed, train, val, settings
        self.val_y = feed.y[val].cpu()
        self.predicted: Tensor | None = None
        self.losses: list[float] = []
        self.best: dict[str, Any] = {"loss": math.inf}
        if any(map(is_lazy, model.parameters())):  # they take their shapes from the first call
            self._evaluate()
        self.optimizer = make_optimizer(model, settings)

    @property
    def is_over(self) -> bool:
        has_ended = should_stop if self.settings["select"] == "loss" else has_stalled
        return len(self.losses) >= self.settings["epochs"] or has_ended(
            self.losses, self.settings["patience"]
        )

    def epoch(self) -> None:
        penalty = self._inconsistency if self.settings.get("consistency") and self.losses else None
        with torch.enable_grad():
            for _ in self.feed.gradients(self.model.train(), self.train, penalty):
                self.optimizer.step()
                self.optimizer.zero_grad()
        self._evaluate()
        self.losses.append(loss := fault(self.val_logits, self.val_y, self.settings["select"]))
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"training diverged: the validation loss is {abs(loss)} at epoch {len(self.losses)}. "
                "Lower the learning rates, or normalize the features"
            )
        if loss < self.best["loss"]:
            weights = {key: value.clone() for key, value in self.model.state_dict().items()}
            self.best = {"loss": loss, "weights": weights}

    def state_dict(self) -> dict[str, Any]:
        weights, moments = self.model.state_dict(), moments_of(self.optimizer)
        return {"weights": weights, "optimizer": moments, "losses": self.losses, "best": self.best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["weights"])
        restore_moments(self.optimizer, state["optimizer"])
        self.losses, self.best = state["losses"], state["best"]
        self._evaluate()

    @torch.no_grad()
    def _evaluate(self) -> None:
        val_logits, self.predicted = self.feed.evaluate(self.model.eval(), self.val)
        self.val_logits = val_logits.cpu()

    def _inconsistency(self, logits: Tensor) -> Tensor:
        """How far the nodes are, under dropout, from the sharpened predictions of the last epoch."""
        assert self.predicted is not None
        weight = self.settings["consistency"] * min(1, len(self.losses) / TRUSTING_EPOCHS)
        return weight * (logits.softmax(1) - (self.predicted * SHARPENING).softmax(1)).square().sum()


def fault(logits: Tensor, y: Tensor, select: str) -> float:
    """What choosing an epoch minimises: the loss, or minus the score, with the loss to break ties."""
    loss = F.cross_entropy(logits, y).item()
    return loss if select == "loss" else TIE_BREAK * math.log1p(loss) - scores.merit(logits, y)


def make_optimizer(model: NodeClassifier, settings: dict[str, Any]) -> torch.optim.Adam:
    """Adam, in which the submodule ``filter`` has its own rate and decay."""
    trained = [(name, value) for name, value in model.named_parameters() if value.requires_grad]
    groups: list[dict[str, Any]] = [{"params": [p for name, p in trained if not name.startswith("filter.")]}]
    if coefficients := [p for name, p in trained if name.startswith("filter.")]:
        own = {"lr": "filter_lr", "weight_decay": "filter_decay"}
        groups.append(
            {"params": coefficients} | {key: settings[own[key]] for key in own if own[key] in settings}
        )
    return torch.optim.Adam(groups, settings["lr"], weight_decay=settings["weight_decay"], fused=True)


def should_stop(losses: list[float], patience: int) -> bool:
    """Whether, after epoch ``patience`` (from 0), the last loss exceeds the mean of that many before it."""
    return 0 < patience < len(losses) - 1 and losses[-1] > sum(losses[-patience - 1 : -1]) / patience


def has_stalled(losses: list[float], patience: int) -> bool:
    """Whether the last ``patience`` epochs have brought nothing better."""
    return 0 < patience < len(losses) and min(losses[-patience:]) >= min(losses[:-patience])
