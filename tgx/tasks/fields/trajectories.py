"""Learn one step in time from trajectories, by training on short rollouts."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from tgx.tasks.fields.samples import CONSTANT_SCALE, Normalization, Samples, fit_normalization

ROLLOUT = 2  # steps that a training sample runs for, by default
CHUNK_VALUES, FEWEST_IN_CHUNK = 2**22, 8
VALIDATED_STEPS = 16  # of a rollout. Longer trajectories are cut into pieces of this length


class Windows(NamedTuple):
    """Every run of ``steps`` steps in normalised ``states``, which are ``[samples, time, channels, *field]``.

    It serves as ``Samples`` whose targets hold the times along their channels, without a copy for each run.
    """

    states: Tensor
    weight: Tensor  # of each trajectory
    steps: int

    @property
    def size(self) -> int:
        return len(self.states) * (self.states.size(1) - self.steps)

    def take(self, index: Tensor) -> Samples:
        starts = self.states.size(1) - self.steps
        return self._at(index // starts, index % starts, self.steps)

    def to(self, device: torch.device) -> "Windows":
        return Windows(self.states.to(device), self.weight.to(device), self.steps)

    def first(self, count: int) -> Samples:
        """So many pieces as validation takes them, which do not overlap."""
        steps = validated_steps(self.states.size(1) - 1)
        index = torch.arange(min(count, len(self.states) * ((self.states.size(1) - 1) // steps)))
        index = index.to(self.states.device)
        return self._at(index % len(self.states), index // len(self.states) * steps, steps)

    def _at(self, sample: Tensor, start: Tensor, steps: int) -> Samples:
        times = (
            sample[:, None] * self.states.size(1)
            + start[:, None]
            + torch.arange(steps + 1, device=start.device)
        )
        run = self.states.flatten(0, 1).index_select(0, times.flatten()).unflatten(0, times.shape)
        return Samples(
            run[:, 0], run[:, 1:].flatten(1, 2), self.weight.index_select(0, sample).repeat(1, steps, 1, 1)
        )


class Rollout(Module):
    """Applies ``step`` again and again, and gives the states along the channels."""

    def __init__(self, step: Module, trained_steps: int, evaluated_steps: int) -> None:
        super().__init__()
        self.step, self.steps = step, {True: trained_steps, False: evaluated_steps}

    def forward(self, x: Tensor) -> Tensor:
        states = [x]
        for _ in range(self.steps[self.training]):
            states.append(self.step(states[-1]).view_as(x))
        return torch.cat(states[1:], 1)


def validated_steps(steps: int) -> int:
    return min(steps, VALIDATED_STEPS)


def some_states(x: Tensor, y: Tensor, samples: Tensor) -> Tensor:
    """Five of each trajectory's, from the first to the last, which stand for all in statistics."""
    later = y.unflatten(1, (-1, x.size(1)))
    times = sorted({(later.size(1) - 1) * quarters // 4 for quarters in range(1, 5)})
    return torch.cat([x[samples], *(later[samples, time] for time in times)])


def changes_of(x: Tensor, y: Tensor, samples: Tensor) -> tuple[Tensor, Tensor]:
    """A state of each trajectory, at times that go round, and its change in the next step."""
    later = y.unflatten(1, (-1, x.size(1)))
    time = torch.arange(len(samples)) % later.size(1)
    state = later[samples, time - 1]
    state[time == 0] = x[samples[time == 0]]
    return state, later[samples, time] - state


def normalize_trajectories(
    x: Tensor, y: Tensor, parts: list[Tensor], steps: int
) -> tuple[Normalization, Tensor, list[Windows]]:
    """The scales of the first part's states, the size of a step's change in those units, and the windows.

    An error counts against the whole trajectory's size, or a decayed end would outweigh the rest.
    """
    frames, times = some_states(x, y, parts[0]), 1 + y.size(1) // x.size(1)
    scales, windows = fit_normalization(frames, frames), []
    del frames
    for part in parts:
        states, weights = torch.empty(len(part), times, *x.shape[1:]), []
        count = max(FEWEST_IN_CHUNK, CHUNK_VALUES // states[0].numel())
        for chunk, own in zip(part.split(count), states.split(count), strict=True):
            raw = torch.cat([x[chunk], y[chunk]], 1).unflatten(1, (times, -1)).transpose(1, 2)
            normalized, _, weight = scales.apply(raw, raw)
            own.copy_(normalized.transpose(1, 2))
            weights.append(weight * times**0.5)
        windows.append(Windows(states, torch.cat(weights), steps))
    squares = sum(each.diff(dim=0).transpose(0, 1).flatten(1).square().mean(1) for each in windows[0].states)
    return scales, torch.sqrt(squares / len(parts[0])).clamp(min=CONSTANT_SCALE), windows  # type: ignore[arg-type]
