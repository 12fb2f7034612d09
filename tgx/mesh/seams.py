"""Vertices that are one point of a surface, though a file lists them apart for their textures or normals."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch_geometric.data import Data

from tgx._ops.devices import cpu_by_default
from tgx.mesh.surface import area, clean_faces, components, longest_edges, rim_edges, sides
from tgx.mesh.validation import check_mesh

SEAM = 1e-5  # of √area: the widest gap that counts as rounding
OF_EDGE = 0.01  # and of a vertex's longest edge, so that the finest part of a graded mesh stays as it is


class Welded(NamedTuple):
    """Vertices keep their numbers, but ``face`` names only the first of each group of twins."""

    pos: Tensor
    face: Tensor
    first_twin: Tensor  # [V]; a vertex with no twin is its own


@cpu_by_default
def weld(mesh: Data, name: str = "the mesh") -> Welded:
    """Check a mesh, and join the vertices that coincide on its boundaries or at the two ends of an edge.

    Closed surfaces that merely touch stay apart, and so do the meshes of a batch.
    """
    pos, face = check_mesh(mesh, name)
    batch = getattr(mesh, "batch", None)
    if not isinstance(batch, Tensor) or batch.shape != (len(pos),):
        batch = face.new_zeros(len(pos))
    first_twin = _first_twins(pos.cpu(), clean_faces(face.cpu()), batch.cpu()).to(pos.device)
    return Welded(pos, first_twin[face], first_twin)


def _first_twins(pos: Tensor, face: Tensor, batch: Tensor) -> Tensor:
    if not 0 < (widest := SEAM * area(pos, face) ** 0.5) < torch.inf:
        return torch.arange(len(pos))
    apart = torch.column_stack([pos, batch.double() * 2 * widest])
    pairs = torch.cat([sides(face), rim_pairs(apart, face, widest)], 1)
    gap = (pos[pairs[0]] - pos[pairs[1]]).norm(dim=1)
    reach = (OF_EDGE * longest_edges(pos, face)).clamp(max=widest)
    return first_of_groups(pairs[:, gap <= reach[pairs].amin(0)], len(pos))


def rim_pairs(pos: Tensor, face: Tensor, reach: float) -> Tensor:
    """``[2, pairs]`` that link all the boundary's vertices within ``reach`` of one another."""
    rim = rim_edges(face).unique().numpy()
    # Any number may share a place, as at the pole of a sphere, and would crowd out the nearest others.
    points, first, place = np.unique(pos.numpy()[rim], axis=0, return_index=True, return_inverse=True)
    near = KDTree(points).query(points, 8, distance_upper_bound=reach)[1]
    one = np.concatenate([np.arange(len(rim)), first[(near < len(points)).nonzero()[0]]])
    other = first[np.concatenate([place.ravel(), near[near < len(points)]])]
    return torch.from_numpy(rim[np.stack([one, other])])


def first_of_groups(pairs: Tensor, vertices: int) -> Tensor:
    """For each vertex, the lowest that a chain of these pairs leads to."""
    group = components(pairs[0].numpy(), pairs[1].numpy(), vertices)
    return torch.from_numpy(np.unique(group, return_index=True)[1][group])
