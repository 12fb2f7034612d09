"""Train a model of shape correspondence."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from torch_geometric.data import Data

from tgx._checks import check_amount, check_count
from tgx._ops.devices import cpu_by_default
from tgx._storage import StrPath
from tgx.distributed.ranks import Ranks
from tgx.mesh import MatchScores
from tgx.mesh.registration import sketch
from tgx.models._parts.shape_experience import experience_of
from tgx.models.shape_matcher import ShapeMatcher, registered_points
from tgx.tasks import outputs
from tgx.tasks.budget import budget_of
from tgx.tasks.checkpoints import Checkpoint, fingerprint
from tgx.tasks.runtime import Device, check_seed, choose_device, seeded
from tgx.tasks.shapes.copies import PLAN, PLANS
from tgx.tasks.shapes.fitting import fit_shapes
from tgx.tasks.shapes.labels import FoundLabels, Labels, whole_ones
from tgx.tasks.shapes.scoring import draw_curve, score_shapes, unseen, without_copies
from tgx.tasks.shapes.shape_sets import Shapes, check_points, files_of, has_truth, open_shapes


@dataclass(frozen=True, kw_only=True)
class TrainedMatcher:
    """What ``train_matcher`` returns.

    Attributes:
        scores: Those of the ``holdout`` last shapes, or None if there are none with a truth.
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
    unlabelled: bool = False,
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
    """Train a ``ShapeMatcher`` on some shapes, of which the first is the template.

    Args:
        shapes: A path that ``read_shapes`` takes, or meshes like those that it gives.
        unlabelled: Use no correspondence, so that the shapes need not be registered. Functional maps match
            each to the template, which must be whole. If they are registered, that serves only for scoring.
        holdout: How many of the last shapes to score and not train on. By default a fifth, if they are
            registered. Copies of them are not trained on either, and copies of the template are not scored.
        out: Where to write the model.
        minutes: The time for preparing and training, by default 10. Scoring comes on top.
        steps: Or a number of steps, for a run that can be repeated.
        design, width, depth, resolution: As for ``ShapeMatcher``.
        lr: The highest learning rate.
        augment: Train on cut, warped and remeshed copies too. By default only the diffusion design does.
        root: Prepared copies are cached in its folder ``matching``. None for no cache.
        plot: Where to draw the held-out shapes' Princeton curve.
        seed: Fixes the copies, the weights and the order of the steps.
        device: By default CUDA, where present.
        progress: Whether to show progress on stderr.
        checkpoint, checkpoint_seconds: As for ``classify``.
        distributed: Train with DDP on the ranks of the default process group, a shape each in a step. All of
            them make this call with the same arguments, and rank 0 writes the files.

    Raises:
        ValueError: The shapes are not registered, as when their vertices are in different orders, and
            ``unlabelled`` is not set.
        FloatingPointError: Training diverged.
    """
    budget = budget_of(minutes, steps)
    check_seed(seed)
    if lr is not None:
        check_amount("lr", lr, 1e35)
    device = choose_device(device)
    outputs.check_figure(plot)
    meshes = open_shapes(shapes, registered=not unlabelled)
    is_registered = has_truth(meshes[0])
    ranks = Ranks(distributed)
    record, progress = Checkpoint(checkpoint, checkpoint_seconds, ranks), progress and ranks.leads
    outputs.check_outputs([out, plot, checkpoint], files_of(shapes), ranks)
    holdout = len(meshes) // 5 * is_registered if holdout is None else holdout
    check_count(f"with {len(meshes)} shapes, holdout", holdout, 0, len(meshes) - 1)
    if plot is not None and not (is_registered and holdout):
        why = (
            "no shape is held out" if is_registered else "the shapes are not registered, so there is no truth"
        )
        raise ValueError(f"cannot draw a curve in {plot}: {why}")
    if is_registered:
        check_points(meshes, meshes[0])
    train, test = meshes[: len(meshes) - holdout], meshes[len(meshes) - holdout :]
    train = whole_ones(train) if unlabelled else train
    augment = design == "diffusion" if augment is None else augment
    sizes: dict[str, Any] = {"width": width, "depth": depth, "resolution": resolution}
    job = {"design": design, **sizes, "lr": lr, "minutes": minutes, "steps": steps, "augment": augment}
    job |= {"holdout": holdout, "seed": seed, "ranks": ranks.count, "unlabelled": unlabelled}

    with record, seeded(seed, 0, device):
        job["copies_held_out"] = record.held.get("copies_held_out", True)
        job["plan"] = plan = record.held.get("plan", PLAN)
        if job["copies_held_out"]:
            train = [train[0], *without_copies(train[1:], [sketch(shape) for shape in test])]
        parts = (part for shape in train for part in (shape.pos, shape.face, registered_points(shape)))
        record.claim(job | {"data": checkpoint and fingerprint(parts)})
        model = ShapeMatcher(train[0], design, **sizes)
        if not is_registered:
            model._forget_points()
        has_cuts = augment and any(is_cut for _, is_cut in PLANS[plan].turns)
        model.experience = experience_of(train, model.sizes["pieces"], has_cuts)
        if plot is not None and not unseen(model, test):
            raise ValueError(f"cannot draw a curve in {plot}: each held-out shape is also a training shape")
        fit = fit_shapes(
            model.to(device),
            (FoundLabels if unlabelled else Labels)(model, train),
            budget,
            lr=lr,
            augment=augment,
            plan=plan,
            seed=seed,
            cache=None if root is None else Path(root, "matching").expanduser(),
            out=out,
            progress=progress,
            checkpoint=record,
        )
    scores, failure = _score_held_out(model, test * is_registered, plot if ranks.leads else None, progress)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return TrainedMatcher(
        scores=scores,
        failure=failure,
        holdout=holdout,
        parameters=parameters,
        model=model.cpu(),
        **fit._asdict(),
    )


def _score_held_out(
    model: ShapeMatcher, test: list[Data], plot: StrPath | None, progress: bool
) -> tuple[MatchScores | None, str | None]:
    """The scores and what went wrong. An exception would take the trained model with it."""
    scores = None
    try:
        if new := unseen(model, test):
            scores = score_shapes(model, new, refine=True, left_out=len(test) - len(new), progress=progress)
        if plot is not None and scores is not None:
            draw_curve(plot, model, scores)
    except Exception as error:
        failure = (
            f"{'drawing the curve' if scores else 'scoring'} failed: {str(error) or type(error).__name__}"
        )
        warnings.warn(f"the model is trained, but {failure}", stacklevel=4)
        return scores, failure
    return scores, None
