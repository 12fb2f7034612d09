"""A classifier's runs on one split after another, which can stop after any epoch and go on."""

from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from tgx.models._parts.classifier import NodeClassifier
from tgx.tasks.checkpoints import Checkpoint
from tgx.tasks.nodes import scores
from tgx.tasks.nodes.feeds import Feed
from tgx.tasks.nodes.job import NodeJob
from tgx.tasks.nodes.training import Run
from tgx.tasks.runtime import part_streams, random_state, restore_random_state, seeded
from tgx.tasks.stopping import Stop


class Outcome(NamedTuple):
    """Each run's scores, and the model with the lowest validation loss, with its logits and its run."""

    scores: list[dict[str, Any]]
    model: NodeClassifier
    logits: Tensor
    run: int | None


def train_runs(job: NodeJob, feed: Feed, checkpoint: Checkpoint, stop: Stop, bar: tqdm) -> Outcome:
    device, y, ranks = feed.y.device, feed.y.cpu(), checkpoint.ranks
    state = checkpoint.restored or {"scores": [], "best": None}
    for number in range(len(state["scores"]), job.runs):
        train, val, test = job.splits[number]
        bar.set_description(f"{job.name} run {number + 1}/{job.runs}".strip(), refresh=False)
        bar.reset()
        with seeded(job.seed, number, device):
            run = Run(job.build(device), feed, train.to(device), val.to(device), job.settings)
            part_streams(ranks.rank, ranks.count, device)
            if "run" in state:
                run.load_state_dict(state.pop("run"))
                restore_random_state(state.pop("random")[ranks.rank], device)
                bar.update(len(run.losses))
            while not (run.is_over or stop.cut_short):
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
