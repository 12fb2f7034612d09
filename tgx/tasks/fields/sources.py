"""Where a job's samples come from: a generated problem, the user's data, and a test set of its own."""

import os
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgx._checks import check_choice, check_count, naming
from tgx._ops.devices import float64_device
from tgx._storage import StrPath
from tgx.datasets.fields.axes import Layout
from tgx.datasets.fields.problems import PROBLEMS
from tgx.datasets.fields.reading import PLAIN, Pairs, read_pairs
from tgx.models._parts.resolution import check_domain
from tgx.tasks.fields.positions import match_positions
from tgx.tasks.fields.settings import SAMPLES, Problem


def check_source(
    problem: str | None, data: Any, test: Any, layout: Layout, samples: int | None, resolution: int | None
) -> None:
    if (problem is None) == (data is None):
        raise ValueError("give either a problem or data")
    check_choice("problem", problem, Problem)
    check_count("samples", samples, 3, 10**7, optional=True)
    if problem is None and samples is not None:
        raise ValueError("samples is for a generated problem: all of your data is used")
    if problem != "darcy2d" and resolution is not None:
        raise ValueError("resolution is for darcy2d: to thin out your own grid, give subsample")
    about_files = [name for name, value in vars(layout).items() if value != getattr(PLAIN, name)]
    if problem is not None and (about_files := about_files + ["test"] * (test is not None)):
        raise ValueError(f"{about_files[0]} is for your own data: {problem} has its own grid and samples")


def generate(
    problem: str,
    samples: int | None,
    resolution: int | None,
    seed: int,
    root: StrPath | None,
    device: torch.device,
    progress: bool,
) -> tuple[Tensor, Tensor]:
    options = {"seed": seed, "root": root, "device": float64_device(device), "progress": progress}
    sizes = {} if resolution is None else {"resolution": resolution}
    return PROBLEMS[problem](samples or SAMPLES[problem], **options, **sizes)


def read_test(source: Any, layout: Layout, trained: Pairs, points: int | None) -> Pairs:
    """A grid may have another resolution, and trajectories another length."""
    test = read_pairs(source, layout)
    with naming(source) if isinstance(source, str | os.PathLike) else nullcontext():
        sides = range(1 if layout.trajectories else 2)
        is_alike = all(test[side].size(1) == trained[side].size(1) for side in sides)  # type: ignore[union-attr]
        is_fixed = trained.pos is not None or points is not None
        if (
            not is_alike
            or (is_fixed and test.x.shape[2:] != trained.x.shape[2:])
            or (trained.pos is None and test.pos is not None)
        ):
            raise ValueError(f"the test has {test.description}, but training has {trained.description}")
        if trained.pos is None:
            check_domain(tuple(trained.x.shape[2:]), tuple(test.x.shape[2:]))
        elif test.pos is not None and (rows := match_positions(trained.pos, test.pos, test.x)) is not None:
            return test._replace(x=test.x[..., rows], y=test.y[..., rows])
    return test


def scatter(pairs: Pairs, count: int, seed: int) -> Pairs:
    """Keep random points of the grid, at their indices over its longest side."""
    if pairs.pos is not None:
        raise ValueError("points picks from a grid, but pos makes these scattered points already")
    grid = pairs.x.shape[2:]
    if count > grid.numel():
        raise ValueError(f"cannot pick {count} points from a grid of {grid.numel()}")
    kept = np.sort(np.random.default_rng([seed, 1]).choice(grid.numel(), count, replace=False))
    pos = torch.from_numpy(np.stack(np.unravel_index(kept, grid), 1) / max(grid))
    return pairs._replace(x=pairs.x.flatten(2)[:, :, kept], y=pairs.y.flatten(2)[:, :, kept], pos=pos)
