"""Train and score a multiscale network on pairs of fields."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from tgx._checks import check_choice, check_count
from tgx._migrations.fields import complete_result, version_1_leaf, version_1_scales, version_1_weight
from tgx._ops.devices import cpu_by_default, float64_device
from tgx._progress import tell
from tgx._storage import StrPath
from tgx.datasets.fields.axes import Layout
from tgx.datasets.fields.reading import Pairs, read_pairs
from tgx.distributed.ranks import Ranks
from tgx.models._parts.field_network import FieldNetwork
from tgx.tasks import outputs
from tgx.tasks.budget import Budget, budget_of
from tgx.tasks.checkpoints import Checkpoint, fingerprint
from tgx.tasks.fields.augmentation import name_of
from tgx.tasks.fields.boundary import choose_boundary
from tgx.tasks.fields.boundary_trial import is_worth_a_trial, try_boundaries
from tgx.tasks.fields.copies import find_originals, split_originals
from tgx.tasks.fields.evaluation import evaluate
from tgx.tasks.fields.fitting import fit_fields
from tgx.tasks.fields.networks import build_network, choose_leaf
from tgx.tasks.fields.notes import take_notes
from tgx.tasks.fields.samples import MOST_HELD_OUT, Normalization, Samples, fit_normalization
from tgx.tasks.fields.settings import (
    Boundary,
    OperatorSettings,
    Problem,
    Recipe,
    choose_recipe,
    fit_to_data,
    resolve,
)
from tgx.tasks.fields.sources import check_source, generate, read_test, scatter
from tgx.tasks.fields.trajectories import (
    ROLLOUT,
    Rollout,
    Windows,
    changes_of,
    normalize_trajectories,
    some_states,
    validated_steps,
)
from tgx.tasks.runtime import Device, check_seed, choose_device, seeded
from tgx.tasks.stopping import Stop

RULES = 2  # by which samples are split and weighted. A checkpoint keeps those that it began with


@dataclass(frozen=True, kw_only=True)
class TrainedOperator:
    """What ``train_operator`` returns. An error is the mean of ‖û - u‖ / ‖u‖ over the test samples.

    A target that is zero but for rounding is measured against the mean norm of the other targets. Of
    trajectories, û is the whole rollout from the first state.

    Attributes:
        relative_error: Of all channels together, in their raw units.
        validation_error: The same on the validation samples.
        channel_errors: Of each channel.
        baseline_error, channel_baseline_errors: The same for predicting the mean of the training targets.
        boundary: The one that was given or chosen, or None for scattered points.
        copies: How many samples repeat another.
        axes: How the axes of your data were read.
        symmetries: Those that training was augmented with.
        parameters, steps, seconds: The network's size, and the run's length.
        recipe, settings: The recipe, and its values.
        model: The ``MultiscaleOperator`` or ``MNN`` with the best weights, which takes and gives raw fields.
    """

    relative_error: float
    validation_error: float
    channel_errors: list[float]
    baseline_error: float
    channel_baseline_errors: list[float]
    boundary: Boundary | None
    copies: int
    axes: str | None
    symmetries: list[str]
    parameters: int
    steps: int
    seconds: float
    recipe: Recipe
    settings: dict[str, Any]
    model: FieldNetwork = field(repr=False)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        complete_result(attributes)
        vars(self).update(attributes)


@cpu_by_default
def train_operator(
    problem: Problem | None = None,
    *,
    data: Any = None,
    test: Any = None,
    out: StrPath | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    recipe: Recipe | None = None,
    boundary: Boundary | None = None,
    x: str | None = None,
    y: str | None = None,
    dim: int | None = None,
    channels_last: bool = False,
    subsample: int = 1,
    trajectories: bool = False,
    time_last: bool = False,
    points: int | None = None,
    samples: int | None = None,
    resolution: int | None = None,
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
    """Train a network on fields, keep its best weights by validation error, and score them on test samples.

    Args:
        problem: ``"nlse1d"``, ``"nlse2d"``, ``"ks1d"``, ``"ks2d"`` or ``"darcy2d"``.
        data: Or your own: ``(x, y)``, ``(x, y, pos)``, or an ``.npz``, ``.pt``, ``.mat`` or HDF5 file.
        test: Test samples in the same form, at any resolution. By default a tenth of ``data`` is held out.
        out: Where to write the model, which takes and gives raw fields.
        minutes: The training time, by default 10.
        steps: Or a number of steps, for a run that can be repeated.
        recipe: ``"deep"`` for a ``MultiscaleOperator``, or ``"tuned"`` or ``"paper"`` for an ``MNN``. The
            default is ``"deep"``, but for the ``nlse`` and ``ks`` problems and beside a setting of the MNN.
        boundary: A grid's: ``"periodic"``, or ``"zero"`` for walls. By default the training samples decide.
        x, y: The names of the inputs and the targets in the file, by default x and y.
        dim: How many axes of ``data`` are the grid. By default the shapes decide.
        channels_last: The channels come after the grid.
        subsample: Keep every so many nodes of each axis.
        trajectories: ``data`` is ``[samples, time, ...]``, and the model learns one step.
        time_last: The time is the trajectories' last axis instead.
        points: Keep this many random points of the grid, and treat them as scattered.
        samples: How many to generate of ``problem``: by default 20000 in 1D, 4000 in 2D and 1000 of
            ``darcy2d``.
        resolution: The nodes along an axis of ``darcy2d``, by default 85.
        root: The folder that they are cached in, or None for no cache.
        plot: Where to draw a test prediction beside the truth.
        seed: Fixes the generated samples, the split, the points, the weights and the batches.
        device: By default CUDA, where present.
        progress: Whether to show progress on stderr.
        checkpoint, checkpoint_seconds: As for ``classify``.
        distributed: Train with DDP on the ranks of the default process group, which share each batch. All of
            them make this call with the same arguments, and rank 0 writes the files.
        settings: Replacements for the recipe, named as the flags of ``tgx operator train``: ``width``, ...

    Raises:
        FloatingPointError: Training diverged before it had learned anything.
    """
    given = OperatorSettings(**settings)
    given.check()
    budget = budget_of(minutes, steps)
    check_choice("recipe", recipe, Recipe)
    check_choice("boundary", boundary, Boundary)
    check_count("points", points, 1, 10**9, optional=True)
    layout = Layout(
        x=x,
        y=y,
        dim=dim,
        channels_last=channels_last,
        subsample=subsample,
        trajectories=trajectories,
        time_last=time_last,
    )
    check_source(problem, data, test, layout, samples, resolution)
    choose_recipe(recipe, problem, given)
    if given.rollout and not trajectories:
        raise ValueError("rollout is for trajectories")
    if points is not None:
        _check_scattered(given, boundary)
    check_seed(seed)
    device = choose_device(device)
    ranks = Ranks(distributed)
    record, progress = Checkpoint(checkpoint, checkpoint_seconds, ranks), progress and ranks.leads
    outputs.check_outputs([out, plot, checkpoint], [data, test], ranks)
    outputs.check_figure(plot)

    if problem is not None:
        with ranks.leader_first():
            data = generate(problem, samples, resolution, seed, root, device, progress)
    pairs = read_pairs(data, layout)
    if progress and problem is None:
        tell(f"read {pairs.description}")
    tested = None if test is None else read_test(test, layout, pairs, points)
    if points is not None:
        pairs, tested = scatter(pairs, points, seed), tested and scatter(tested, points, seed)
    if pairs.pos is not None:
        _check_scattered(given, boundary)

    with record, seeded(seed, 0, device):
        held = record.held if "problem" in record.held else {}
        if (rules := held.get("rules", RULES)) == 1:
            pairs = pairs._replace(x=pairs.x.float(), y=pairs.y.float())
        originals = torch.arange(len(pairs.x))
        if not problem and rules != 1:
            originals = find_originals(pairs.x, pairs.y[:, -pairs.x.size(1) :] if trajectories else pairs.y)
        train, validation, held_out = split_originals(originals, seed, tests=tested is None)
        different = train[originals[train] == train]
        seen = changes_of(*pairs[:2], different) if trajectories else (pairs.x[different], pairs.y[different])

        boundary = boundary or held.get("boundary") or ("zero" if problem == "darcy2d" else None)
        if boundary is None and problem is None and pairs.pos is None:
            boundary = ranks.gather(_choose_boundary(*seen, given.leaf, budget, device))[0]
        boundary = boundary or "periodic"
        recipe, chosen = _choose_settings(recipe, problem, given, held, pairs)
        leaf = held.get("leaves") or ranks.gather(choose_leaf(seen[1], pairs.pos, boundary, chosen))[0]
        if rules == 1 and not chosen.leaf:
            leaf = list(map(version_1_leaf, pairs.x.shape[2:]))
        model = build_network(*seen, pairs.pos, leaf, boundary, chosen, trajectories).to(device)
        del seen

        times = pairs.y.size(1) // pairs.x.size(1) if trajectories else None
        if times:
            chosen = replace(chosen, rollout=min(chosen.rollout or ROLLOUT, times))
        trained, scales, parts = _prepare(model, pairs, [train, validation], chosen, rules)
        if recipe == "deep":
            chosen = fit_to_data(
                chosen, parts[0].size, pairs.x[0, 0].numel() * (chosen.rollout or 1), ranks.count
            )
        job: dict[str, Any] = {"problem": problem, "minutes": minutes, "steps": steps, "boundary": boundary}
        job |= {"points": points, "seed": seed, "ranks": ranks.count, "shape": list(pairs.x.shape)}
        job |= {"rules": rules, "recipe": recipe, **vars(chosen), "leaves": leaf, "test": tested is not None}
        record.claim(job | {"data": None if problem or not checkpoint else fingerprint(pairs[:3])})

        notes = take_notes(pairs, train, some_states(*pairs[:2], train) if times else pairs.x[train], layout)
        with Stop(ranks) as stop:
            fit = fit_fields(
                trained,
                parts.pop(0).to(device),
                parts.pop().first(MOST_HELD_OUT).to(device),
                chosen,
                budget,
                periodic=boundary != "zero",
                scales=scales,
                progress=progress,
                checkpoint=record,
                stop=stop,
            )
            if times:  # the model gives a step's change
                change = (model.y_std.cpu() * scales.x_std).clamp(min=torch.finfo(torch.float32).tiny)
                scales = scales._replace(y_mean=0 * change, y_std=change)
            model.set_normalization(*scales[:4])
            model.channel_axis, model.trained_on = pairs.channel_axis, notes
            stop.save(model, out)

    model.to(float64_device(device) if notes["float64"] else device)

    tested = tested or pairs._replace(x=pairs.x[held_out], y=pairs.y[held_out])
    errors, baseline = evaluate(
        model, tested._replace(pos=pairs.pos), pairs.y[train], plot if ranks.leads else None
    )
    validated = pairs._replace(x=pairs.x[validation], y=pairs.y[validation])
    return TrainedOperator(
        relative_error=errors.together,
        validation_error=evaluate(model, validated)[0].together,
        channel_errors=errors.channels,
        baseline_error=baseline.together,
        channel_baseline_errors=baseline.channels,
        boundary=model.tree.boundary,  # type: ignore[arg-type]
        copies=len(originals) - len(originals.unique()),
        axes=None if problem else pairs.description,
        symmetries=list(map(name_of, fit.moves)),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        steps=fit.steps,
        seconds=fit.seconds,
        recipe=recipe,
        settings=chosen.given(),
        model=model.cpu(),
    )


def _choose_settings(
    recipe: Recipe | None, problem: str | None, given: OperatorSettings, held: dict[str, Any], pairs: Pairs
) -> tuple[Any, OperatorSettings]:
    """What is left out comes from the checkpoint's job, and else from the recipe."""
    before = held.get("recipe", "tuned") if held else None
    name = choose_recipe(recipe or before, problem, given)
    if name == before:
        given = replace(given, **{key: held.get(key) for key, value in vars(given).items() if value is None})
    layout = f"{pairs.x.dim() - 2}d" if pairs.pos is None else "scattered"
    return name, resolve(name, layout, given, symmetric=problem is not None)


def _choose_boundary(
    x: Tensor, y: Tensor, leaf: int | None, budget: Budget, device: torch.device
) -> Boundary:
    def build(settings: OperatorSettings, boundary: Boundary) -> Module:
        return build_network(x, y, None, leaf or choose_leaf(y, None, boundary, settings), boundary, settings)

    if is_worth_a_trial(x[0, 0].numel(), budget):
        return choose_boundary(x, y, lambda: try_boundaries(x, y, build, device))
    return choose_boundary(x, y)


def _prepare(
    model: FieldNetwork, pairs: Pairs, parts: list[Tensor], settings: OperatorSettings, rules: int
) -> tuple[Module, Normalization, list[Samples] | list[Windows]]:
    """The module to train, the first part's scales, and all parts normalised."""
    x, y, kind = pairs.x, pairs.y, settings.normalize
    if settings.rollout:
        scales, change, windows = normalize_trajectories(x, y, parts, settings.rollout)
        model.y_std.copy_(change)
        return Rollout(model, settings.rollout, validated_steps(y.size(1) // x.size(1))), scales, windows
    if rules == 1:
        numbers = version_1_scales(x[parts[0]], y[parts[0]], kind)
        old = Normalization(*numbers, y_spread=numbers[3])
        weighted = [old.apply(x[p], y[p])._replace(weight=version_1_weight(y[p], old.y_std)) for p in parts]
        return model, old, weighted
    scales = fit_normalization(x[parts[0]], y[parts[0]], kind)
    return model, scales, [scales.apply(x[part], y[part]) for part in parts]


def _check_scattered(given: OperatorSettings, boundary: str | None) -> None:
    if given.augment:
        raise ValueError("augment needs a grid: scattered points cannot be shifted or reflected")
    if boundary is not None:
        raise ValueError("boundary needs a grid: scattered points have none")
