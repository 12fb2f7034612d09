"""The deep recipe beside neuraloperator's FNO and a residual U-Net, at equal time.

All three go through ``train_operator``, so they share the split, the optimiser, the search for symmetries and
the rollouts. Each peer first tries four settings, and keeps the best by validation error. tgx keeps its
defaults. Run it again to resume: a finished cell is kept.
"""

import json
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
import tyro
from neuralop.models import FNO
from torch import Tensor, nn

from tgx._storage import write_atomically
from tgx.datasets.fields.reading import read_pairs
from tgx.graph import periodic_grid
from tgx.models._parts.field_network import FieldNetwork
from tgx.tasks import TrainedOperator, predict_operator, train_operator
from tgx.tasks.fields.scores import relative_errors
from tgx.tasks.soap_matrices import as_real

RATES = 3e-3, 1e-2
TRIAL_SHARE = 0.075  # of the time of the final run

Builder = Callable[[], nn.Module]


class UNet(nn.Module):
    """Residual blocks on a 2D grid with its coordinates. With one width it is a plain residual CNN."""

    def __init__(self, widths: list[int], blocks: int) -> None:
        super().__init__()
        conv = partial(nn.Conv2d, kernel_size=3, padding=1)

        def stage(width: int) -> nn.ModuleList:
            pairs = (nn.Sequential(conv(width, width), nn.GELU(), conv(width, width)) for _ in range(blocks))
            return nn.ModuleList(pairs)

        self.lift = conv(3, widths[0])
        self.down, self.up = nn.ModuleList(map(stage, widths)), nn.ModuleList(map(stage, widths[:-1]))
        self.widen = nn.ModuleList(map(partial(conv, stride=2), widths, widths[1:]))
        self.narrow = nn.ModuleList(map(partial(nn.Conv2d, kernel_size=1), widths[1:], widths))
        self.head = nn.Sequential(nn.Conv2d(widths[0], widths[0], 1), nn.GELU(), nn.Conv2d(widths[0], 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        axes = (2 * torch.arange(size, device=x.device) / size - 1 for size in x.shape[2:])
        where = torch.stack(torch.meshgrid(*axes, indexing="ij")).expand(len(x), -1, -1, -1)
        x = torch.cat([x, where], 1).contiguous(memory_format=torch.channels_last)
        return self.head(self._from_level(self.lift(x), 0))

    def _from_level(self, x: Tensor, level: int) -> Tensor:
        for block in self.down[level]:
            x = x + block(x)
        if level < len(self.up):
            coarse = self.narrow[level](self._from_level(self.widen[level](x), level + 1))
            x = x + F.interpolate(coarse, x.shape[2:], mode="bilinear")
            for block in self.up[level]:
                x = x + block(x)
        return x


class PlainFNO(FNO):
    state_dict = nn.Module.state_dict  # its own adds an entry that a module around it cannot load


class Peer(FieldNetwork):
    """Another network in the place of tgx's."""

    def __init__(
        self, build: Builder, x: Tensor, _y: Tensor, _pos: None, leaf: Any, boundary: Any, *rest: Any
    ):
        super().__init__(periodic_grid(x.shape[2:], leaf, boundary=boundary), 1, 1, None, rest[-1], depth=1)
        self.network = build()

    def _map(self, x: Tensor) -> Tensor:
        return self.network(x.mT.unflatten(2, self.tree.field_shape)).flatten(2).mT


def fno(modes: tuple[int, ...], width: int, **options: Any) -> tuple[str, Builder]:
    return f"{modes[0]} modes, width {width}", partial(PlainFNO, modes, 1, 1, width, **options)


def unet(widths: list[int], blocks: int) -> tuple[str, Builder]:
    return f"widths {widths}", partial(UNet, widths, blocks)


# The FNO pads a grid with walls, here to sizes that suit the FFT.
SIZES = {
    "darcy16": {
        "fno": [fno((12, 12), width, domain_padding=0.125) for width in (16, 32)],
        "cnn": [unet([24], 6), unet([16, 24, 32], 1)],
    },
    "darcy85": {
        "fno": [fno((16, 16), 16, domain_padding=3 / 85), fno((24, 24), 32, domain_padding=3 / 85)],
        "cnn": [unet([8, 16, 24, 32, 32], 1), unet([16, 24, 32, 48, 48], 1)],
    },
    "burgers": {"fno": [fno((16,), width, positional_embedding=None) for width in (16, 32)]},
}


def job_of(name: str, folder: Path, root: Path) -> dict[str, Any]:
    if name == "darcy85":
        return {"problem": "darcy2d", "root": root}
    stem, boundary = ("darcy", "zero") if name == "darcy16" else ("burgers", "periodic")
    files = {"data": folder / f"{stem}_train_16.pt", "test": folder / f"{stem}_test_16.pt"}
    return files | {"boundary": boundary, "trajectories": name == "burgers"}


def train_peer(build: Builder, **job: Any) -> TrainedOperator:
    with patch("tgx.tasks.fields.training.build_network", partial(Peer, build)):
        return train_operator(**job)


def tune_and_train(
    sizes: list[tuple[str, Builder]], minutes: float, **job: Any
) -> tuple[str, TrainedOperator]:
    trials = []
    for (size, build), lr in product(sizes, RATES):
        error = train_peer(build, minutes=TRIAL_SHARE * minutes, lr=lr, **job).validation_error
        print(f"  {size}, rate {lr}: validation {error:.3g}", flush=True)
        trials.append((error, f"{size}, rate {lr}", build, lr))
    _, chosen, build, lr = min(trials, key=lambda trial: trial[0])
    return chosen, train_peer(build, minutes=minutes, lr=lr, **job)


@torch.no_grad()
def errors_on(file: Path, model: FieldNetwork) -> dict[str, float]:
    """On a finer grid: through tgx's resampling, and for a peer also as it runs by itself."""
    x, y = read_pairs(file)[:2]
    errors = {"32 × 32, resampled": relative_errors(predict_operator(model, x)[:, None], y).mean().item()}
    if isinstance(model, Peer):
        own = model.network((x - model.x_mean) / model.x_std) * model.y_std + model.y_mean
        errors["32 × 32, as it is"] = relative_errors(own, y).mean().item()
    return errors


def main(
    folder: tyro.conf.Positional[Path],
    problems: tuple[str, ...] = tuple(SIZES),
    models: tuple[str, ...] = ("tgx", "fno", "cnn"),
    minutes: float = 10,
    root: Path = Path("data"),
    device: str | None = None,
) -> None:
    """
    Args:
        folder: Holds neuraloperator's darcy and burgers files of size 16, and darcy_test_32.pt.
        problems: The data sets.
        models: The networks.
        minutes: The time of each final run.
        root: Where darcy2d and the finished cells are kept.
        device: By default CUDA, where present.
    """
    root.mkdir(exist_ok=True)
    for problem, name in product(problems, models):
        if name != "tgx" and name not in SIZES[problem]:
            continue
        if not (file := root / f"operators-{problem}-{name}-{minutes:g}-{device}.json").exists():
            job = job_of(problem, folder, root) | {"minutes": minutes, "device": device, "progress": False}
            size, result = (
                ("defaults", train_operator(**job))
                if name == "tgx"
                else tune_and_train(SIZES[problem][name], **job)
            )
            cell = {"size": size, "test": result.relative_error, "validation": result.validation_error}
            cell |= errors_on(folder / "darcy_test_32.pt", result.model) if problem == "darcy16" else {}
            cell |= {"weights": sum(as_real(each).numel() for each in result.model.parameters())}
            write_atomically(
                file, json.dumps(cell | {"steps": result.steps, "symmetries": result.symmetries}).encode()
            )
        print(problem, name, json.loads(file.read_text()), flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
