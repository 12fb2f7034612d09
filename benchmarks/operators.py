"""The multiscale network, a plain CNN and neuraloperator's FNO, trained by one loop for equal time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
import tyro
from neuralop.models import FNO
from torch import Tensor, nn

from benchmarks.timing import median_times
from tgx.datasets import nlse1d
from tgx.datasets.fields.reading import read_pairs
from tgx.graph import periodic_grid
from tgx.models import MNN
from tgx.tasks.budget import Budget
from tgx.tasks.fields.fitting import apply_in_chunks, fit_fields
from tgx.tasks.fields.samples import fit_normalization, split_samples
from tgx.tasks.fields.scores import relative_errors
from tgx.tasks.fields.settings import SAMPLES, OperatorSettings, resolve
from tgx.tasks.runtime import choose_device
from tgx.tasks.soap_matrices import as_real

TRIALS = [("soap", 1e-2), ("soap", 3e-3), ("adam", 3e-3)]  # every model tries each, and keeps its best
TIMED_BATCH = 200

Fields = tuple[Tensor, Tensor]
Builders = dict[str, Callable[[], nn.Module]]


def plain_cnn(conv: Callable[[int, int], nn.Module], channels: int, depth: int) -> nn.Module:
    layers = []
    for before, after in pairwise([1, *[channels] * (depth - 1), 1]):
        layers += [conv(before, after), nn.GELU()]
    return nn.Sequential(*layers[:-1])


def tuned_mnn(shape: tuple[int, ...], leaf: int, boundary: str, settings: OperatorSettings) -> MNN:
    tree = periodic_grid(shape, leaf, boundary=boundary)
    return MNN(tree, settings.rank, settings.depth, nested=settings.nested, act=settings.activation)


def compare(builders: Builders, sets: list[Fields], settings: OperatorSettings, seconds: float, device: str):
    """``sets`` are for training, validation and the test."""
    normalization = fit_normalization(*sets[0])
    train, validation, test = (normalization.apply(*pair).to(device) for pair in sets)
    chosen = {}
    for name, build in builders.items():
        runs = []
        for optimizer, lr in TRIALS:
            torch.manual_seed(0)
            model, trial = build().to(device), replace(settings, optimizer=optimizer, lr=lr)
            try:
                fit = fit_fields(model, train, validation, trial, Budget(seconds))
            except FloatingPointError as error:
                print(f"  {name}, {optimizer} at {lr}: {error}")
                continue
            print(f"  {name}, {optimizer} at {lr}: validation {fit.validation_error:.2e}, {fit.steps} steps")
            runs.append((fit.validation_error, model))
        chosen[name] = min(runs, key=lambda run: run[0])[1]

    jobs = {name: partial(model, train.x[:TIMED_BATCH]) for name, model in chosen.items()}
    with torch.no_grad():
        times = median_times(jobs, device, 15)
    print(f"  model   test error   parameters   ms for {TIMED_BATCH} fields")
    for name, model in chosen.items():
        prediction = apply_in_chunks(model, test.x).cpu() * normalization.y_std + normalization.y_mean
        error = relative_errors(prediction, sets[2][1]).mean()
        size = sum(as_real(parameter).numel() for parameter in model.parameters())
        print(f"  {name:5}{error:13.2e}{size:13,}{times[name]:12.1f}")


def on_nlse1d(root: Path, seconds: float, device: str) -> None:
    x, y = (fields[:, None] for fields in nlse1d(SAMPLES["1d"], root=root))
    settings = resolve("tuned", "1d", OperatorSettings(), symmetric=True)
    window = partial(nn.Conv1d, kernel_size=41, padding="same", padding_mode="circular")
    builders = {
        "MNN": partial(tuned_mnn, (320,), 5, "periodic", settings),
        "CNN": partial(plain_cnn, window, 12, 8),  # just deep enough for each point to see all others
        "FNO": partial(FNO, (32,), 1, 1, 24, positional_embedding=None),  # the map commutes with shifts
    }
    print("nlse1d")
    compare(builders, [(x[part], y[part]) for part in split_samples(len(x), 0)], settings, seconds, device)


def on_darcy(folder: Path, seconds: float, device: str) -> None:
    (x, y), test = (read_pairs(folder / f"darcy_{part}_16.pt")[:2] for part in ("train", "test"))
    settings = resolve("tuned", "2d", OperatorSettings(), symmetric=False)
    builders = {
        "MNN": partial(tuned_mnn, (16, 16), 4, "zero", settings),
        "CNN": partial(plain_cnn, partial(nn.Conv2d, kernel_size=5, padding="same"), 16, 8),
        "FNO": partial(FNO, (12, 12), 1, 1, 24),
    }
    held = len(x) // 10
    print("Darcy flow, 16 × 16")
    compare(builders, [(x[held:], y[held:]), (x[:held], y[:held]), test], settings, seconds, device)


def main(darcy: Path, minutes: float = 0.75, root: Path = Path("data"), device: str | None = None) -> None:
    """
    Args:
        darcy: A folder with neuraloperator's darcy_train_16.pt and darcy_test_16.pt.
        minutes: The time for each of a model's three trials.
        root: Where nlse1d is cached.
        device: By default CUDA, where present.
    """
    device = str(choose_device(device))
    on_darcy(darcy, 60 * minutes, device)
    on_nlse1d(root, 60 * minutes, device)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
