import math

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from tgx._ops.devices import cpu_by_default
from tgx.mesh.geodesy.polar import (
    TIE,
    Patches,
    align_origin,
    check_extent,
    polar_patches,
    sum_patches,
    turn_towards,
)
from tgx.mesh.seams import weld


class GeodesicPolar(BaseTransform):
    """Join each vertex of a mesh to those within a geodesic radius, with MoNet's u = (ρ / radius, θ).

    On the edge y → x, ρ is the length of the shortest path from x to y along the surface, and θ in [0, 2π)
    its direction at x, counter-clockwise about the normal. ``face`` is kept. The old edges are replaced,
    and their attributes removed. Patches cross seams: the twins on one all get the welded vertex's patch, and
    the first of them stands for all as a neighbour.

    Give a ``GMMConv`` on these coordinates ``period=(None, 2 * math.pi)``. Its Gaussians then cover the whole
    patch, and θ wraps round.

    By default θ = 0 points to the patch's centroid, with weights 1 - ρ / radius. That depends on neither
    vertex order nor pose, but it does on the triangulation. Where a patch is balanced about its centre, as
    inside a regular grid, θ = 0 lies along an edge of the vertex's first triangle.

    The distances are the polyhedron's exact ones, found by unfolding triangles. The work for a vertex is
    capped, so among masses of slivers ρ can be too long. A full ring of triangles is scaled to 2π, while a
    boundary vertex keeps its true angles. Paths cross an edge of three or more triangles only at its ends.

    Args:
        radius: In mesh units. One that gives patches of over 512 vertices on average is refused.
        max_neighbors: Keep only so many nearest vertices, less any that tie with the first one left out.
        origin: The name of an attribute with a number for each vertex. θ = 0 then points up its gradient.

    >>> pos = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 1, 0]])
    >>> mesh = Data(pos=pos, face=torch.tensor([[0], [1], [2]]), height=pos.sum(1))
    >>> GeodesicPolar(1.25, origin="height")(mesh).edge_attr[:2]
    tensor([[0.8000, 5.4978],
            [0.8000, 0.7854]])
    """

    def __init__(self, radius: float, *, max_neighbors: int | None = None, origin: str | None = None) -> None:
        check_extent(radius, max_neighbors, "max_neighbors")
        if math.isinf(radius):
            raise ValueError(f"radius must be finite, since distances are divided by it, got {radius}")
        self.radius, self.max_neighbors, self.origin = radius, max_neighbors, origin

    @cpu_by_default
    def forward(self, data: Data) -> Data:
        pos, face, first_twin = weld(data)
        values = None if self.origin is None else vertex_values(data, self.origin)
        patches = polar_patches(pos, face, self.radius, self.max_neighbors)
        patches = self._face_centroid(patches, len(pos)) if values is None else align_origin(patches, values)
        patches = copy_to_twins(patches, first_twin)
        dtype = torch.float64 if data.pos.dtype == torch.float64 else torch.float32
        theta = patches.theta.to(dtype)
        theta = theta.masked_fill(theta >= math.tau, 0)  # the cast may round up to a full turn
        for key in stale_keys(data):
            del data[key]
        polar = torch.stack([(patches.rho / self.radius).to(dtype), theta], dim=1)
        data.edge_index, data.edge_attr = patches.edge_index.to(data.pos.device), polar.to(data.pos.device)
        return data

    def _face_centroid(self, patches: Patches, vertices: int) -> Patches:
        lever = patches.rho * (1 - patches.rho / self.radius)
        x = sum_patches(patches, lever * patches.theta.cos(), vertices)
        y = sum_patches(patches, lever * patches.theta.sin(), vertices)
        lopsided = torch.hypot(x, y) > TIE * sum_patches(patches, patches.rho, vertices)
        return turn_towards(patches, x * lopsided, y * lopsided)

    def __repr__(self) -> str:
        options = f"max_neighbors={self.max_neighbors}, origin={self.origin!r}"
        return f"{type(self).__name__}({self.radius}, {options})"


def copy_to_twins(patches: Patches, first_twin: Tensor) -> Patches:
    if torch.equal(first_twin, torch.arange(len(first_twin), device=first_twin.device)):
        return patches
    counts = patches.edge_index[1].bincount(minlength=len(first_twin))
    starts, sizes = (counts.cumsum(0) - counts)[first_twin], counts[first_twin]
    centre = torch.repeat_interleave(sizes)
    rows = (starts - sizes.cumsum(0) + sizes)[centre] + torch.arange(len(centre), device=centre.device)
    return Patches(torch.stack([patches.edge_index[0, rows], centre]), patches.rho[rows], patches.theta[rows])


def vertex_values(data: Data, key: str) -> Tensor:
    values, vertices = getattr(data, key, None), len(data.pos)
    if not isinstance(values, Tensor) or values.shape not in ((vertices,), (vertices, 1)):
        got = list(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise ValueError(f"origin={key!r} must name a tensor [{vertices}] of the mesh, got {got}")
    return values.flatten()


def stale_keys(data: Data) -> set[str]:
    """What describes the old edges: by PyG's names, or by a length that only they explain."""
    keys = set(data.keys())
    stale = {key for key in keys if key.startswith("edge_") or key in ("adj", "adj_t")}
    if "edge_index" in keys and data.num_edges not in (len(data.pos), data.face.size(1), 1):
        stale |= set(data.edge_attrs()) - {"pos", "face"}
    return stale
