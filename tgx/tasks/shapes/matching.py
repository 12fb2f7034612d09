"""Score and apply a model of shape correspondence, and match two shapes with or without one."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx._checks import check_count
from tgx._ops.devices import cpu_by_default
from tgx._storage import StrPath, write_atomically
from tgx.datasets.shapes.reading import read_landmarks
from tgx.mesh import MatchScores, read, write
from tgx.mesh.colors import position_colors
from tgx.mesh.likeness import opening
from tgx.mesh.maps.congruence import congruent_matches
from tgx.mesh.maps.pairs import MOST_OPENING, describe_pair, match_described
from tgx.mesh.maps.spectral_mesh import SpectralMesh
from tgx.mesh.validation import check_landmarks
from tgx.models._parts.files import own_copy
from tgx.models.shape_matcher import ShapeMatcher
from tgx.tasks import outputs
from tgx.tasks.runtime import Device, choose_device
from tgx.tasks.shapes.scoring import draw_curve, score_shapes, unseen
from tgx.tasks.shapes.shape_sets import Shapes, check_points, checked_mesh, files_of, has_truth, open_shapes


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

    If those were not registered, there is no truth on the template. Then only ``pairwise_error`` is measured,
    on shapes that are registered to one another.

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
    matcher = _opened(model, device)
    on_template = has_truth(matcher.template)
    meshes = open_shapes(shapes, registered=on_template)
    outputs.check_outputs([plot], [model, *files_of(shapes)])
    check_count(f"with {len(meshes)} shapes, last", last, 1, len(meshes), optional=True)
    meshes = meshes[-(last or len(meshes)) :]
    if on_template:
        check_points(meshes, matcher.template.update({"name": "the model's template"}))
    elif plot is not None:
        raise ValueError(
            f"cannot draw a curve in {plot}: the model's template is registered to no other shape"
        )
    scored = meshes if include_trained else unseen(matcher, meshes)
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
    _check_outputs(out, plot, ply, [model, mesh])
    matcher = _opened(model, device)
    if isinstance(mesh, str | os.PathLike):
        mesh = _opened_mesh(mesh, "the mesh")
    matches = matcher.match(mesh, refine=refine, force=force)
    _write_matches(mesh, matcher.template, matches, out, plot, ply)
    return matches


@cpu_by_default
def match_pair(
    source: Data | StrPath,
    target: Data | StrPath,
    *,
    model: ShapeMatcher | StrPath | None = None,
    landmarks: Tensor | Sequence[Sequence[int]] | StrPath | None = None,
    out: StrPath | None = None,
    plot: StrPath | None = None,
    ply: StrPath | None = None,
    device: Device = None,
) -> Tensor:
    """The target's vertex, from 0, for each vertex of the source, however the two are triangulated.

    Position, size and vertex order do not count, and rotation only for a model of the extrinsic design, but
    rounding can move a few percent of the matches to a neighbour. A rigid copy is matched exactly, up to
    a symmetry of both its positions and its triangles.

    Args:
        source, target: Meshes, or the paths of their files.
        model: A model, or the path of its file. Without one, both meshes must be whole and of one kind.
        landmarks: Known matches as ``[pairs, 2]``, or a text file with a pair on each line: a vertex of the
            source and one of the target, counted from 0. They are kept, and steer the others.
        out: A text file to write the matches to, one a line.
        plot: Where to draw the target beside the source, with the target's colours carried over.
        ply: Where to write the source in those colours.
        device: For the model. By default CUDA, where present.

    >>> from tgx.datasets import creatures
    >>> source, target = creatures(2)
    >>> match_pair(source, target).shape == (len(source.pos),)
    True
    """
    _check_outputs(out, plot, ply, [source, target, model, landmarks])
    choose_device(device)
    matcher = None if model is None else _opened(model, device)
    source, target = _opened_mesh(source, "the source"), _opened_mesh(target, "the target")
    if isinstance(landmarks, str | os.PathLike):
        landmarks = read_landmarks(Path(landmarks).expanduser(), source, target)
    known = check_landmarks(landmarks, len(source.pos), len(target.pos))
    if (matches := congruent_matches(source, target, known)) is None:
        if matcher is None:
            own, theirs = describe_pair(SpectralMesh(source), SpectralMesh(target), known)
        else:
            own, theirs = matcher._located(source), matcher._located(target)
        needs_whole = matcher is None or not matcher._knows_parts()
        if needs_whole and abs(opening(own.mesh.whole) - opening(theirs.mesh.whole)) > MOST_OPENING:
            warnings.warn(
                f"one of {source.name} and {target.name} has a large opening that the other lacks. If a part "
                "is missing, the matches are probably wrong: use a model that was trained on cut copies",
                stacklevel=3,
            )
        matches = match_described(own, theirs, known).index_put_((known[:, 0],), known[:, 1])
    _write_matches(source, target, matches, out, plot, ply)
    return matches


def _check_outputs(
    out: StrPath | None, plot: StrPath | None, ply: StrPath | None, read: list[object]
) -> None:
    outputs.check_outputs([out, plot, ply], read)
    outputs.check_figure(plot)
    outputs.check_suffix(ply, "the coloured mesh", ".ply")


def _write_matches(
    mesh: Data,
    template: Data,
    matches: Tensor,
    out: StrPath | None,
    plot: StrPath | None,
    ply: StrPath | None,
) -> None:
    if out is not None:
        write_atomically(out, "".join(f"{vertex}\n" for vertex in matches.tolist()).encode())
    if ply is not None:
        write(ply, mesh, position_colors(template.pos)[matches])
    if plot is not None:
        from tgx.plot import correspondence  # matplotlib is slow to load

        outputs.write_figure(plot, correspondence(template, mesh, matches))


def _opened_mesh(mesh: Data | StrPath, role: str) -> Data:
    if isinstance(mesh, str | os.PathLike):
        mesh = read(mesh, dtype=torch.float64).update({"name": str(mesh)})
    return checked_mesh(mesh, role)


def _opened(model: ShapeMatcher | StrPath, device: Device) -> ShapeMatcher:
    device = choose_device(device)
    return own_copy(model, ShapeMatcher, "a ShapeMatcher from tgx match train").to(device)
