"""Score a matcher, on shapes that it was not trained on."""

from dataclasses import replace

import torch
from torch_geometric.data import Data

from tgx._progress import progress_bar
from tgx._storage import StrPath
from tgx.mesh import MatchScores, match_scores
from tgx.mesh.normal_form import normal_form
from tgx.mesh.registration import are_among, sketch
from tgx.models.shape_matcher import ShapeMatcher
from tgx.tasks import outputs


def without_copies(shapes: list[Data], known: list[list[float]]) -> list[Data]:
    """The shapes that have none of these sketches."""
    is_known = are_among([sketch(shape) for shape in shapes], known)
    return [shape for shape, is_copy in zip(shapes, is_known, strict=True) if not is_copy]


def score_shapes(
    model: ShapeMatcher, shapes: list[Data], *, refine: bool, left_out: int | None, progress: bool
) -> MatchScores:
    """No shape is refused for being unlike the template: its truth shows how well it was matched."""
    bar = progress_bar(shapes, shown=progress, desc="scoring", unit="shape")
    predicted = [model.match(shape, refine=refine, force=True)[shape.point_index] for shape in bar]
    welded = normal_form(model.template, pieces=len(model.template_pos))  # which places unused vertices too
    vertex = welded.corners[:, 0]
    truth = vertex[model.template.point_index].expand(len(shapes), -1)
    scores = match_scores(Data(pos=welded.pos, face=welded.face), vertex[torch.stack(predicted)], truth)
    return replace(scores, left_out=left_out)


def draw_curve(path: StrPath, model: ShapeMatcher, scores: MatchScores) -> None:
    from tgx.plot import princeton_curve  # matplotlib is slow to load

    label = f"{model.design}: {scores.exact:.1%} exact, mean error {scores.mean_error:.4f}"
    outputs.write_figure(path, princeton_curve({label: scores.errors}))
