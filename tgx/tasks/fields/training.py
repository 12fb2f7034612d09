"""Train and score a multiscale network on pairs of fields."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgx._checks import check_choice, check_count
from tgx._migrations.fields import complete_result, version_1_scales, version_1_weight
from tgx._ops.devices import cpu_by_default, float64_device
from tgx._storage import StrPath
from tgx.datasets.fields.problems import PROBLEMS
from tgx.datasets.fields.reading import Pairs, read_pairs
from tgx.distributed.ranks import Ranks
from tgx.graph import cluster_tree, periodic_grid
from tgx.graph.grid import fitting_leaves
from tgx.models import MNN
from tgx.tasks import outputs
from tgx.tasks.budget import Budget, budget_of
from tgx.tasks.checkpoints import Checkpoint, fingerprint
from tgx.tasks.fields.boundary import choose_boundary
from tgx.tasks.fields.boundary_trial import is_worth_a_trial, try_boundaries
from tgx.tasks.fields.copies import find_originals, split_originals
from tgx.tasks.fields.fitting import apply_in_chunks, fit_fields
from tgx.tasks.fields.input_range import describe_inputs
from tgx.tasks.fields.samples import Normalization, Samples, fit_normalization
from tgx.tasks.fields.scores import relative_errors, score
from tgx.tasks.fields.settings import (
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
RULES = 2  # by which samples are split and weighted. A checkpoint keeps those that it began with


@dataclass(frozen=True, kw_only=True)
class TrainedOperator:
    """What ``train_operator`` returns. An error is the mean of ‖û - u‖ / ‖u‖ over the test samples.

    A target that is zero but for rounding is measured against the mean norm of the other targets.

    Attributes:
        relative_error: Of all channels together, in their raw units.
        validation_error: The same on the validation samples.
        channel_errors: Of each channel.
        baseline_error, channel_baseline_errors: The same for predicting the mean of the training targets.
        boundary: The one that was given or chosen, or None for scattered points.
        copies: How many samples repeat another.
        parameters, steps, seconds, settings: The network's size, the run's length, and the recipe's values.
        model: The ``MNN`` with the best weights, which takes and gives raw fields.
    """

    relative_error: float
    validation_error: float
    channel_errors: list[float]
    baseline_error: float
    channel_baseline_errors: list[float]
    boundary: Boundary | None
    copies: int
    parameters: int
    steps: int
    seconds: float
    settings: dict[str, Any]
    model: MNN = field(repr=False)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        complete_result(attributes)
        vars(self).update(attributes)


@cpu_by_default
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
        boundary: A grid's: ``"periodic"``, or ``"zero"`` for walls. By default the training samples decide.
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
        FloatingPointError: Training diverged before it had learned anything.
    """
    given = OperatorSettings(**settings)
    given.check()
    budget = budget_of(minutes, steps)
    check_choice("recipe", recipe, Recipe)
    check_choice("boundary", boundary, Boundary)
    check_count("points", points, 1, 10**9, optional=True)
    _check_source(problem, data, dim, samples)
    if points is not None:
        _check_scattered(given, boundary)
    check_seed(seed)
    device = choose_device(device)
    ranks = Ranks(distributed)
    record, progress = Checkpoint(checkpoint, checkpoint_seconds, ranks), progress and ranks.leads
    outputs.check_outputs([out, plot, checkpoint], [data], ranks)
    outputs.check_figure(plot)

    if problem is not None:
        count = samples or SAMPLES[problem[-2:]]
        with ranks.leader_first():
            data = PROBLEMS[problem](
                count, seed=seed, root=root, device=float64_device(device), progress=progress
            )
    assert data is not None
    pairs = read_pairs(data, dim)
    if points is not None:
        pairs = _scatter(pairs, points, seed)
    if pairs.pos is not None:
        _check_scattered(given, boundary)
    layout = f"{pairs.x.dim() - 2}d" if pairs.pos is None else "scattered"

    with record, seeded(seed, 0, device):
        held = record.held if "problem" in record.held else {}
        if (rules := held.get("rules", RULES)) == 1:
            pairs = pairs._replace(x=pairs.x.float(), y=pairs.y.float())
        x, y, pos, channel_axis = pairs
        originals = torch.arange(len(x)) if problem or rules == 1 else find_originals(x, y)
        train, validation, test = split_originals(originals, seed)
        boundary = boundary or held.get("boundary")
        if boundary is None and problem is None and pos is None:
            different = train[originals[train] == train]
            boundary = ranks.gather(_choose_boundary(pairs, different, given.leaf, budget, device))[0]
        boundary = boundary or "periodic"
        if recipe == held.get("recipe", "tuned"):
            given = replace(
                given, **{name: held.get(name) for name, value in vars(given).items() if value is None}
            )
        chosen = resolve(recipe, layout, given, symmetric=problem is not None)
        job: dict[str, Any] = {"problem": problem, "minutes": minutes, "steps": steps, "boundary": boundary}
        job |= {"points": points, "seed": seed, "ranks": ranks.count, "shape": list(x.shape), "rules": rules}
        job |= {"recipe": recipe, **vars(chosen)}
        record.claim(job | {"data": None if problem or not checkpoint else fingerprint([x, y, pos])})

        normalization, normalized = _normalize(x, y, [train, validation], chosen.normalize, rules)
        wide = [name for name, fields in (("x", x), ("y", y)) if fields.dtype == torch.float64]
        trained_on = {"inputs": describe_inputs(x[train]), "float64": wide}
        model = _build(pairs, chosen, boundary).to(device)
        with Stop(ranks) as stop:
            fit = fit_fields(
                model,
                normalized.pop(0).to(device),
                normalized.pop().to(device),
                chosen,
                budget,
                periodic=boundary != "zero",
                progress=progress,
                checkpoint=record,
                stop=stop,
            )
            model.set_normalization(*normalization[:4])
            model.channel_axis, model.trained_on = channel_axis, trained_on
            stop.save(model, out)

    model.to(float64_device(device) if wide else device)

    def predict(part: Tensor) -> Tensor:
        return apply_in_chunks(model, x[part].to(torch.result_type(x, y))).view(y[part].shape)

    prediction = predict(test)
    if not prediction.isfinite().all():
        raise FloatingPointError("the trained model's output on the test samples is not finite")
    mean = y[train].mean(0, dtype=torch.float64)
    errors, baseline = score(prediction, y[test]), score(mean.expand_as(prediction), y[test])
    if plot is not None and ranks.leads:
        _draw_median_sample(plot, prediction, y[test], pos)
    return TrainedOperator(
        relative_error=errors.together,
        validation_error=relative_errors(predict(validation), y[validation]).mean().item(),
        channel_errors=errors.channels,
        baseline_error=baseline.together,
        channel_baseline_errors=baseline.channels,
        boundary=model.tree.boundary,  # type: ignore[arg-type]
        copies=len(x) - len(originals.unique()),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        steps=fit.steps,
        seconds=fit.seconds,
        settings=chosen.given(),
        model=model.cpu(),
    )


def _draw_median_sample(path: StrPath, prediction: Tensor, y: Tensor, pos: Tensor | None) -> None:
    """Draw its last channel: where the channels are times, that is the hardest."""
    from tgx.plot import fields  # matplotlib is slow to load

    errors = relative_errors(prediction, y)
    median = int(errors.argsort()[len(errors) // 2])
    figure = fields(prediction[median, -1], y[median, -1], pos=pos)
    shown = f"; channel {y.size(1) - 1} shown" if y.size(1) > 1 else ""
    figure.suptitle(f"The median test sample: relative error {errors[median]:.2e}{shown}")
    outputs.write_figure(path, figure)


def _choose_boundary(
    pairs: Pairs, samples: Tensor, leaf: int | None, budget: Budget, device: torch.device
) -> Boundary:
    x, y = pairs.x[samples], pairs.y[samples]

    def build(settings: OperatorSettings, boundary: Boundary) -> MNN:
        return _build(pairs, replace(settings, leaf=leaf), boundary)

    if is_worth_a_trial(x[0, 0].numel(), budget):
        return choose_boundary(x, y, lambda: try_boundaries(x, y, build, device))
    return choose_boundary(x, y)


def _normalize(
    x: Tensor, y: Tensor, parts: list[Tensor], kind: str | None, rules: int
) -> tuple[Normalization, list[Samples]]:
    """The first part gives the normalisation."""
    if rules == 1:
        scales = version_1_scales(x[parts[0]], y[parts[0]], kind)
        old = Normalization(*scales, y_spread=scales[3])
        return old, [old.apply(x[p], y[p])._replace(weight=version_1_weight(y[p], old.y_std)) for p in parts]
    normalization = fit_normalization(x[parts[0]], y[parts[0]], kind)
    return normalization, [normalization.apply(x[part], y[part]) for part in parts]


def _check_source(problem: str | None, data: object, dim: int | None, samples: int | None) -> None:
    if (problem is None) == (data is None):
        raise ValueError("give either a problem or data")
    check_choice("problem", problem, Problem)
    check_count("samples", samples, 3, 10**7, optional=True)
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
