"""Train a ``ShapeMatcher`` for a set time or number of steps."""

import math
import warnings
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from tqdm import tqdm

from tgx.models.shape_inputs import Inputs
from tgx.models.shape_matcher import ShapeMatcher
from tgx.tasks.shape_copies import Copy, make_copies
from tgx.tasks.soap import Soap

PREPARING = 0.25  # of the time; twice that if some shape has no copy yet
MOST_COPIES = 2000  # unless there are more shapes
STEPS_PER_COPY = 8
REMESHED = 0.6  # of the steps
CLASSES = 2048  # that a step tells apart
WARM_UP = 0.03
DECAY = 0.05
RATES = {"diffusion": 1.2e-2, "paper": 3e-3, "extrinsic": 3e-3}


class Fit(NamedTuple):
    steps: int
    copies: int
    seconds: float


@torch.enable_grad()
def fit_shapes(
    model: ShapeMatcher,
    shapes: list[Data],
    *,
    seconds: float,
    steps: float,
    lr: float | None,
    augment: bool,
    seed: int,
    cache: Path | None,
    progress: bool,
) -> Fit:
    """Prepare copies and train on them until ``seconds`` or ``steps`` run out. The time covers both."""
    start = perf_counter()
    style = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    with tqdm(
        desc="preparing", total=1, bar_format=style, leave=False, disable=None if progress else True
    ) as bar:
        wanted = max(len(shapes), int(min(MOST_COPIES, min(steps, 1e9) // STEPS_PER_COPY)) * augment)
        copies: list[Copy] = []
        for copy in islice(make_copies(model, shapes, augment, seed, cache), wanted):
            copies.append(copy)
            spent = (perf_counter() - start) / seconds
            bar.set_postfix_str(f"{len(copies)} copies", refresh=False)
            bar.update(min(max(spent, PREPARING * len(copies) / wanted), 1) - bar.n)
            if spent > PREPARING * (1 if len(copies) >= len(shapes) else 2):
                break
        if len(copies) < len(shapes):
            warnings.warn(
                f"there was time to prepare only {len(copies)} of {len(shapes)} shapes", stacklevel=1
            )

        bar.set_description_str("training")
        step = _Step(model.train(), RATES[model.design] if lr is None else lr)
        shown, begun = bar.n, perf_counter()
        left, elapsed = max(seconds - (begun - start), 1e-9), 0.0
        for done, inputs in zip(count(1), _draws(copies)):
            spent = min(max(elapsed / left, (done - 0.5) / steps), 1)
            loss = step(model._moved(inputs), min(spent / WARM_UP, (1 - spent) / (1 - WARM_UP)))
            bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
            bar.update(shown + (1 - shown) * spent - bar.n)
            before, elapsed = elapsed, perf_counter() - begun
            if done >= steps or elapsed + (elapsed - before) >= left:
                break
    model.zero_grad()
    with torch.no_grad():
        if not model.eval()(model._moved(inputs), torch.arange(1, device=step.device)).isfinite().all():
            raise FloatingPointError("training diverged in its last step. Lower the learning rate")
    return Fit(done, len(copies), perf_counter() - start)


def _draws(copies: list[Copy]) -> Iterator[Inputs]:
    kept, remeshed = ([copy for copy in copies if copy.remeshed == kind] or copies for kind in (False, True))
    while True:
        pool = remeshed if torch.rand(()) < REMESHED else kept
        yield pool[int(torch.randint(len(pool), ()))].inputs


class _Step:
    """The diffusion design takes SOAP and a falling rate; the published ones keep their constant Adam."""

    def __init__(self, model: ShapeMatcher, lr: float) -> None:
        self.model, self.lr, self.tuned = model, lr, model.design == "diffusion"
        self.device = model.template_face.device
        self.optimizers: list[torch.optim.Optimizer]
        if self.tuned:
            classes = torch.optim.AdamW(model.classes.parameters(), lr, weight_decay=DECAY, fused=True)
            self.optimizers = [Soap(model.network, lr), classes]
            named = model.network.named_parameters()
            self.decayed = [p for name, p in named if p.dim() > 1 and name.endswith((".weight", ".g"))]
        else:
            self.optimizers = [torch.optim.Adam(model.parameters(), lr, weight_decay=5e-5, fused=True)]

    def __call__(self, inputs: Inputs, schedule: float) -> float:
        labels = inputs["labels"]
        rows = torch.randperm(len(labels), device=labels.device)[: CLASSES // 4 if self.tuned else CLASSES]
        classes, target = _sample_classes(labels[rows], self.model.classes.out_features)
        self.model.zero_grad()
        logits = self.model(inputs, rows, classes)
        loss = cross_entropy(logits, target)
        if not math.isfinite(value := loss.item()):
            raise FloatingPointError(f"training diverged: the loss is {value}. Lower the learning rate")
        loss.backward()
        rate = self.lr * schedule if self.tuned else self.lr
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
        if self.tuned:
            with torch.no_grad():
                for parameter in self.decayed:
                    parameter.mul_(1 - rate * DECAY)
        return value


def _sample_classes(labels: Tensor, vertices: int) -> tuple[Tensor | None, Tensor]:
    """The labels and random other vertices, and each label's place among them. None stands for all."""
    if vertices <= CLASSES:
        return None, labels
    others = torch.randint(vertices, (CLASSES - len(labels),), device=labels.device)
    classes, places = torch.cat([labels, others]).unique(return_inverse=True)
    return classes, places[: len(labels)]
