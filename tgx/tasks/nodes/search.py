"""Search models and settings on the first run's validation nodes, within a time or a number of trials."""

import math
import warnings
from statistics import fmean
from time import perf_counter
from typing import Any

import optuna
import torch
from torch import Tensor
from tqdm import tqdm

from tgx.tasks.budget import Budget
from tgx.tasks.checkpoints import Checkpoint
from tgx.tasks.nodes import scores
from tgx.tasks.nodes.job import NodeJob
from tgx.tasks.nodes.proposals import Proposals, Record
from tgx.tasks.nodes.results import Trial
from tgx.tasks.nodes.training import Run, fault
from tgx.tasks.runtime import random_state, seeded
from tgx.tasks.stopping import Stop

# Shares of the time: what is kept for scoring and writing, and the most for one trial that leads or lags.
RESERVE, LEADING, LAGGING = 0.04, 0.4, 0.08
LATER_RUNS = 1.25  # how much longer than the first they may be
REPORT_EPOCHS = 20


class HeldOutScore:
    """Each half of the validation nodes picks an epoch, and the other half scores it.

    The best score of all epochs would favour the models whose scores jump about most.
    """

    def __init__(self, y: Tensor, select: str) -> None:
        order = y.argsort(stable=True)
        self.y, self.select, self.halves = y, select, (order[::2], order[1::2])
        self.picked = [(math.inf, 0.0)] * 2

    def add(self, logits: Tensor) -> float:
        """The score so far, given one more epoch's logits."""
        parts = [(logits[half], self.y[half]) for half in self.halves]
        for index, (own, other) in enumerate([parts, parts[::-1]]):
            if (found := fault(*own, self.select)) < self.picked[index][0]:
                self.picked[index] = found, scores.merit(*other)
        return fmean(score for _, score in self.picked)


class Search:
    """``state`` is a checkpoint's. Its ``run`` is the leader's, which ``train_runs`` takes as the first."""

    def __init__(
        self, job: NodeJob, budget: Budget, device: torch.device, state: dict[str, Any], began: float
    ) -> None:
        self.job, self.budget, self.device = job, budget, device
        self.state: dict[str, Any] = {"trials": [], "leader": None, "elapsed": 0.0} | state
        self.began = began - self.state["elapsed"]
        self.deadline = self.began + (1 - RESERVE) * budget.seconds
        if len(job.first[1]) < 2:
            raise ValueError("a search needs at least 2 validation nodes")

    @property
    def leader(self) -> Record | None:
        return None if self.state["leader"] is None else self.state["trials"][self.state["leader"]]

    def run(self, checkpoint: Checkpoint, stop: Stop, bar: tqdm) -> NodeJob:
        """The winner's job."""
        records, proposals, faults = self.state["trials"], Proposals(self.job), []
        while not (self.state.get("is_over") or stop.cut_short):
            if self._is_spent() or (proposal := proposals.next(records)) is None:
                self.state["is_over"] = True
                break
            model, changes, pruning = proposal
            record: Record = {"model": model, "changes": changes, "value": None, "curve": [], "epochs": 0}
            start = perf_counter()
            try:
                state = self._train(record, pruning, stop, bar)
            except (FloatingPointError, ValueError, torch.OutOfMemoryError) as error:
                record, state = record | {"state": "failed", "value": None}, {}
                faults.append(error.with_traceback(None))
            record["seconds"] = perf_counter() - start
            leads = bool(state) and self._leads(record)
            if not stop.cut_short or leads:
                records.append(record)
            if leads:
                self.state |= state | {"leader": len(records) - 1}
            self.state["elapsed"] = perf_counter() - self.began
            if stop.cut_short and self.leader is record:  # written as the model, but tried again on resuming
                break
            checkpoint.save(self.state)
        if (leader := self.leader) is None:
            raise faults[0] if faults else ValueError("every trial of the search has failed")
        return self.job.with_model(leader["model"], _changes_of(leader))

    def leaderboard(self) -> list[Trial]:
        """The winner, and then the others from the best down."""
        trials = sorted(
            self.state["trials"], key=lambda each: (each is not self.leader, -(each["value"] or 0))
        )
        return [
            Trial(
                settings=_changes_of(each),
                validation=each["value"],
                **{name: each[name] for name in ("model", "state", "epochs", "seconds")},
            )
            for each in trials
        ]

    def _train(self, record: Record, pruning: optuna.Trial | None, stop: Stop, bar: tqdm) -> dict[str, Any]:
        """Fill in the record, and give the run's state. It trains as that model's first run would."""
        start, job = perf_counter(), self.job.with_model(record["model"], record["changes"])
        train, val, _ = job.first
        job.y = torch.full_like(job.y, -1)  # no test label can reach a trial
        job.y[train], job.y[val] = self.job.y[train], self.job.y[val]
        with seeded(job.seed, 0, self.device):
            model = job.build(self.device)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "the graph is directed")  # the winner's job says it once
                feed = job.feed(model, None)
            run = Run(model, feed, train.to(self.device), val.to(self.device), job.settings)
            score, record["state"] = HeldOutScore(run.val_y, job.settings["select"]), "complete"
            while not (run.is_over or record["state"] != "complete"):
                run.epoch()
                record["value"], record["epochs"] = score.add(run.val_logits), len(run.losses)
                if record["epochs"] % REPORT_EPOCHS == 0:
                    record["curve"].append([record["epochs"], record["value"]])
                    if pruning is not None:
                        pruning.report(record["value"], record["epochs"])
                        if pruning.should_prune() and not self._leads(record):
                            record["state"] = "pruned"
                if not run.is_over and (stop.is_asked(self.device) or self._is_late(record, start)):
                    record["state"] = "timed out"
                self._show(bar, record)
            return {"run": run.state_dict(), "random": [random_state(self.device)]}

    def _leads(self, record: Record) -> bool:
        return self.leader is None or record["value"] > self.leader["value"]

    def _is_spent(self) -> bool:
        if len(self.state["trials"]) >= self.budget.steps:
            return True
        return self.leader is not None and self._lacks_time(self.leader["seconds"])

    def _is_late(self, record: Record, start: float) -> bool:
        """Whether one more epoch would overdraw the trial's share, or the time for the later runs."""
        seconds, leads = perf_counter() - start, self._leads(record)
        epoch = seconds / record["epochs"]
        if seconds + epoch > (LEADING if leads else LAGGING) * self.budget.seconds:
            return True
        return self._lacks_time(seconds if leads or self.leader is None else self.leader["seconds"], epoch)

    def _lacks_time(self, run_seconds: float, margin: float = 0.0) -> bool:
        return perf_counter() + margin + LATER_RUNS * (self.job.runs - 1) * run_seconds >= self.deadline

    def _show(self, bar: tqdm, record: Record) -> None:
        count = len(self.state["trials"])
        best = "" if self.leader is None else f"best {self.leader['model']} {self.leader['value']:.1%}"
        bar.set_description(f"trial {count + 1}, {record['model']}", refresh=False)
        bar.set_postfix_str(best, refresh=False)
        spent = max((perf_counter() - self.began) / self.budget.seconds, count / self.budget.steps)
        bar.update(min(spent, 1) - bar.n)


def _changes_of(record: Record) -> dict[str, Any]:
    """With these, that model's own job repeats the trial."""
    is_short = record["state"] in ("pruned", "timed out")
    return record["changes"] | ({"epochs": record["epochs"]} if is_short else {})
