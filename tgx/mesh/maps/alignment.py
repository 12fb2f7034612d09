"""Sharpen matches by bending each surface onto the other, which sees details that low modes do not."""

import torch
from torch import Tensor

from tgx.mesh.maps.spectral_mesh import SpectralMesh, nearest
from tgx.mesh.surface import vertex_normals

ROUNDS = 3
BENDING_MODES = 25
STIFF = 3e-3
POSITIONS, NORMALS = 20, 0.4  # their weights beside the features
OUTLYING = 8  # a match counts a quarter if its squared mismatch is this many times the usual one


def bent_together(
    source: SpectralMesh, target: SpectralMesh, own: Tensor, theirs: Tensor, stiffness: float
) -> tuple[Tensor, Tensor]:
    """Add to the features of both surfaces where their vertices lie, and face, in each of the two poses.

    Matches that agree badly count little, so either surface may lack a part of the other.
    """
    here, there = own, theirs
    source_pose, target_pose = _pose(source.pos, source.face), _pose(target.pos, target.face)
    for _ in range(ROUNDS):
        forth, back = nearest(here, there), nearest(there, here)
        first, second = (
            torch.cat([torch.arange(len(own)), back]),
            torch.cat([forth, torch.arange(len(theirs))]),
        )
        mismatch = (here[first] - there[second]).square().sum(1)
        usual = min(part.median() for part in mismatch.split([len(own), len(theirs)])) + 1e-9
        weights = torch.cat([source.mass, target.mass]) / (1 + mismatch / (OUTLYING * usual)).square()
        source_bent = _bent(source, first, target.pos[second], weights, stiffness)
        target_bent = _bent(target, second, source.pos[first], weights, stiffness)
        here = torch.cat([own, _pose(source_bent, source.face), source_pose], 1)
        there = torch.cat([theirs, target_pose, _pose(target_bent, target.face)], 1)
    return here, there


def bending_misses(mesh: SpectralMesh, other: SpectralMesh, matches: Tensor, weights: Tensor) -> Tensor:
    """How far a stiff bending leaves positions and normals from their ``matches`` ``[2, pairs]``."""
    own, theirs = matches
    bent = _bent(mesh, own, other.pos[theirs], weights, STIFF)
    turned = vertex_normals(bent.double(), mesh.face).float()[own] - other.normals[theirs]
    return torch.stack([(bent[own] - other.pos[theirs]).norm(dim=1), turned.square().sum(1)]) @ weights


def _pose(pos: Tensor, face: Tensor) -> Tensor:
    return torch.cat([POSITIONS * pos, NORMALS * vertex_normals(pos.double(), face).float()], 1)


def _bent(mesh: SpectralMesh, vertices: Tensor, goals: Tensor, weights: Tensor, stiffness: float) -> Tensor:
    """The positions under the affine map, varying with the low modes, that best takes vertices to goals."""
    modes, values = mesh.vectors[:, :BENDING_MODES], mesh.values[:BENDING_MODES]
    affine = torch.cat([modes.new_ones(len(modes), 1), 5 * mesh.pos], 1)  # at about one size
    design = (modes.unsqueeze(2) * affine.unsqueeze(1)).flatten(1).double()
    pulls = torch.zeros_like(mesh.pos).index_add_(0, vertices, weights.unsqueeze(1) * goals)
    gram = (design.T * vertices.bincount(weights, len(modes))) @ design
    gram += torch.diag(stiffness * (values + 1e-3).repeat_interleave(4))
    return (design @ torch.linalg.solve(gram, design.T @ pulls.double())).float()
