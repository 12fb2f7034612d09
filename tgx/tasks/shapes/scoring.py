"""Score a matcher, on shapes that it was not trained on."""

import math
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx._progress import progress_bar
from tgx._storage import StrPath
from tgx.mesh import MatchScores, match_scores
from tgx.mesh.maps.pairs import match_described
from tgx.mesh.normal_form import normal_form
from tgx.mesh.registration import are_among, sketch, without_truth
from tgx.models.shape_matcher import ShapeMatcher
from tgx.tasks import outputs
from tgx.tasks.shapes.shape_sets import has_truth

MOST_PAIRS, MOST_POINTS = 200, 2000


def without_copies(shapes: list[Data], known: list[list[float]], by_points: bool = True) -> list[Data]:
    """The shapes that have none of these sketches, of their registered points or of all their vertices."""
    is_known = are_among([sketch(shape if by_points else without_truth(shape)) for shape in shapes], known)
    return [shape for shape, is_copy in zip(shapes, is_known, strict=True) if not is_copy]


def unseen(model: ShapeMatcher, shapes: list[Data]) -> list[Data]:
    if model.experience is None:
        return shapes
    return without_copies(shapes, model.experience["shapes"], by_points=has_truth(model.template))


def score_shapes(
    model: ShapeMatcher, shapes: list[Data], *, refine: bool, left_out: int | None, progress: bool
) -> MatchScores:
    """No shape is refused for being unlike the template: its truth shows how well it was matched."""
    scores = MatchScores(math.nan, math.nan, math.nan, torch.zeros(len(shapes), 0, dtype=torch.float64))
    if has_truth(model.template):
        bar = progress_bar(shapes, shown=progress, desc="scoring", unit="shape")
        predicted = [model.match(shape, refine=refine, force=True)[shape.point_index] for shape in bar]
        scores = _scores_on(model.template, torch.stack(predicted), model.template.point_index)
    can_pair = len(shapes) > 1 and has_truth(shapes[0])
    between = _pairwise_error(model, shapes, refine, progress) if can_pair else None
    return replace(scores, left_out=left_out, pairwise_error=between)


def _pairwise_error(model: ShapeMatcher, shapes: list[Data], refine: bool, progress: bool) -> float:
    """Over each pair in one direction, or with many shapes over each and the next few."""
    count, located = len(shapes), lru_cache(64)(lambda index: model._located(shapes[index], refine))
    points = torch.randperm(len(shapes[0].point_index), generator=torch.Generator().manual_seed(0))[
        :MOST_POINTS
    ]
    offsets, total, pairs = range(1, max(1, min(count // 2, MOST_PAIRS // count)) + 1), 0.0, 0
    for target in progress_bar(range(count), shown=progress, desc="scoring pairs", unit="shape"):
        sources = [(target + each) % count for each in offsets if 2 * each < count or target >= each]
        predicted = [
            match_described(located(source), located(target), points=shapes[source].point_index[points])
            for source in sources
        ]
        if predicted:
            scores = _scores_on(shapes[target], torch.stack(predicted), shapes[target].point_index[points])
            total, pairs = total + scores.mean_error * len(sources), pairs + len(sources)
    return total / pairs


def _scores_on(mesh: Data, predicted: Tensor, truth: Tensor) -> MatchScores:
    welded = normal_form(mesh, pieces=len(mesh.pos))  # which places unused vertices too
    vertex = welded.corners[:, 0]
    return match_scores(
        Data(pos=welded.pos, face=welded.face), vertex[predicted], vertex[truth].expand_as(predicted)
    )


def draw_curve(path: StrPath, model: ShapeMatcher, scores: MatchScores) -> None:
    from tgx.plot import princeton_curve  # matplotlib is slow to load

    label = f"{model.design}: {scores.exact:.1%} exact, mean error {scores.mean_error:.4f}"
    outputs.write_figure(path, princeton_curve({label: scores.errors}))
