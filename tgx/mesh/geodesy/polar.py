"""Geodesic polar coordinates about every vertex."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from tgx._checks import check_count
from tgx.mesh.geodesy.corners import Corners, find_corners
from tgx.mesh.geodesy.paths import as_sorted, where
from tgx.mesh.geodesy.unfolding import Unfolding
from tgx.mesh.surface import clean_faces, length_graph, vertex_components, wind_consistently

MAX_MEAN_NEIGHBORS = 512
# Lengths this close are equal but for the rounding of float32 positions.
TIE = 1e-4


class Patches(NamedTuple):
    """Sorted by centre, and then by ρ."""

    edge_index: Tensor  # [2, E], from a neighbour to the centre
    rho: Tensor  # [E], in mesh units
    theta: Tensor  # [E], in [0, 2π), counter-clockwise about the normal


def polar_patches(
    pos: Tensor, face: Tensor, radius: float = math.inf, neighbors: int | None = None
) -> Patches:
    """The length ρ and the starting direction θ of the shortest path from each vertex to those near it.

    Angles are scaled so that a full ring of triangles makes 2π. θ = 0 lies along an edge that the order of
    the faces picks: see ``align_origin``.

    Args:
        pos: ``[V, 3]``, as ``check_mesh`` returns it.
        face: ``[3, F]``, likewise.
        radius: In mesh units. One that gives patches of over 512 vertices on average is refused.
        neighbors: Keep only so many nearest vertices, less any that tie with the first one left out.
    """
    check_extent(radius, neighbors)
    face = clean_faces(face)
    if not face.size(1):
        return Patches(face.new_zeros(2, 0), pos.new_zeros(0), pos.new_zeros(0))
    corners = find_corners(pos, wind_consistently(pos, face))
    component = vertex_components(face, len(pos))
    wanted = torch.from_numpy(np.bincount(component)[component] - 1).to(pos.device)
    if neighbors is not None:
        wanted = wanted.clamp(max=min(neighbors + 1, len(pos)))  # one more shows the ties
    size = float(wanted.max())
    if size > 64:
        size = sampled_patch_size(corners, wanted, radius)
    if size > MAX_MEAN_NEIGHBORS + 1:
        raise ValueError(
            f"radius={radius} gives patches of about {size:.0f} vertices, and the limit is "
            f"{MAX_MEAN_NEIGHBORS} on average. The radius is in mesh units, and this mesh's edges are about "
            f"{float(corners.opposite.median()):.3g} long: lower it, or limit the number of neighbours"
        )

    paths = Unfolding(corners, wanted, radius * (1 + TIE / 10)).run(size)
    centre, vertex, rho, theta = paths[:4]
    if neighbors is not None and len(rho):
        counts = centre.bincount()
        cutoff = torch.where(counts > neighbors, rho[counts.cumsum(0) - 1] * (1 - TIE), math.inf)
        keep = where(rho < cutoff.index_select(0, centre))
        centre, vertex, rho, theta = (column.index_select(0, keep) for column in paths[:4])
    # An open fan keeps its true angles unless they overlap.
    full = torch.where(corners.closed, corners.total, corners.total.clamp(min=math.tau))
    theta = wrap(theta * (math.tau / full).index_select(0, centre))
    return Patches(torch.stack([vertex, centre]), as_sorted(rho).clamp_(max=radius), theta)


def check_extent(radius: float, neighbors: int | None, name: str = "neighbors") -> None:
    if not radius > 0:
        raise ValueError(f"radius must be positive, in mesh units, got {radius}")
    check_count(name, neighbors, optional=True)


def sampled_patch_size(corners: Corners, wanted: Tensor, radius: float) -> float:
    """The mean over a few vertices, by paths along edges, so a little low."""
    vertices, ends = len(wanted), corners.vertex[torch.stack([corners.ahead, corners.behind])]
    graph = length_graph(ends, corners.opposite, vertices)
    sample = np.random.default_rng(0).choice(vertices, min(vertices, 32), replace=False)
    counts = np.isfinite(dijkstra(graph, indices=sample, limit=radius)).sum(1) - 1
    return float(np.minimum(counts, wanted.cpu().numpy()[sample]).mean())


def wrap(theta: Tensor) -> Tensor:
    """Into [0, 2π), which a remainder alone can miss by rounding."""
    theta = theta - math.tau * (theta / math.tau).floor_()
    return theta.masked_fill_((theta >= math.tau) | (theta < 0), 0)


def sum_patches(patches: Patches, terms: Tensor, vertices: int) -> Tensor:
    return terms.new_zeros(vertices).scatter_add_(0, patches.edge_index[1], terms)


def turn_towards(patches: Patches, x: Tensor, y: Tensor) -> Patches:
    """Put θ = 0 along each vertex's vector (x, y), unless that is zero."""
    origin = torch.atan2(y, x).masked_fill_((x == 0) & (y == 0), 0)
    return patches._replace(theta=wrap(patches.theta - origin.index_select(0, patches.edge_index[1])))


def align_origin(patches: Patches, values: Tensor) -> Patches:
    """Turn each patch so that θ = 0 points up the least-squares gradient of ``values`` ``[V]``.

    A patch on which they are constant stays as it is.
    """
    source, target = patches.edge_index
    needed = int(patches.edge_index.max()) + 1 if len(source) else 0
    if values.dim() != 1 or len(values) < needed:
        raise ValueError(f"values needs one number for each of {needed} vertices, got {list(values.shape)}")
    if len(bad := where(~values.isfinite())):
        raise ValueError(f"values must be finite, but vertex {int(bad[0])} has {float(values[bad[0]])}")
    values = values.detach().to(patches.rho.device).to(patches.rho.dtype)
    rise = values.index_select(0, source) - values.index_select(0, target)
    x, y = patches.rho * patches.theta.cos(), patches.rho * patches.theta.sin()
    xx, xy, yy, xf, yf = (
        sum_patches(patches, a * b, len(values)) for a, b in ((x, x), (x, y), (y, y), (x, rise), (y, rise))
    )
    ridge = 1e-9 * (xx + yy)  # for neighbours on one line
    # Only the direction counts, so the normal equations need no division by their determinant.
    return turn_towards(patches, (yy + ridge) * xf - xy * yf, (xx + ridge) * yf - xy * xf)
