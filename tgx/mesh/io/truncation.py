"""What the faces of a text file show of a cut that has left its grammar whole."""

import numpy as np
import torch
from scipy.spatial import KDTree

from tgx.mesh.io.polygons import Polygons, triangulate
from tgx.mesh.surface import clean_faces, longest_edges, rim_edges

FEW, FEW_SHARE = 8, 0.005  # whole files have this many unused vertices, or this share
MANY = 0.2  # the share that shows a cut in an open surface, wherever they lie
NEARLY_CLOSED = 0.1  # the share of vertices on the boundary
RAGGED = 0.1  # the share of vertices between two holes, if a list of faces in no order is cut


def check_last_number(content: bytes, polygons: Polygons) -> None:
    """An index that has lost digits names a far vertex, which leaves its face sticking out of the surface."""
    pos, corners, sizes = polygons
    if not content[-1:].isdigit() or b"\0" in content:  # binary data has zeros
        return
    last, earlier = corners[-sizes[-1] :], Polygons(pos, corners[: -sizes[-1]], sizes[:-1])
    face = torch.from_numpy(triangulate(earlier).T)
    around = face[:, (face == last[-1]).any(0)]
    is_closed_in = around.numel() and not (rim_edges(around) == last[-1]).any()
    if is_closed_in and not np.isin([last[0], last[-2]], around.numpy()).any():
        raise ValueError(
            "it is truncated inside its last number: no line end follows that, and the face does not fit the "
            "surface"
        )


def lacks_faces(polygons: Polygons, unused: np.ndarray) -> bool:
    """Whether these vertices carry the surface on beyond its boundary, where strays would lie anywhere."""
    pos, face = torch.from_numpy(polygons.pos), clean_faces(torch.from_numpy(triangulate(polygons).T))
    if not face.numel():
        return False
    longest, used = longest_edges(pos, face), face.unique()
    gap, place = map(torch.from_numpy, KDTree(pos[used].numpy()).query(polygons.pos[unused]))
    nearest = used[place.clamp(max=len(used) - 1)]  # none is found if the distance overflows
    near = nearest[(gap > 0) & (gap <= 2 * longest[nearest])]  # at no distance it is a leftover twin
    open_edges = rim_edges(face).flatten().bincount(minlength=len(pos))
    if open_edges.any() and int((gap > 0).sum()) > max(FEW, MANY * len(pos)):
        return True
    beyond = int((open_edges[near] > 0).sum())
    if 2 * beyond <= len(near):
        return False
    is_ragged = int((open_edges > 2).sum()) > max(FEW, RAGGED * len(used))
    fill_its_holes = (open_edges[nearest] > 0).all() and open_edges.count_nonzero() < NEARLY_CLOSED * len(
        used
    )
    return is_ragged or (
        beyond >= 3 and (bool(fill_its_holes) or len(unused) > max(FEW, FEW_SHARE * len(pos)))
    )
