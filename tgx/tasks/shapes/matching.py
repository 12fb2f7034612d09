"""Train, score and apply a model of shape correspondence."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx._checks import check_amount, check_count
from tgx._ops.devices import cpu_by_default
from tgx._storage import StrPath, write_atomically
from tgx.datasets.shapes.folders import find_meshes, find_point_files
from tgx.datasets.shapes.reading import read_shapes
from tgx.distributed.ranks import Ranks
from tgx.mesh import MatchScores, read, write
from tgx.mesh.colors import position_colors
from tgx.mesh.registration import check_registered, sketch
from tgx.mesh.validation import check_mesh, check_surface, name_of
from tgx.models._parts.files import own_copy
from tgx.models._parts.shape_experience import experience_of
from tgx.models.shape_matcher import ShapeMatcher, registered_points
from tgx.tasks import outputs
from tgx.tasks.budget import budget_of
from tgx.tasks.checkpoints import Checkpoint, fingerprint
from tgx.tasks.runtime import Device, check_seed, choose_device, seeded
from tgx.tasks.shapes.fitting import fit_shapes
from tgx.tasks.shapes.scoring import draw_curve, score_shapes, without_copies

Shapes = StrPath | Sequence[Data]


@dataclass(frozen=True, kw_only=True)
class TrainedMatcher:
    """What ``train_matcher`` returns.

    Attributes:
        scores: Those of the ``holdout`` last shapes, or None if there are none.
        failure: Why scoring or drawing failed, if it did. The model is trained and written all the same.
        parameters, steps, seconds: The network's size, and the length of the run.
        copies: How many prepared copies of the shapes it was trained on.
        model: The trained ``ShapeMatcher``.
    """

    scores: MatchScores | None
    failure: str | None = None
    holdout: int
    parameters: int
    steps: int
    copies: int
    seconds: float
    model: ShapeMatcher = field(repr=False)


@cpu_by_default
def train_matcher(
    shapes: Shapes,
    *,
    holdout: int | None = None,
    out: StrPath | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    design: Literal["diffusion", "paper", "extrinsic"] = "diffusion",
    width: int | None = None,
    depth: int | None = None,
    resolution: int | None = None,
    lr: float | None = None,
    augment: bool | None = None,
    root: StrPath | None = "data",
    plot: StrPath | None = None,
    seed: int = 0,
    device: Device = None,
    progress: bool = True,
    checkpoint: StrPath | None = None,
    checkpoint_seconds: float | None = None,
    distributed: bool = False,
) -> TrainedMatcher:
    """Train a ``ShapeMatcher`` on registered shapes, of which the first is the template.

    Args:
        shapes: A path that ``read_shapes`` takes, or meshes like those that it gives.
        holdout: How many of the last shapes to score and not train on. By default a fifth. Copies of them
            are not trained on either, and copies of the template are not scored.
        out: Where to write the model.
        minutes: The time for preparing and training, by default 10. Scoring comes on top.
        steps: Or a number of steps, for a run that can be repeated.
        design, width, depth, resolution: As for ``ShapeMatcher``.
        lr: The highest learning rate.
        augment: Train on warped and remeshed copies too. By default only the diffusion design does.
        root: Prepared copies are cached in its folder ``matching``. None for no cache.
        plot: Where to draw the held-out shapes' Princeton curve.
        seed: Fixes the copies, the weights and the order of the steps.
        device: By default CUDA, where present.
        progress: Whether to show progress on stderr.
        checkpoint, checkpoint_seconds: As for ``classify``.
        distributed: Train with DDP on the ranks of the default process group, a shape each in a step. All of
            them make this call with the same arguments, and rank 0 writes the files.

    Raises:
        ValueError: The shapes are not registered, as when their vertices are in different orders.
        FloatingPointError: Training diverged.
    """
    budget = budget_of(minutes, steps)
    check_seed(seed)
    if lr is not None:
        check_amount("lr", lr, 1e35)
    device = choose_device(device)
    outputs.check_figure(plot)
    meshes = _registered(shapes)
    ranks = Ranks(distributed)
    record, progress = Checkpoint(checkpoint, checkpoint_seconds, ranks), progress and ranks.leads
    outputs.check_outputs([out, plot, checkpoint], _files_of(shapes), ranks)
    holdout = len(meshes) // 5 if holdout is None else holdout
    check_count(f"with {len(meshes)} shapes, holdout", holdout, 0, len(meshes) - 1)
    if plot is not None and not holdout:
        raise ValueError(f"cannot draw a curve in {plot}: no shape is held out")
    _check_points(meshes, meshes[0])
    train, test = meshes[: len(meshes) - holdout], meshes[len(meshes) - holdout :]
    augment = design == "diffusion" if augment is None else augment
    sizes: dict[str, Any] = {"width": width, "depth": depth, "resolution": resolution}
    job = {"design": design, **sizes, "lr": lr, "minutes": minutes, "steps": steps, "augment": augment}
    job |= {"holdout": holdout, "seed": seed, "ranks": ranks.count}

    with record, seeded(seed, 0, device):
        job["copies_held_out"] = record.held.get("copies_held_out", True)
        if job["copies_held_out"]:
            train = [train[0], *without_copies(train[1:], [sketch(shape) for shape in test])]
        parts = (part for shape in train for part in (shape.pos, shape.face, shape.point_index))
        record.claim(job | {"data": checkpoint and fingerprint(parts)})
        model = ShapeMatcher(train[0], design, **sizes).to(device)
        model.experience = experience_of(train, model.sizes["pieces"])
        if plot is not None and not _unseen(model, test):
            raise ValueError(f"cannot draw a curve in {plot}: each held-out shape is also a training shape")
        fit = fit_shapes(
            model,
            train,
            budget,
            lr=lr,
            augment=augment,
            seed=seed,
            cache=None if root is None else Path(root, "matching").expanduser(),
            out=out,
            progress=progress,
            checkpoint=record,
        )
    scores, failure = _score_held_out(model, test, plot if ranks.leads else None, progress)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return TrainedMatcher(
        scores=scores,
        failure=failure,
        holdout=holdout,
        parameters=parameters,
        model=model.cpu(),
        **fit._asdict(),
    )


@cpu_by_default
def evaluate_matcher(
    model: ShapeMatcher | StrPath,
    shapes: Shapes,
    *,
    last: int | None = None,
    include_trained: bool = False,
    refine: bool = True,
    plot: StrPath | None = None,
    device: Device = None,
    progress: bool = True,
) -> MatchScores:
    """Score a model on shapes that are registered as its training shapes were.

    Args:
        model: A model, which is left as it is, or the path of its file.
        shapes: As for ``train_matcher``.
        last: Score only this many of the last shapes.
        include_trained: Score the shapes that the model was trained on too. By default they are left out.
        refine: As for ``ShapeMatcher.match``.
        plot: Where to draw the Princeton curve.
        device: By default CUDA, where present.
        progress: Whether to show progress on stderr.

    Returns:
        The scores, with ``errors`` as ``[shapes, points]``. ``left_out`` counts the training shapes that were
        passed over, and is None for a model that does not know them, which scores all with a warning.
    """
    outputs.check_figure(plot)
    matcher, meshes = _opened(model, device), _registered(shapes)
    outputs.check_outputs([plot], [model, *_files_of(shapes)])
    check_count(f"with {len(meshes)} shapes, last", last, 1, len(meshes), optional=True)
    meshes = meshes[-(last or len(meshes)) :]
    _check_points(meshes, matcher.template.update({"name": "the model's template"}))
    scored = meshes if include_trained else _unseen(matcher, meshes)
    if not scored:
        raise ValueError(
            f"the model was trained on all {len(meshes)} shape(s), so their score would flatter it. Give "
            "other shapes, or pass --include-trained, which is include_trained=True in Python"
        )
    if matcher.experience is None and not include_trained:
        warnings.warn(
            "this model does not record its training shapes (no version 1 file does), so all shapes are "
            "scored, and any that it was trained on flatter it",
            stacklevel=3,
        )
    left_out = None if matcher.experience is None else len(meshes) - len(scored)
    scores = score_shapes(matcher, scored, refine=refine, left_out=left_out, progress=progress)
    if plot is not None:
        draw_curve(plot, matcher, scores)
    return scores


@cpu_by_default
def predict_matches(
    model: ShapeMatcher | StrPath,
    mesh: Data | StrPath,
    *,
    out: StrPath | None = None,
    refine: bool = True,
    force: bool = False,
    plot: StrPath | None = None,
    ply: StrPath | None = None,
    device: Device = None,
) -> Tensor:
    """The template's vertex, from 0, for each vertex of a mesh, however that is triangulated.

    Args:
        model: A model, which is left as it is, or the path of its file.
        mesh: A mesh, or the path of its file.
        out: A text file to write the matches to, one a line.
        refine, force: As for ``ShapeMatcher.match``.
        plot: Where to draw the template beside the mesh, with the template's colours carried over.
        ply: Where to write the mesh in those colours.
        device: By default CUDA, where present.
    """
    outputs.check_outputs([out, plot, ply], [model, mesh])
    outputs.check_figure(plot)
    outputs.check_suffix(ply, "the coloured mesh", ".ply")
    matcher = _opened(model, device)
    if isinstance(mesh, str | os.PathLike):
        mesh = read(mesh, dtype=torch.float64).update({"name": str(mesh)})
    matches = matcher.match(mesh, refine=refine, force=force)
    if out is not None:
        write_atomically(out, "".join(f"{vertex}\n" for vertex in matches.tolist()).encode())
    if ply is not None:
        write(ply, mesh, position_colors(matcher.template.pos)[matches])
    if plot is not None:
        from tgx.plot import correspondence  # matplotlib is slow to load

        outputs.write_figure(plot, correspondence(matcher.template, mesh, matches))
    return matches


def _score_held_out(
    model: ShapeMatcher, test: list[Data], plot: StrPath | None, progress: bool
) -> tuple[MatchScores | None, str | None]:
    """The scores and what went wrong. An exception would take the trained model with it."""
    scores = None
    try:
        if unseen := _unseen(model, test):
            scores = score_shapes(
                model, unseen, refine=True, left_out=len(test) - len(unseen), progress=progress
            )
        if plot is not None and scores is not None:
            draw_curve(plot, model, scores)
    except Exception as error:
        failure = (
            f"{'drawing the curve' if scores else 'scoring'} failed: {str(error) or type(error).__name__}"
        )
        warnings.warn(f"the model is trained, but {failure}", stacklevel=4)
        return scores, failure
    return scores, None


def _unseen(model: ShapeMatcher, shapes: list[Data]) -> list[Data]:
    return shapes if model.experience is None else without_copies(shapes, model.experience["shapes"])


def _registered(shapes: Shapes) -> list[Data]:
    if isinstance(shapes, str | os.PathLike):
        return read_shapes(shapes)
    if isinstance(shapes, Data) or not len(shapes):
        raise ValueError("shapes must be a path, or a list of meshes that is not empty")
    checked = []
    for number, shape in enumerate(shapes):
        name = name_of(shape, f"shape {number}")
        pos, face = check_mesh(shape, name)
        mesh = Data(
            pos=pos.cpu(), face=face.cpu(), name=name, point_index=getattr(shape, "point_index", None)
        )
        check_surface(mesh)
        checked.append(mesh.update({"point_index": registered_points(mesh)}))
    return checked


def _check_points(shapes: list[Data], template: Data) -> None:
    count = len(template.point_index)
    for shape in shapes:
        if len(shape.point_index) != count:
            raise ValueError(
                f"{shape.name} has {len(shape.point_index):,} registered points, but {template.name} has "
                f"{count:,}. Meshes must share their vertex numbering, or each list its points"
            )
    check_registered(template, shapes)


def _opened(model: ShapeMatcher | StrPath, device: Device) -> ShapeMatcher:
    device = choose_device(device)
    return own_copy(model, ShapeMatcher, "a ShapeMatcher from tgx match train").to(device)


def _files_of(shapes: Shapes) -> list[object]:
    """What a job reads, and so must not write."""
    if isinstance(shapes, str | os.PathLike) and (folder := Path(shapes).expanduser()).is_dir():
        meshes = find_meshes(folder)
        return [*meshes, *find_point_files(meshes)]
    return [shapes]
