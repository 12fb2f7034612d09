"""From two prepared meshes to the matches of their vertices."""

from typing import NamedTuple

import torch
from torch import Tensor

from tgx.mesh.maps.alignment import bent_together
from tgx.mesh.maps.functional import aligned, zoom_out
from tgx.mesh.maps.search import LANDMARKS, find_functional_map, landmark_features
from tgx.mesh.maps.spectral_mesh import SpectralMesh, nearest, on_cpu

ALL_PAIRS = 1 << 27  # beyond so many, only the points around a coarse match are compared
CELLS = 12
STIFFNESS = 1e-4
# Without a model, a shape is taken to lack a part if its opening is this much wider than the other's.
MOST_OPENING = 0.05


class Described(NamedTuple):
    """A mesh, with features at its surface's vertices that are close to those of their matches."""

    mesh: SpectralMesh
    features: Tensor
    stiffness: float  # of the bending that corrects them: the more, the less they are trusted


@on_cpu
def describe_pair(
    source: SpectralMesh, target: SpectralMesh, landmarks: Tensor | None = None
) -> tuple[Described, Described]:
    """With no model, through a functional map."""
    matrix = zoom_out(source, target, find_functional_map(source, target, landmarks))
    own, theirs = aligned(source.vectors, target.vectors, matrix[None])
    return Described(source, own[0], STIFFNESS), Described(target, theirs[0], STIFFNESS)


@on_cpu
def match_described(
    source: Described,
    target: Described,
    landmarks: Tensor | None = None,
    points: Tensor | slice = slice(None),
) -> Tensor:
    """The target's vertex for these vertices of the source."""
    marks = landmark_features(source.mesh, target.mesh, landmarks)
    own, theirs = (
        torch.cat([a.features, LANDMARKS * b], 1) for a, b in zip((source, target), marks, strict=True)
    )
    own, theirs = bent_together(source.mesh, target.mesh, own, theirs, source.stiffness)
    candidates = target.mesh.candidates
    here = source.mesh.surface.select(points).at_points(own)
    there = target.mesh.surface.select(candidates).at_points(theirs)
    if len(here) * len(there) <= ALL_PAIRS:
        return candidates[nearest(here, there)]
    return candidates[_nearest_by_cells(here, there, theirs)]


def _nearest_by_cells(points: Tensor, among: Tensor, centres: Tensor) -> Tensor:
    """Group both by their nearest centre, and search only the groups whose centres are near."""
    cells, member = nearest(among, centres).unique(return_inverse=True)
    centres = centres[cells]
    members = member.argsort().split(member.bincount().tolist())
    owner, found = nearest(points, centres), torch.empty(len(points), dtype=torch.int64)
    for cell, rows in enumerate(owner.argsort().split(owner.bincount().tolist())):
        if len(rows):
            near = (centres - centres[cell]).square().sum(1).topk(min(CELLS, len(centres)), largest=False)
            rivals = torch.cat([members[each] for each in near.indices.tolist()])
            found[rows] = rivals[nearest(points[rows] - centres[cell], among[rivals] - centres[cell])]
    return found
