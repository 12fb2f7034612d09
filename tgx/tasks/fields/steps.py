"""One optimiser step on a batch of fields: eager on the CPU, and replayed from a graph on CUDA."""

import math
import warnings
from collections import Counter
from collections.abc import Callable
from operator import call
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module

from tgx._internals import scale_each
from tgx.distributed.ranks import ALONE, Ranks
from tgx.tasks.fields.augmentation import Move, all_moves, augment
from tgx.tasks.fields.samples import Samples
from tgx.tasks.fields.settings import OperatorSettings
from tgx.tasks.fields.trajectories import Windows
from tgx.tasks.soap import Soap

EAGER_STEPS = 3  # these compile the kernels and allocate the optimiser's state, which a capture cannot


def weighted_errors(output: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """Each sample's error, from normalised fields and the ``weight`` of ``Samples``."""
    differences = (output - y).reshape(*weight.shape[:3], -1) * weight
    return torch.linalg.vector_norm(differences.flatten(2), dim=2).mean(1)


class Step:
    """Called with the indices of a batch and a learning rate, it trains on them and returns the loss.

    Ranks all draw the same batch and its augmentation, and each takes its share of the samples.
    """

    replay: "Replay | None" = None

    def __init__(
        self,
        model: Module,
        train: Samples | Windows,
        settings: OperatorSettings,
        periodic: bool,
        ranks: Ranks = ALONE,
    ) -> None:
        self.model, self.ranks = ranks.replicate(model), ranks
        self.train, self.settings, self.weights = train, settings, list(model.parameters())
        self.moves = all_moves(tuple(train.first(1).x.shape[2:]), periodic) if settings.augment else []
        self.optimizer = _make_optimizer(model, settings, train.weight.device, self.replay)

    def augment_with(self, moves: list[Move]) -> None:
        self.moves = moves

    def __call__(self, batch: Tensor, lr: float) -> Tensor:
        self._begin(lr)
        self.optimizer.zero_grad()
        loss = self._backward(batch)
        self.optimizer.step()
        return loss

    @torch.no_grad()
    def _begin(self, lr: float) -> None:
        self._set_lr(lr)
        if self.settings.weight_decay:
            scale_each(self.weights, math.exp(-lr * self.settings.weight_decay))  # type: ignore[arg-type]

    def _set_lr(self, lr: float) -> None:
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(lr)
            else:
                group["lr"] = lr

    def _backward(self, batch: Tensor) -> Tensor:
        x, y, weight = self.train.take(batch)
        if self.moves:
            x, y = augment(x, y, self.moves)
        count = self.ranks.count
        x, y, weight = (tensor[self.ranks.rank :: count] for tensor in (x, y, weight))
        output = self.model(x)
        loss = (
            F.mse_loss(output, y)
            if self.settings.loss == "mse"
            else weighted_errors(output, y, weight).mean()
        )
        (loss * (count * len(x) / len(batch))).backward()  # shares may be uneven, and DDP takes their mean
        return loss.detach()


class GraphedStep(Step):
    """The same from CUDA graphs, which hold all but the eigensolves of ``Soap``. It runs in one process."""

    replay: "Replay"

    def __init__(self, *arguments: Any) -> None:
        self.replay, self.batch = Replay(), torch.empty(0)
        super().__init__(*arguments)

    def __call__(self, batch: Tensor, lr: float) -> Tensor:
        with torch.cuda.device(batch.device):
            torch.cuda.synchronize()  # or the queue would run on, long after the clock has stopped
            self._begin(lr)
            self.batch = self.batch.copy_(batch) if len(self.batch) else batch.clone()
            loss = self.replay(self._train)
            if isinstance(self.optimizer, Soap):
                self.optimizer.step()
        return loss

    def augment_with(self, moves: list[Move]) -> None:
        super().augment_with(moves)
        self.replay.forget(self._train)

    def _train(self) -> Tensor:
        self.optimizer.zero_grad()  # the graph then owns the gradients, and each replay overwrites them
        loss = self._backward(self.batch)
        if not isinstance(self.optimizer, Soap):
            self.optimizer.step()
        return loss


class Replay:
    """Calls a function, and after its first few calls replays a CUDA graph of it.

    The function must do the same work on the same memory each time, and never wait for the host.
    """

    def __init__(self) -> None:
        # By name: a bound method would make a cycle, and a graph must not be collected in another's capture.
        self.calls: Counter[str] = Counter()
        self.captured: dict[str, tuple[torch.cuda.CUDAGraph, Any]] = {}

    def __call__(self, function: Callable[[], Any]) -> Any:
        name = function.__qualname__
        self.calls[name] += 1
        if self.calls[name] <= EAGER_STEPS:
            return _warm_up(function)
        if name not in self.captured:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.Stream()):
                self.captured[name] = graph, function()
        graph, result = self.captured[name]
        graph.replay()
        return result

    def forget(self, function: Callable[[], Any]) -> None:
        """The function's work has changed."""
        self.calls.pop(function.__qualname__, None)
        self.captured.pop(function.__qualname__, None)


def _warm_up(function: Callable[[], Any]) -> Any:
    """On a side stream, as a capture needs."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*constructed with capturable=True")
        result = function()
    torch.cuda.synchronize()
    return result


def _make_optimizer(
    model: Module, settings: OperatorSettings, device: torch.device, replay: Replay | None
) -> torch.optim.Optimizer:
    assert settings.lr is not None
    if settings.optimizer == "soap":
        return Soap(model, settings.lr, replay or call)
    graphed = replay is not None
    lr = torch.tensor(settings.lr, device=device) if graphed else settings.lr  # a graph would freeze a float
    if settings.optimizer == "nadam":
        return torch.optim.NAdam(model.parameters(), lr, capturable=graphed, foreach=True)
    real = not any(parameter.is_complex() for parameter in model.parameters())  # all that fused Adam takes
    return torch.optim.Adam(model.parameters(), lr, capturable=graphed, fused=real, foreach=not real)
