"""How long timed training lasts, and how far it has come. The command line checks it before torch loads."""

import math
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from tgx._checks import check_amount, check_count

if TYPE_CHECKING:
    import torch

    from tgx.distributed.ranks import Ranks

MINUTES = 10.0


class Budget(NamedTuple):
    """Training ends when either runs out."""

    seconds: float = math.inf
    steps: float = math.inf


def budget_of(minutes: float | None, steps: int | None, unit: str = "steps") -> Budget:
    if steps is None:
        check_amount("minutes", minutes := MINUTES if minutes is None else minutes)
        return Budget(seconds=60 * minutes)
    if minutes is not None:
        raise ValueError(f"give minutes or {unit}, not both")
    check_count(unit, steps, 1, 10**12)
    return Budget(steps=steps)


@dataclass(kw_only=True)
class Position:
    """The steps and seconds so far. A job adds its own fields, and a checkpoint holds them all by name."""

    done: int = 0
    elapsed: float = 0.0
    is_over: bool = False


class Clock:
    """Runs on from ``at``, and keeps it up to date. All ranks go by the time of rank 0."""

    def __init__(self, budget: Budget, at: Position, ranks: "Ranks", device: "torch.device") -> None:
        self.budget, self.at, self.ranks, self.device = budget, at, ranks, device
        self.start = perf_counter() - at.elapsed

    def read(self) -> float:
        self.at.elapsed = self.ranks.leaders(perf_counter() - self.start, self.device)
        return self.at.elapsed

    def begin_step(self) -> float:
        """The share of the budget that is spent."""
        self.at.done += 1
        return min(max(self.at.elapsed / self.budget.seconds, (self.at.done - 0.5) / self.budget.steps), 1)

    def end_step(self, reserve: float = 0.0) -> None:
        """The run is over if another step like this one would not leave ``reserve`` seconds."""
        before, now = self.at.elapsed, self.read()
        is_late = now + (now - before) + reserve >= self.budget.seconds
        self.at.is_over = is_late or self.at.done >= self.budget.steps


def rise_and_fall(spent: float, warm_up: float) -> float:
    """The share of the highest learning rate, which is reached at ``warm_up`` and falls to 0 at the end."""
    return min(spent / warm_up, (1 - spent) / (1 - warm_up))
