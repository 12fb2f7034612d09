"""One optimiser step on a batch of fields: eager on the CPU, and replayed from a graph on CUDA."""

import warnings

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module

from tgx.distributed.ranks import ALONE, Ranks
from tgx.tasks.fields.augmentation import augment
from tgx.tasks.fields.samples import Samples
from tgx.tasks.fields.settings import OperatorSettings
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

    def __init__(
        self, model: Module, train: Samples, settings: OperatorSettings, periodic: bool, ranks: Ranks = ALONE
    ) -> None:
        self.model, self.ranks = ranks.replicate(model), ranks
        self.train, self.settings, self.periodic = train, settings, periodic
        self.optimizer = _make_optimizer(model, settings, train.x.device)

    def __call__(self, batch: Tensor, lr: float) -> Tensor:
        self._set_lr(lr)
        self.optimizer.zero_grad()
        loss = self._backward(batch)
        self.optimizer.step()
        return loss

    def _set_lr(self, lr: float) -> None:
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(lr)
            else:
                group["lr"] = lr

    def _backward(self, batch: Tensor) -> Tensor:
        x, y, weight = (tensor.index_select(0, batch) for tensor in self.train)
        if self.settings.augment:
            x, y = augment(x, y, self.periodic)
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
    """The same from a CUDA graph, which holds the optimiser too unless that is ``Soap``."""

    calls = 0

    def __call__(self, batch: Tensor, lr: float) -> Tensor:
        self.calls += 1
        with torch.cuda.device(batch.device):
            torch.cuda.synchronize()  # or the queue would run on, long after the clock has stopped
            if self.calls <= EAGER_STEPS:
                # A capture must be warmed up on a side stream.
                with torch.cuda.stream(torch.cuda.Stream()), warnings.catch_warnings():
                    warnings.filterwarnings("ignore", ".*constructed with capturable=True")
                    loss = super().__call__(batch, lr)
                torch.cuda.synchronize()
                return loss
            if self.calls == EAGER_STEPS + 1:
                self._capture(batch)
            self._set_lr(lr)
            self.batch.copy_(batch)
            self.graph.replay()
            if isinstance(self.optimizer, Soap):
                self.optimizer.step()
        return self.loss

    def _capture(self, batch: Tensor) -> None:
        self.batch, self.graph = batch.clone(), torch.cuda.CUDAGraph()
        self.optimizer.zero_grad()  # the graph then owns the gradients, and each replay overwrites them
        with torch.cuda.graph(self.graph, stream=torch.cuda.Stream()):
            self.loss = self._backward(self.batch)
            if not isinstance(self.optimizer, Soap):
                self.optimizer.step()


def _make_optimizer(model: Module, settings: OperatorSettings, device: torch.device) -> torch.optim.Optimizer:
    assert settings.lr is not None
    if settings.optimizer == "soap":
        return Soap(model, settings.lr)
    cuda = device.type == "cuda"
    lr = torch.tensor(settings.lr, device=device) if cuda else settings.lr  # a graph would freeze a float
    if settings.optimizer == "nadam":
        return torch.optim.NAdam(model.parameters(), lr, capturable=cuda, foreach=True)
    real = not any(parameter.is_complex() for parameter in model.parameters())  # all that fused Adam takes
    return torch.optim.Adam(model.parameters(), lr, capturable=cuda, fused=real, foreach=not real)
