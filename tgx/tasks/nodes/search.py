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
from tgx.tasks.runtime import random_state, restore_random_state, seeded
from tgx.tasks.stopping import Stop

# Shares of the time.
RESERVE = 0.04  # for scoring and writing
LEADING, LAGGING = 0.3, 0.06  # the most for one trial
ALL_RUNS = 0.6  # the most for all runs of the winner
LATER_RUNS = 1.25  # how much longer than the first they may be
REPORT_EPOCHS = 20


class HeldOutScore:
    """Each half of the validation nodes picks an epoch, and the other half scores it.

    The best score of all epochs would favour the models whose scores jump about most.
    """

    def __init__(self, y: Tensor, select: str) -> None:
        order = y.argsort(stable=True)
        self.y, self.select, self.halves = y, select, (order[::2], order[1::2])
        self.picked = [(math.inf, 0.0)] * 2  # for each half: its lowest fault, and the other's score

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
            record: Record = {"model": model, "changes": changes, "state": "complete", "value": None}
            record |= {"curve": [], "epochs": 0, "seconds": 0.0}
            try:
                run = self._train(record, pruning, checkpoint, stop, bar)
            except (FloatingPointError, ValueError, MemoryError, torch.OutOfMemoryError) as error:
                record |= {"state": "failed", "value": None}
                faults.append(error.with_traceback(None))
            else:
                if self._leads(record):
                    self.state |= run | {"leader": len(records)}
            records.append(record)
            if not stop.cut_short:
                self._save(checkpoint)
        if (leader := self.leader) is None:
            raise faults[0] if faults else ValueError("every trial of the search has failed")
        if leader["state"] == "timed out" and leader["was_improving"] and not stop.cut_short:
            warnings.warn(
                "the winner ran out of time while it was still improving: give more minutes", stacklevel=4
            )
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

    def _train(
        self, record: Record, pruning: optuna.Trial | None, checkpoint: Checkpoint, stop: Stop, bar: tqdm
    ) -> dict[str, Any]:
        """Fill in the record, and give the run's state. It trains as that model's first run would."""
        start, held = perf_counter(), self.state.pop("trial", None)
        with seeded(self.job.seed, 0, self.device):
            run = self._new_run(record)
            score = HeldOutScore(run.val_y, run.settings["select"])
            if held is not None:
                run.load_state_dict(held["run"])
                restore_random_state(held["random"][0], self.device)
                record |= held["record"]
                score.picked, start = held["picked"], start - record["seconds"]
                if pruning is not None:
                    for epoch, value in record["curve"]:
                        pruning.report(value, epoch)
            while not (run.is_over or stop.cut_short) and record["state"] == "complete":
                run.epoch()
                record |= {"value": score.add(run.val_logits), "epochs": len(run.losses)}
                record["seconds"] = perf_counter() - start
                if not run.is_over:
                    self._judge(record, run, pruning)
                if stop.is_asked(self.device) or checkpoint.is_due(self.device):
                    self._save(
                        checkpoint, trial=self._state_of(run) | {"record": record, "picked": score.picked}
                    )
                self._show(bar, record)
            return self._state_of(run)

    def _new_run(self, record: Record) -> Run:
        job = self.job.with_model(record["model"], record["changes"])
        train, val, _ = job.first
        job.y = torch.full_like(job.y, -1)  # no test label can reach a trial
        job.y[train], job.y[val] = self.job.y[train], self.job.y[val]
        model = job.build(self.device)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the graph is directed")  # the winner's job says it once
            feed = job.feed(model, None)
        return Run(model, feed, train.to(self.device), val.to(self.device), job.settings)

    def _judge(self, record: Record, run: Run, pruning: optuna.Trial | None) -> None:
        """End a trial that has fallen behind, or is out of time."""
        if record["epochs"] % REPORT_EPOCHS == 0:
            record["curve"].append([record["epochs"], record["value"]])
            if pruning is not None:
                pruning.report(record["value"], record["epochs"])
                if pruning.should_prune() and not self._leads(record):
                    record["state"] = "pruned"
        if self._is_late(record):
            is_recent = run.losses.index(run.best["loss"]) + 1 > 0.8 * record["epochs"]
            record |= {"state": "timed out", "was_improving": is_recent}

    def _state_of(self, run: Run) -> dict[str, Any]:
        return {"run": run.state_dict(), "random": [random_state(self.device)]}

    def _save(self, checkpoint: Checkpoint, **unfinished: Any) -> None:
        self.state["elapsed"] = perf_counter() - self.began
        checkpoint.save(self.state | unfinished)

    def _leads(self, record: Record) -> bool:
        return self.leader is None or record["value"] > self.leader["value"]

    def _is_spent(self) -> bool:
        if len(self.state["trials"]) >= self.budget.steps:
            return True
        if "trial" in self.state or self.leader is None:
            return False
        return self._lacks_time(self.leader["seconds"], self.leader["seconds"] / self.leader["epochs"])

    def _is_late(self, record: Record) -> bool:
        """Whether one more epoch would overdraw the trial's share, or the time for the later runs."""
        seconds, leads = record["seconds"], self._leads(record)
        share = min(LEADING if leads else LAGGING, ALL_RUNS / (1 + LATER_RUNS * (self.job.runs - 1)))
        if seconds + (epoch := seconds / record["epochs"]) > share * self.budget.seconds:
            return True
        return self._lacks_time(seconds if leads or self.leader is None else self.leader["seconds"], epoch)

    def _lacks_time(self, run_seconds: float, margin: float) -> bool:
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
