"""SHOT: Tombari, Salti and Di Stefano, *Unique signatures of histograms for local surface description*."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from tgx._checks import check_amount
from tgx.mesh.surface import clean_faces, vertex_normals, wind_consistently

SECTORS, HALVES, SHELLS, COSINES = 8, 2, 2, 11
CHANNELS = SECTORS * HALVES * SHELLS * COSINES
PAIRS_AT_ONCE, CENTRES_AT_ONCE = 2**16, 2**11
MOST_IN_BALL, CLUSTERS_IN_BALL, PROBES = 1000, 500, 64
NEGLIGIBLE = 1e-5  # of the radius: above the rounding of float32 positions, which must not pick a side


def shot(pos: Tensor, face: Tensor, radius: float) -> Tensor:
    """``[V, 352]`` unit descriptors of the vertices within a straight ``radius``, in the mesh's units.

    A row is ``[8 sectors, 2 halves, 2 shells, 11 cosines]``, flattened. It is zero for a vertex with no
    neighbours or in no triangle. Normals point outward, whatever the triangles' winding.
    """
    check_amount("radius", radius)
    descriptors = torch.zeros(len(pos), CHANNELS, dtype=pos.dtype)
    used, corners = clean_faces(face.cpu()).unique(return_inverse=True)
    if len(used):
        points = pos.cpu()[used]
        points = (points - points.mean(0)) / radius
        if not (reach := float(points.abs().max())) < 1e50:
            raise ValueError(f"radius {radius} is too small for a mesh that reaches {reach:g} times as far")
        normals = vertex_normals(points, wind_consistently(points, corners, outward=True))
        support, normals_of_support, sizes = _support(points, normals)
        for centres, row, neighbour in _balls(points, support):
            offset = support.index_select(0, neighbour) - points[centres].index_select(0, row)
            size = sizes.index_select(0, neighbour)
            frame = _frames(offset, size, row, normals[centres]).index_select(0, row)
            cosine = torch.einsum("pd,pd->p", frame[:, 2], normals_of_support.index_select(0, neighbour))
            counts = _histograms(torch.einsum("pad,pd->ap", frame, offset), cosine, size, row, len(centres))
            descriptors[used[centres]] = torch.nn.functional.normalize(counts, dim=1)
    return descriptors.to(pos.device)


def _support(points: Tensor, normals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The neighbours with their normals and sizes: the vertices, or clusters of them if balls are crowded.

    The clusters' seeds go by the distance from the centre, which no motion or renumbering changes.
    """
    by_radius = points[points.norm(dim=1).argsort()].numpy()
    probes = by_radius[:: -(-len(points) // PROBES)]
    crowd = cKDTree(by_radius).query_ball_point(probes, 1, return_length=True).mean()
    if crowd <= MOST_IN_BALL:
        return points, normals, points.new_ones(len(points))
    seeds = by_radius[np.arange(0, len(points), crowd / CLUSTERS_IN_BALL).astype(int)]
    _, cluster, sizes = torch.from_numpy(cKDTree(seeds).query(points.numpy())[1]).unique(True, True, True)
    means = (_sums(values, cluster, len(sizes)) / sizes[:, None] for values in (points, normals))
    return next(means), next(means), sizes.to(points.dtype)


def _balls(points: Tensor, support: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Groups of centres, with their pairs within distance 1: a place in the group, and a neighbour."""
    own, tree = cKDTree(points.numpy()), cKDTree(support.numpy())
    order = own.indices  # a run of these lies close together
    sizes = tree.query_ball_point(own.data[order], 1, return_length=True)
    group = sizes.clip(PAIRS_AT_ONCE // CENTRES_AT_ONCE).cumsum() // PAIRS_AT_ONCE
    for centres in np.split(order, np.flatnonzero(np.diff(group)) + 1):
        pairs = cKDTree(own.data[centres]).sparse_distance_matrix(tree, 1, output_type="ndarray")
        apart = pairs["v"] > NEGLIGIBLE  # the centre itself lies in no direction
        yield torch.tensor(centres), torch.from_numpy(pairs["i"][apart]), torch.from_numpy(pairs["j"][apart])


def _frames(offset: Tensor, size: Tensor, row: Tensor, normals: Tensor) -> Tensor:
    """``[centres, 3, 3]``, whose rows x, y and z are the axes of Σ (1 - |d|) d dᵀ by falling spread."""
    weighted = (size * (1 - offset.norm(dim=1)))[:, None] * offset
    covariance = _sums(weighted[:, :, None] * offset[:, None], row, len(normals))
    spreads, axes = torch.linalg.eigh(covariance)
    z, _, x = axes.unbind(2)
    # Neighbours on one line leave z to the eigensolver's whim, so there the normal gives it.
    upright = normals - (normals * x).sum(1, keepdim=True) * x
    is_on_a_line = (spreads[:, 1] <= NEGLIGIBLE * spreads[:, 2]) & (upright.norm(dim=1) > NEGLIGIBLE)
    z = torch.nn.functional.normalize(upright).where(is_on_a_line[:, None], z)
    y = torch.linalg.cross(z, x)
    x_side, y_side, z_side = (_fuller_side(axis, offset, size, row) for axis in (x, y, z))
    # In a flat or mirror-symmetric ball an axis has no fuller side: the normal or the other two decide.
    z_side = _first_sign(z_side, (z * normals).sum(1), x_side * y_side, torch.ones_like(z_side))
    x_side = _first_sign(x_side, y_side * z_side, torch.ones_like(x_side))
    return torch.stack([x, y, z], 1) * torch.stack([x_side, x_side * z_side, z_side], 1)[:, :, None]


def _fuller_side(axis: Tensor, offset: Tensor, size: Tensor, row: Tensor) -> Tensor:
    """±1 for the side with more neighbours, in a tie for that of their mean, failing that 0."""
    along = torch.einsum("pd,pd->p", axis.index_select(0, row), offset)
    along = along * (along.abs() > NEGLIGIBLE)
    return _first_sign(_sums(size * along.sign(), row, len(axis)), _sums(size * along, row, len(axis)))


def _first_sign(*candidates: Tensor) -> Tensor:
    """The sign of the first that is not negligible."""
    sign = torch.zeros_like(candidates[0])
    for values in reversed(candidates):
        sign = values.sign().where(values.abs() > NEGLIGIBLE, sign)
    return sign


def _histograms(local: Tensor, cosine: Tensor, size: Tensor, row: Tensor, count: int) -> Tensor:
    """Share each neighbour, linearly, between the two nearest bins in each of the four dimensions."""
    x, y, z = local
    level = x.hypot(y)
    sectors = _nearest_bins(y.atan2(x) / (2 * math.pi), SECTORS, periodic=True)
    cosines = _nearest_bins((cosine + 1) / 2, COSINES)
    halves = [share for _, share in _nearest_bins(z.atan2(level) / math.pi + 0.5, HALVES)]
    shells = [share for _, share in _nearest_bins(z.hypot(level), SHELLS)]
    volumes = size * torch.stack([half * shell for half in halves for shell in shells])
    counts = local.new_zeros(HALVES * SHELLS, count * SECTORS * COSINES)
    for sector, sector_share in sectors:
        for bin_, bin_share in cosines:
            place = (row * SECTORS + sector) * COSINES + bin_
            counts.scatter_add_(1, place.expand_as(volumes), volumes * (sector_share * bin_share))
    return counts.view(-1, count, SECTORS, COSINES).permute(1, 2, 0, 3).flatten(1)


def _nearest_bins(value: Tensor, bins: int, periodic: bool = False) -> list[tuple[Tensor, Tensor]]:
    """The lower and the upper bin of each value, with their shares, where ``bins`` equal ones span [0, 1]."""
    place = value * bins - 0.5
    lower = place.floor() if periodic else place.floor().clamp(0, bins - 2)
    share, index = (place - lower).clamp(0, 1), lower.long()
    return [(index % bins, 1 - share), ((index + 1) % bins, share)]


def _sums(values: Tensor, row: Tensor, count: int) -> Tensor:
    columns = values.flatten(1).T if values.dim() > 1 else values[None]
    sums = values.new_zeros(len(columns), count).scatter_add_(1, row.expand_as(columns), columns)
    return sums.T.reshape(count, *values.shape[1:])
