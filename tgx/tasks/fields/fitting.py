"""Train any module on normalised pairs of fields, for a set time or number of steps."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from tgx._progress import SHARE, progress_bar
from tgx.distributed.ranks import Ranks
from tgx.tasks.budget import Budget, Clock, Position, rise_and_fall
from tgx.tasks.checkpoints import Checkpoint, moments_of, restore_moments
from tgx.tasks.fields import symmetries
from tgx.tasks.fields.augmentation import Move
from tgx.tasks.fields.samples import Normalization, Samples
from tgx.tasks.fields.settings import OperatorSettings
from tgx.tasks.fields.steps import GraphedStep, Step, weighted_errors
from tgx.tasks.fields.trajectories import Windows
from tgx.tasks.runtime import random_state, restore_random_state
from tgx.tasks.stopping import Stop

WARM_UP = 0.02  # of the budget
CHUNK_VALUES = 2**17  # input values in one forward pass of an evaluation
MOST_VALIDATIONS = 50
# A forward pass costs under half a step, so this keeps validation below 3% of the time.
TRAINED_PER_VALIDATED = 16
NEVER = 2.0  # as a share of the budget
REPORT_SECONDS = 0.5
DIVERGED = 10  # times the error of the untrained model, or of predicting the mean
USEFUL = 0.9  # of the error of predicting the mean


class Fit(NamedTuple):
    """The lowest validation error, weighted as the loss is, what the whole run took, and its augmentation."""

    validation_error: float
    steps: int
    seconds: float
    moves: list[Move]


@torch.enable_grad()
def fit_fields(
    model: Module,
    train: Samples | Windows,
    validation: Samples,
    settings: OperatorSettings,
    budget: Budget,
    *,
    periodic: bool = True,
    scales: Normalization | None = None,
    progress: bool = True,
    checkpoint: Checkpoint | None = None,
    stop: Stop | None = None,
) -> Fit:
    """Train until the budget runs out, and leave the model at its best, in evaluation mode.

    The model maps ``[batch, channels, *field]`` to the same layout, on the samples' device. Only the
    settings from ``optimizer`` on are read. The batches come from torch's global generator. The ranks
    are those of ``checkpoint``. Where ``augment`` is None, it takes the symmetries that validation confirms,
    and with the samples' ``scales`` it tries changes of sign too.
    """
    assert settings.batch_size is not None
    assert settings.lr is not None
    checkpoint, stop, device = checkpoint or Checkpoint(), stop or Stop(), train.weight.device
    ranks, size = checkpoint.ranks, min(settings.batch_size, train.size)
    if size < ranks.count:
        raise ValueError(f"a batch of {size} samples cannot be shared among {ranks.count} ranks")
    gap = (
        TRAINED_PER_VALIDATED
        * validation.y.numel()
        / (size * train.take(torch.zeros(1, dtype=torch.long, device=device)).y.numel())
    )
    step = (GraphedStep if device.type == "cuda" and ranks.count == 1 else Step)(
        model, train, settings, periodic, ranks
    )
    at, report = _Position(), 0.0
    clock = Clock(budget, at, ranks, device)
    best = _Best(model, validation, ranks)
    if state := checkpoint.restored:
        model.load_state_dict(state["weights"])
        restore_moments(step.optimizer, state["optimizer"])
        restore_random_state(state["random"], device)
        best.error, best.state = state["best"]["error"], state["best"]["weights"]
        at = _Position(**state["position"])
        clock = Clock(budget, at, ranks, device)
        if at.confirmed and at.paused_at == NEVER:
            step.augment_with(at.confirmed)

    def look_for_symmetries(spent: float) -> None:
        if at.confirmed is None:
            is_due = (
                at.done * size >= symmetries.FEWEST_EPOCHS * train.size
                and best.latest < symmetries.LEARNED * best.untrained
                and best.latest > symmetries.OVERFITTED * best.error_on(train.first(validation.size))
            )
        else:
            is_due = spent >= at.paused_at + symmetries.PAUSE
        if is_due:
            at.confirmed = symmetries.confirm_symmetries(best.error_on, validation, periodic, scales)
            at.tested_error, at.paused_at = best.latest, NEVER
            step.augment_with(at.confirmed)
        elif step.moves and best.latest < symmetries.FALLEN * at.tested_error:
            at.paused_at = spent
            step.augment_with([])

    def save() -> None:
        state = {"weights": model.state_dict(), "optimizer": moments_of(step.optimizer), "position": vars(at)}
        checkpoint.save(
            state | {"best": {"error": best.error, "weights": best.state}, "random": random_state(device)}
        )

    clock.read()
    with (
        best.outlasting_divergence(),
        progress_bar(shown=progress, desc="training", total=1, bar_format=SHARE) as bar,
    ):
        while not (at.is_over or stop.cut_short):
            batch = at.next_batch(train.size, size, device)
            spent = clock.begin_step()
            rate = rise_and_fall(spent, WARM_UP) if settings.schedule == "decay" else 1
            try:
                loss = step(batch, settings.lr * rate)
            except torch.linalg.LinAlgError as error:  # Soap's eigensolver meets a NaN before we do
                raise _diverged(f"the gradients are not finite at step {at.done}") from error
            clock.end_step(reserve=best.seconds)
            if at.is_over or (
                at.done - at.validated >= gap and spent - at.validated_at >= 1 / MOST_VALIDATIONS
            ):
                best.update(at.done)
                at.validated, at.validated_at = at.done, spent
                if settings.augment is None and not at.is_over:
                    look_for_symmetries(spent)
                clock.read()
            if at.elapsed >= report:
                report = at.elapsed + REPORT_SECONDS
                if not math.isfinite(value := ranks.sum(loss).item() / ranks.count):
                    raise _diverged(f"the loss is {value} at step {at.done}")
                bar.set_postfix_str(f"loss {value:.2e}, validation error {best.latest:.2e}", refresh=False)
                bar.update(spent - bar.n)
            if at.is_over or stop.is_asked(device) or checkpoint.is_due(device):
                save()
                clock.read()
        if stop.cut_short:  # after the checkpoint, so that a resumed run validates where an unbroken one does
            best.update(at.done)
    if not stop.cut_short and best.error > DIVERGED * max(best.untrained, best.baseline):
        raise _diverged(f"the validation error rose from {best.untrained:.2g} to {best.error:.2g}")
    model.zero_grad()
    model.load_state_dict(best.state)
    model.eval()
    return Fit(best.error, at.done, clock.read(), at.confirmed or step.moves)


@torch.no_grad()
def apply_in_chunks(model: Module, x: Tensor, progress: bool = False) -> Tensor:
    """The model's output, on the device of ``x``. Only a chunk at a time goes to the model's."""
    device = next(model.parameters()).device
    chunks = x.split(max(1, CHUNK_VALUES // x[0].numel()))
    if progress:
        chunks = progress_bar(chunks, shown=True, unit="chunk")
    return torch.cat([model(chunk.to(device)).to(x.device) for chunk in chunks])


class _Best:
    """The trained weights with the lowest validation error so far."""

    def __init__(self, model: Module, validation: Samples, ranks: Ranks) -> None:
        self.model, self.validation, self.ranks = model, validation, ranks
        self.error = math.inf
        self.state: dict[str, Tensor] = {}
        self.untrained = self.latest = self._validate()
        self.baseline = weighted_errors(0 * validation.y, validation.y, validation.weight).mean().item()

    @contextmanager
    def outlasting_divergence(self) -> Iterator[None]:
        """Training that diverges after it has learned something just ends."""
        try:
            yield
        except FloatingPointError as error:
            if not self.error < USEFUL * self.baseline:
                raise
            warnings.warn(f"{error}. The best weights from before are kept", stacklevel=2)

    def update(self, step: int) -> None:
        self.latest = self._validate()
        if not math.isfinite(self.latest):
            raise _diverged(f"the validation error is {self.latest} at step {step}")
        if self.latest < self.error:
            self.error, self.state = self.latest, deepcopy(self.model.state_dict())

    def error_on(self, samples: Samples) -> float:
        x, y, weight = samples
        error = weighted_errors(apply_in_chunks(self.model.eval(), x), y, weight).mean().item()
        self.model.train()
        return self.ranks.leaders(error, x.device)

    def _validate(self) -> float:
        watch = Clock(Budget(), Position(), self.ranks, self.validation.x.device)
        error = self.error_on(self.validation)
        self.seconds = watch.read()
        return error


@dataclass
class _Position(Position):
    """Also when the run last validated."""

    validated: int = 0
    validated_at: float = 0.0  # as a share of the budget
    order: Tensor | None = None  # of this epoch's samples
    confirmed: list[Move] | None = None  # the symmetries, once they have been tested
    tested_error: float = 0.0
    paused_at: float = NEVER  # when training went on without them, to test them again

    def next_batch(self, count: int, size: int, device: torch.device) -> Tensor:
        """All are of one size, as a CUDA graph needs."""
        first = self.done % (count // size) * size
        if self.order is None or first == 0:
            self.order = torch.randperm(count, device=device)
        return self.order[first : first + size].to(device)


def _diverged(sign: str) -> FloatingPointError:
    return FloatingPointError(f"training diverged: {sign}. Lower the learning rate")
