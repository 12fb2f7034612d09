"""Train a ``ShapeMatcher`` for a set time or number of steps."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import torch
from tqdm import tqdm

from tgx._progress import SHARE, progress_bar
from tgx._storage import StrPath
from tgx.models._parts.shape_inputs import Inputs
from tgx.models.shape_matcher import ShapeMatcher
from tgx.tasks.budget import Budget, Clock, Position, rise_and_fall
from tgx.tasks.checkpoints import Checkpoint
from tgx.tasks.runtime import part_streams, random_state, restore_random_state
from tgx.tasks.shapes.copies import Copy, make_copies
from tgx.tasks.shapes.labels import Labels
from tgx.tasks.shapes.steps import ShapeStep
from tgx.tasks.stopping import Stop

PREPARING, MOST_PREPARING = 0.25, 0.5  # of the time; the second while some shape has no copy
MOST_COPIES = 2000  # unless there are more shapes
STEPS_PER_COPY = 8
REMESHED = 0.6  # of the steps
WARM_UP = 0.03
RATES = {"diffusion": 1.2e-2, "paper": 3e-3, "extrinsic": 3e-3}


class Fit(NamedTuple):
    steps: int
    copies: int
    seconds: float


@torch.enable_grad()
def fit_shapes(
    model: ShapeMatcher,
    labels: Labels,
    budget: Budget,
    *,
    lr: float | None,
    augment: bool,
    plan: int,
    seed: int,
    cache: Path | None,
    out: StrPath | None,
    progress: bool,
    checkpoint: Checkpoint,
) -> Fit:
    """Prepare copies, train on them until the budget runs out, and write the model to ``out``.

    The time covers preparing too, but a resumed run makes the same copies again off the clock. The ranks are
    those of ``checkpoint``.
    """
    start, ranks, state = perf_counter(), checkpoint.ranks, checkpoint.restored
    device, shapes, share = model.template_face.device, labels.shapes, PREPARING + labels.share_of_time
    with progress_bar(shown=progress, desc="preparing", total=1, bar_format=SHARE) as bar:
        source = make_copies(model, labels, augment, seed, cache, ranks, plan)
        if state:
            at = _Position(**state["position"])
            copies = [] if at.is_over else _prepare(source, 0, at.copies[ranks.rank], math.inf, share, bar)
        else:
            wanted = max(
                len(shapes), int(min(MOST_COPIES, min(budget.steps, 1e9) // STEPS_PER_COPY)) * augment
            )
            least, most = (math.ceil(total / ranks.count) for total in (len(shapes), wanted))
            copies = _prepare(source, least, most, budget.seconds, share, bar)
            at = _Position(ranks.gather(len(copies)), ranks.leaders(perf_counter() - start, device))
        if (total := sum(at.copies)) < len(shapes):
            warnings.warn(f"there was time to prepare only {total} of {len(shapes)} shapes", stacklevel=1)

        bar.set_description_str("training")
        step = ShapeStep(model.train(), RATES[model.design] if lr is None else lr, ranks)
        part_streams(ranks.rank, ranks.count, device)
        if state:
            step.load_state_dict(state)
            restore_random_state(state["random"][ranks.rank], device)
        clock = Clock(budget._replace(seconds=max(budget.seconds - at.preparing, 1e-9)), at, ranks, device)
        shown, draws = bar.n, _draws(copies)
        with Stop(ranks) as stop:
            while not (at.is_over or stop.cut_short):
                spent, inputs = clock.begin_step(), model._moved(next(draws))
                loss = step(inputs, rise_and_fall(spent, WARM_UP))
                bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
                bar.update(shown + (1 - shown) * spent - bar.n)
                clock.end_step()
                if at.is_over:
                    _check_last_step(model, inputs)
                if at.is_over or stop.is_asked(device) or checkpoint.is_due(device):
                    checkpoint.save(
                        step.state_dict()
                        | {"position": vars(at), "random": ranks.gather(random_state(device))}
                    )
            model.eval().zero_grad()
            bar.close()
            stop.save(model, out)
    return Fit(at.done, total, at.preparing + at.elapsed)


@dataclass
class _Position(Position):
    """Also each rank's number of copies, and the seconds that they took before training."""

    copies: list[int]
    preparing: float


def _prepare(
    source: Iterator[Copy], shapes: int, wanted: int, seconds: float, share: float, bar: tqdm
) -> list[Copy]:
    start, copies = perf_counter(), []
    for copy in islice(source, wanted):
        copies.append(copy)
        spent = (perf_counter() - start) / seconds
        bar.set_postfix_str(f"{len(copies)} copies", refresh=False)
        bar.update(min(max(spent, share * len(copies) / wanted), 1) - bar.n)
        if spent > (share if len(copies) >= shapes else MOST_PREPARING):
            break
    return copies


@torch.no_grad()
def _check_last_step(model: ShapeMatcher, inputs: Inputs) -> None:
    if not model.eval()(inputs, torch.arange(1, device=model.template_face.device)).isfinite().all():
        raise FloatingPointError("training diverged in its last step. Lower the learning rate")


def _draws(copies: list[Copy]) -> Iterator[Inputs]:
    kept, remeshed = ([copy for copy in copies if copy.remeshed == kind] or copies for kind in (False, True))
    while True:
        pool = remeshed if torch.rand(()) < REMESHED else kept
        yield pool[int(torch.randint(len(pool), ()))].inputs
