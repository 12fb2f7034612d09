"""Train and score a multiscale network on pairs of fields."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from tgx._storage import StrPath
from tgx.datasets.fields import Pairs, read_pairs
from tgx.datasets.problems import PROBLEMS
from tgx.distributed.ranks import Ranks
from tgx.graph import cluster_tree, periodic_grid
from tgx.graph.grid import fitting_leaves
from tgx.models import MNN
from tgx.tasks import outputs
from tgx.tasks.arguments import MINUTES, check_budget, check_choice, check_count
from tgx.tasks.checkpoints import Checkpoint, check_interval, fingerprint
from tgx.tasks.field_samples import fit_normalization, relative_errors, split_samples
from tgx.tasks.field_training import apply_in_chunks, fit_fields
from tgx.tasks.operator_settings import (
    SAMPLES,
    Boundary,
    OperatorSettings,
    Problem,
    Recipe,
    resolve,
)
from tgx.tasks.runtime import Device, check_seed, choose_device, seeded
from tgx.tasks.stopping import Stop

BEST_LEAF = 4.5


@dataclass(frozen=True, kw_only=True)
class TrainedOperator:
    """The errors are means of ‖û - u‖ / ‖u‖; ``relative_error`` is on the test samples."""

    relative_error: float
    validation_error: float
    parameters: int
    steps: int
    seconds: float
    settings: dict[str, Any]
    model: MNN = field(repr=False)


def train_operator(
    problem: Problem | None = None,
    *,
    data: StrPath | Sequence[Any] | None = None,
    out: StrPath | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    recipe: Recipe = "tuned",
    boundary: Boundary | None = None,
    dim: int | None = None,
    points: int | None = None,
    samples: int | None = None,
    root: StrPath | None = "data",
    plot: StrPath | None = None,
    seed: int = 0,
    device: Device = None,
    progress: bool = True,
    checkpoint: StrPath | None = None,
    checkpoint_seconds: float | None = None,
    distributed: bool = False,
    **settings: Any,
) -> TrainedOperator:
    """Train an ``MNN``, keep its best weights by validation error, and score them on held-out test samples.

    Args:
        problem: ``"nlse1d"``, ``"nlse2d"``, ``"ks1d"`` or ``"ks2d"``.
        data: Or your own: ``(x, y)``, ``(x, y, pos)``, or an ``.npz`` or ``.pt`` file with those names.
        out: Where to write the model, which takes and gives raw fields.
        minutes: The training time, by default 10.
        steps: Or a number of steps, for a run that can be repeated.
        recipe: ``"tuned"`` or ``"paper"``.
        boundary: A grid's: ``"periodic"``, the default, or ``"zero"``.
        dim: How many trailing axes of ``data`` are the grid. By default the shapes decide.
        points: Keep this many random points of the grid, and treat them as scattered.
        samples: How many to generate of ``problem``: by default 20000 in 1D and 4000 in 2D.
        root: The folder that they are cached in, or None for no cache.
        plot: Where to draw a test prediction beside the truth.
        seed: Fixes the generated samples, the split, the points, the weights and the batches.
        device: By default CUDA, where present.
        progress: Whether to show progress on stderr.
        checkpoint, checkpoint_seconds: As for ``classify``.
        distributed: Train with DDP on the ranks of the default process group, which share each batch. All of
            them make this call with the same arguments, and rank 0 writes the files.
        settings: Replacements for the recipe, named as the flags of ``tgx operator train``: ``rank``, ...

    Raises:
        FloatingPointError: Training diverged.
    """
    given = OperatorSettings(**settings)
    given.check()
    check_budget(minutes, steps)
    check_choice("recipe", recipe, Recipe)
    check_choice("boundary", boundary, Boundary)
    check_count("points", points, 1, 10**9)
    _check_source(problem, data, dim, samples)
    if points is not None:
        _check_scattered(given, boundary)
    check_seed(seed)
    device = choose_device(device)
    check_interval(checkpoint, checkpoint_seconds)
    ranks = Ranks(distributed)
    progress = progress and ranks.leads
    sources = [os.path.expanduser(data)] if isinstance(data, str | os.PathLike) else []
    outputs.check_outputs([out, plot, checkpoint], sources, ranks)
    outputs.check_figure(plot)

    if problem is not None:
        count = samples or SAMPLES[problem[-2:]]
        with ranks.leader_first():
            data = PROBLEMS[problem](count, seed=seed, root=root, device=device, progress=progress)
    assert data is not None
    pairs = read_pairs(data, dim)
    if points is not None:
        pairs = _scatter(pairs, points, seed)
    x, y, pos, channel_axis = pairs
    train, validation, test = split_samples(len(x), seed)
    layout = f"{x.dim() - 2}d" if pos is None else "scattered"
    chosen = resolve(recipe, layout, given, symmetric=problem is not None)
    if pos is not None:
        _check_scattered(given, boundary)
    normalization = fit_normalization(x[train], y[train], chosen.normalize)
    job: dict[str, Any] = {
        "problem": problem,
        "minutes": minutes,
        "steps": steps,
        "boundary": boundary or "periodic",
    }
    job |= {"points": points, "seed": seed, "ranks": ranks.count, "shape": list(x.shape), **vars(chosen)}
    job["data"] = None if problem or not checkpoint else fingerprint([x, y, pos])

    with Checkpoint(checkpoint, checkpoint_seconds, ranks) as record, seeded(seed, 0, device):
        record.claim(job)
        model = _build(pairs, chosen, boundary or "periodic").to(device)
        with Stop(ranks) as stop:
            fit = fit_fields(
                model,
                normalization.apply(x[train], y[train]).to(device),
                normalization.apply(x[validation], y[validation]).to(device),
                chosen,
                seconds=math.inf if steps else 60 * (minutes or MINUTES),
                steps=steps or math.inf,
                periodic=boundary != "zero",
                progress=progress,
                checkpoint=record,
                stop=stop,
            )
            model.set_normalization(*(value.to(device) for value in normalization))
            model.channel_axis = channel_axis
            stop.save(model, out)
    model.channel_axis = None
    prediction = apply_in_chunks(model, x[test])
    errors = relative_errors(prediction, y[test])
    if not errors.isfinite().all():
        raise FloatingPointError("the trained model's output on the test samples is not finite")
    model.cpu().channel_axis = channel_axis
    if plot is not None and ranks.leads:
        typical = int(errors.argsort()[len(errors) // 2])
        title = f"The median test sample: relative error {errors[typical]:.2e}"
        outputs.write_fields(plot, prediction[typical], y[test[typical]], pos, title)
    return TrainedOperator(
        relative_error=float(errors.mean()),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        settings=chosen.given(),
        model=model,
        **fit._asdict(),
    )


def _check_source(problem: str | None, data: object, dim: int | None, samples: int | None) -> None:
    if (problem is None) == (data is None):
        raise ValueError("give either a problem or data")
    check_choice("problem", problem, Problem)
    check_count("samples", samples, 3, 10**7)
    if problem is None and samples is not None:
        raise ValueError("samples is for a generated problem: all of your data is used")
    if problem is not None and dim is not None:
        raise ValueError(f"dim is for your own data: {problem} has its own grid")


def _check_scattered(given: OperatorSettings, boundary: str | None) -> None:
    if given.augment:
        raise ValueError("augment needs a grid: scattered points cannot be shifted or reflected")
    if boundary is not None:
        raise ValueError("boundary needs a grid: scattered points have none")


def _scatter(pairs: Pairs, count: int, seed: int) -> Pairs:
    """Keep random points of the grid, at their indices over its longest side."""
    if pairs.pos is not None:
        raise ValueError("points picks from a grid, but pos makes these scattered points already")
    grid = pairs.x.shape[2:]
    if count > grid.numel():
        raise ValueError(f"cannot pick {count} points from a grid of {grid.numel()}")
    kept = np.sort(np.random.default_rng([seed, 1]).choice(grid.numel(), count, replace=False))
    pos = torch.from_numpy(np.stack(np.unravel_index(kept, grid), 1) / max(grid))
    return pairs._replace(x=pairs.x.flatten(2)[:, :, kept], y=pairs.y.flatten(2)[:, :, kept], pos=pos)


def _build(pairs: Pairs, settings: OperatorSettings, boundary: Boundary) -> MNN:
    given = settings.given()
    if pairs.pos is not None:
        tree = cluster_tree(pairs.pos, given["leaf"])
    else:
        grid = tuple(pairs.x.shape[2:])
        try:
            tree = periodic_grid(grid, settings.leaf or tuple(map(_best_leaf, grid)), boundary=boundary)
        except ValueError as error:  # the axes may have been taken for what they are not
            raise ValueError(
                f"the fields are read as a {len(grid)}D grid {list(grid)}, but {error}"
            ) from None
    return MNN(
        tree,
        **{name: given[name] for name in ("rank", "depth", "sharing", "nested") if name in given},
        in_channels=pairs.x.size(1),
        out_channels=pairs.y.size(1),
        act=settings.activation,
    )


def _best_leaf(size: int) -> int:
    # Where none fits, periodic_grid names the sizes that would.
    return min(fitting_leaves(size), key=lambda leaf: abs(leaf - BEST_LEAF), default=4)
