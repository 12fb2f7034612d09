"""A mesh without what its file adds to the surface: position, size, order, winding, seams and crumbs."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx._ops.devices import cpu_by_default
from tgx.mesh.resampling import Resampled, renumber, unchanged
from tgx.mesh.seams import SEAM, first_of_groups, rim_pairs
from tgx.mesh.surface import (
    area,
    clean_faces,
    face_normals,
    vertex_areas,
    vertex_components,
    wind_consistently,
)
from tgx.mesh.validation import check_mesh, name_of

CRUMB = 0.02  # of the largest piece's area


@cpu_by_default
def normal_form(mesh: Data, pieces: int = 1) -> Resampled:
    """The surface on the CPU, centred, of area 1 and wound outwards. Its points are the mesh's vertices.

    Seams are welded. Beyond the largest ``pieces``, crumbs are left out; their vertices, like
    unused ones, go to the nearest that is kept. Vertices and faces are sorted by distance from the centre, so
    that whatever depends on their order no longer depends on the file's.
    """
    pos, face = (part.cpu() for part in check_mesh(mesh, name_of(mesh)))
    welded, inverse = np.unique(pos.numpy(), axis=0, return_inverse=True)
    pos, index = torch.from_numpy(welded), torch.from_numpy(inverse.ravel())
    face = clean_faces(index[face])
    if face.numel():
        pos = pos - pos[face[0]].mean(0)
        pos = pos / pos[face].abs().max()
    if not area(pos, face) > 1e-14:
        raise ValueError(f"{name_of(mesh)} has no surface: its {mesh.face.size(1)} triangles have no area")
    twin = first_of_groups(rim_pairs(pos, face, SEAM * area(pos, face) ** 0.5), len(pos))
    index, face = twin[index], clean_faces(twin[face])
    face = _without_crumbs(pos, face, pieces)
    pos = pos / area(pos, face) ** 0.5
    pos = pos - vertex_areas(pos, face) @ pos

    used = face.unique()
    used = used[pos[used].norm(dim=1).argsort(stable=True)]
    new = renumber(pos, pos[used], used)
    pos, face = pos[used], wind_consistently(pos[used], new[face], outward=True)
    face = face.gather(0, (face.argmin(0) + torch.arange(3).unsqueeze(1)) % 3)
    face = face[:, torch.from_numpy(np.lexsort(face.numpy()[::-1]))]
    return unchanged(pos, face).select(new[index])


def piece_areas(pos: Tensor, face: Tensor) -> Tensor:
    return _piece_of_faces(face).bincount(face_normals(pos, face).norm(dim=1))


def _piece_of_faces(face: Tensor) -> Tensor:
    piece = vertex_components(face, int(face.max()) + 1)[face[0].numpy()]
    return torch.from_numpy(piece).unique(return_inverse=True)[1]


def _without_crumbs(pos: Tensor, face: Tensor, pieces: int) -> Tensor:
    piece, areas = _piece_of_faces(face), piece_areas(pos, face)
    smallest = min(areas.topk(min(pieces, len(areas))).values[-1], CRUMB * areas.max())
    return face[:, ((areas >= smallest) & (areas > 0))[piece]]
