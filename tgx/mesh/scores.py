"""How good a correspondence is, measured on the template's surface."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx._ops.devices import cpu_by_default
from tgx.mesh.geodesy.distances import geodesic_distance
from tgx.mesh.seams import weld
from tgx.mesh.surface import area, clean_faces
from tgx.mesh.validation import check_vertices

# In units of √area: a little over the distance between a sphere's poles, 0.89.
UNREACHABLE_ERROR = 1.0


@dataclass(frozen=True, eq=False)
class MatchScores:
    """The scores of some matches. An error is a geodesic distance on the template, over √area.

    MoNet's paper divides by the diameter instead.

    Attributes:
        exact: The share of matches that are the true vertex, or its twin on a seam.
        mean_error: The mean, in which a match on another piece counts as 1.
        unreachable: The share of matches on another piece.
        errors: Each match's error, which is infinite on another piece.
        left_out: How many shapes a job did not score because the model was trained on them, if known.
        pairwise_error: From a job with two or more shapes, the mean error of the maps between them, measured
            on each map's target. If the template has no truth, it is the only score, and the others are NaN.
    """

    exact: float  # the share of matches that are the true vertex, or its twin on a seam
    mean_error: float  # finite: a match on another component counts as 1
    unreachable: float  # the share of those
    errors: Tensor = field(repr=False)  # of each match, and infinite for those
    left_out: int | None = None  # the shapes that a job did not score because the model was trained on them
    pairwise_error: float | None = None

    def curve(self, radii: Tensor | Sequence[float]) -> Tensor:
        """The Princeton curve: for each radius, the share of matches whose error is at most that."""
        radii = torch.as_tensor(radii, dtype=torch.float64, device=self.errors.device)
        if radii.isnan().any():
            raise ValueError("radii must be numbers, got NaN")
        reached = self.errors[self.errors.isfinite()].sort().values
        return torch.searchsorted(reached, radii.contiguous(), right=True).double() / self.errors.numel()


@cpu_by_default
def match_scores(template: Data, predicted: Tensor, truth: Tensor) -> MatchScores:
    """Score ``predicted`` against ``truth``, two tensors of one shape that hold vertices of ``template``."""
    pos, face, first_twin = weld(template, "the template")
    predicted = check_vertices(predicted, len(pos), "predicted")
    truth = check_vertices(truth, len(pos), "truth")
    if predicted.shape != truth.shape or not truth.numel():
        raise ValueError(
            "predicted and truth need one shape, not empty, "
            f"got {list(predicted.shape)} and {list(truth.shape)}"
        )
    if not (size := area(pos, clean_faces(face))) > 0:
        raise ValueError(f"errors are divided by the root of the template's area, but its area is {size}")
    errors = geodesic_distance(template, truth, predicted) / math.sqrt(size)
    first_twin = first_twin.cpu()
    return MatchScores(
        exact=float((first_twin[predicted.cpu()] == first_twin[truth.cpu()]).double().mean()),
        mean_error=float(errors.nan_to_num(posinf=UNREACHABLE_ERROR).mean()),
        unreachable=float(errors.isinf().double().mean()),
        errors=errors,
    )
