"""Which vertex of each training shape is which of the template: as given, or as functional maps find it."""

import warnings
from functools import cached_property
from itertools import compress

import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx.mesh.likeness import opening
from tgx.mesh.maps.pairs import MOST_OPENING, describe_pair, match_described
from tgx.mesh.maps.spectral_mesh import SpectralMesh
from tgx.mesh.normal_form import normal_form
from tgx.mesh.resampling import Resampled
from tgx.models.shape_matcher import ShapeMatcher

MOST_POINTS = 16_384


class Labels:
    """Those of registered shapes, of which the first is the template. ``points`` are its vertices."""

    share_of_time = 0.0  # that finding them takes

    def __init__(self, model: ShapeMatcher, shapes: list[Data]) -> None:
        self.shapes, self.pieces, self.points = shapes, model.sizes["pieces"], model.template_points.cpu()

    def registered(self, index: int) -> Resampled:
        """A shape in normal form, whose points match ``points``."""
        return normal_form(self.shapes[index], self.pieces).select(self.shapes[index].point_index)

    def decided_by(self, index: int) -> list[Tensor]:
        return [self.shapes[index].pos, self.shapes[index].face, self.shapes[index].point_index, self.points]


class FoundLabels(Labels):
    """Each shape is matched to the template when it is first needed. What is known of its points is not used.

    The maps err in different ways, so a network that learns from all of them does better than each.
    """

    share_of_time = 0.12

    def __init__(self, model: ShapeMatcher, shapes: list[Data]) -> None:
        super().__init__(model, shapes)
        used = shapes[0].face.unique()
        self.points = used[
            torch.randperm(len(used), generator=torch.Generator().manual_seed(0))[:MOST_POINTS]
        ]
        self.found = {0: self.points}

    def registered(self, index: int) -> Resampled:
        if index not in self.found:
            pair = describe_pair(self._template, SpectralMesh(self.shapes[index], pieces=self.pieces))
            self.found[index] = match_described(*pair, points=self.points)
        return normal_form(self.shapes[index], self.pieces).select(self.found[index])

    def decided_by(self, index: int) -> list[Tensor]:
        return [part for shape in (self.shapes[0], self.shapes[index]) for part in (shape.pos, shape.face)]

    @cached_property
    def _template(self) -> SpectralMesh:
        return SpectralMesh(self.shapes[0], pieces=self.pieces)


def whole_ones(shapes: list[Data]) -> list[Data]:
    """Those that are about as complete as the first. A functional map would stretch a part over the whole."""
    openings = torch.tensor([opening(normal_form(shape)) for shape in shapes])
    if openings[0] > openings.min() + MOST_OPENING:
        raise ValueError(
            f"the first shape is the template, and must be whole, but {shapes[0].name} has a large opening. "
            f"Put a shape such as {shapes[int(openings.argmin())].name} first"
        )
    is_whole = (openings <= openings[0] + MOST_OPENING).tolist()
    if left_out := [shape.name for shape, keep in zip(shapes, is_whole, strict=True) if not keep]:
        warnings.warn(
            f"{len(left_out)} shape(s), such as {left_out[0]}, are not trained on, because they have larger "
            "openings than the template. The model can match them all the same",
            stacklevel=4,
        )
    return list(compress(shapes, is_whole))
