"""Train any module on normalised pairs of fields, for a set time or number of steps."""

import math
from collections.abc import Iterator
from copy import deepcopy
from time import perf_counter
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from tqdm import tqdm

from tgx.tasks.field_samples import Samples
from tgx.tasks.field_steps import GraphedStep, Step, weighted_errors
from tgx.tasks.operator_settings import OperatorSettings

WARM_UP = 0.02  # of the budget
CHUNK_VALUES = 2**17  # input values in one forward pass of an evaluation
MOST_VALIDATIONS = 50
# A forward pass costs under half a step, so this keeps validation below 3% of the time.
TRAINED_PER_VALIDATED = 16
REPORT_SECONDS = 0.5
DIVERGED = 10  # times the untrained error


class Fit(NamedTuple):
    """The lowest validation error, and what the whole run took."""

    validation_error: float
    steps: int
    seconds: float


@torch.enable_grad()
def fit_fields(
    model: Module,
    train: Samples,
    validation: Samples,
    settings: OperatorSettings,
    *,
    seconds: float = math.inf,
    steps: float = math.inf,
    periodic: bool = True,
    progress: bool = True,
) -> Fit:
    """Train until ``seconds`` or ``steps`` run out, and leave the model at its best, in evaluation mode.

    The model maps ``[batch, channels, *field]`` to the same layout, on the samples' device. Only the
    settings from ``optimizer`` on are read. The batches come from torch's global generator.
    """
    assert settings.batch_size is not None
    assert settings.lr is not None
    size = min(settings.batch_size, len(train.x))
    gap = TRAINED_PER_VALIDATED * len(validation.x) / size
    step = (GraphedStep if train.x.is_cuda else Step)(model, train, settings, periodic)
    start = perf_counter()
    best = _Best(model, validation)
    spent, validated, validated_at, report = 0.0, 0, 0.0, 0.0
    elapsed = perf_counter() - start
    style = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    with tqdm(total=1, bar_format=style, leave=False, disable=None if progress else True) as bar:
        for done, batch in enumerate(_batches(len(train.x), size, train.x.device), 1):
            spent = min(max(elapsed / seconds, (done - 0.5) / steps), 1)
            try:
                loss = step(batch, settings.lr * (_decay(spent) if settings.schedule == "decay" else 1))
            except torch.linalg.LinAlgError as error:  # Soap's eigensolver meets a NaN before we do
                raise _diverged(f"the gradients are not finite at step {done}") from error
            before, elapsed = elapsed, perf_counter() - start
            if done >= steps or elapsed + (elapsed - before) + best.seconds >= seconds:
                break
            if done - validated >= gap and spent - validated_at >= 1 / MOST_VALIDATIONS:
                best.update(done)
                validated, validated_at, elapsed = done, spent, perf_counter() - start
            if elapsed >= report:
                report = elapsed + REPORT_SECONDS
                if not math.isfinite(value := loss.item()):
                    raise _diverged(f"the loss is {value} at step {done}")
                bar.set_postfix_str(f"loss {value:.2e}, validation error {best.latest:.2e}", refresh=False)
                bar.update(spent - bar.n)
    best.update(done)
    if best.error > DIVERGED * max(best.untrained, 1):
        raise _diverged(f"the validation error rose from {best.untrained:.2g} to {best.error:.2g}")
    model.zero_grad()
    model.load_state_dict(best.state)
    model.eval()
    return Fit(best.error, done, perf_counter() - start)


@torch.no_grad()
def apply_in_chunks(model: Module, x: Tensor, progress: bool = False) -> Tensor:
    """The model's output, on the device of ``x``. Only a chunk at a time goes to the model's."""
    device = next(model.parameters()).device
    chunks = x.split(max(1, CHUNK_VALUES // x[0].numel()))
    if progress:
        chunks = tqdm(chunks, unit="chunk", leave=False, disable=None)
    return torch.cat([model(chunk.to(device)).to(x.device) for chunk in chunks])


class _Best:
    """The trained weights with the lowest validation error so far."""

    def __init__(self, model: Module, validation: Samples) -> None:
        self.model, self.validation = model, validation
        self.error = math.inf
        self.untrained = self.latest = self._validate()

    def update(self, step: int) -> None:
        self.latest = self._validate()
        if not math.isfinite(self.latest):
            raise _diverged(f"the validation error is {self.latest} at step {step}")
        if self.latest < self.error:
            self.error, self.state = self.latest, deepcopy(self.model.state_dict())

    def _validate(self) -> float:
        start = perf_counter()
        x, y, weight = self.validation
        error = weighted_errors(apply_in_chunks(self.model.eval(), x), y, weight).mean().item()
        self.model.train()
        self.seconds = perf_counter() - start
        return error


def _batches(count: int, size: int, device: torch.device) -> Iterator[Tensor]:
    while True:  # all of one size, as a CUDA graph needs
        yield from torch.randperm(count, device=device)[: count - count % size].view(-1, size)


def _decay(spent: float) -> float:
    return min(spent / WARM_UP, (1 - spent) / (1 - WARM_UP))


def _diverged(sign: str) -> FloatingPointError:
    return FloatingPointError(f"training diverged: {sign}. Lower the learning rate")
