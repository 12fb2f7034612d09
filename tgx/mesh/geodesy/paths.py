"""Tables of paths along a surface, and the choice of the shortest among them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgx.mesh.geodesy.corners import argsort

# A sort key holds the centre above the leading 36 bits of the length, which keep it to 3e-8.
DROPPED_BITS = 27


class Paths(NamedTuple):
    centre: Tensor
    vertex: Tensor
    length: Tensor
    departure: Tensor  # the path's bearing at the centre
    arrival: Tensor  # the bearing, at the vertex, of the way back

    def take(self, rows: Tensor) -> "Paths":
        return Paths(*(column.index_select(0, rows) for column in self))


def join(parts: Sequence[Paths]) -> Paths:
    return Paths(*map(torch.cat, zip(*parts, strict=True)))


def where(mask: Tensor) -> Tensor:
    """The flat indices of a mask. NumPy's search is several times quicker than torch's on a CPU."""
    mask = mask.flatten()
    return torch.from_numpy(mask.numpy().nonzero()[0]) if mask.is_cpu else mask.nonzero()[:, 0]


def stable_order(index: Tensor) -> Tensor:
    """Of integers below 2³². NumPy sorts 16 bits at a time in linear time."""
    if not index.is_cpu:
        return index.argsort(stable=True)
    values = index.numpy()
    order = values.astype(np.uint16).argsort(kind="stable")
    if values.max() >> 16:
        order = order[(values[order] >> 16).astype(np.uint16).argsort(kind="stable")]
    return torch.from_numpy(order)


def sort_key(centre: Tensor, length: Tensor) -> Tensor:
    # Floats that are not negative rise with their bits.
    return (centre << (63 - DROPPED_BITS)) | (length.view(torch.int64) >> DROPPED_BITS)


def as_sorted(length: Tensor) -> Tensor:
    """Without the bits that sorting ignores."""
    return (length.view(torch.int64) >> DROPPED_BITS << DROPPED_BITS).view(torch.float64)


def shortest(paths: Paths, wanted: Tensor, reach: Tensor) -> Tensor:
    """The rows of each centre's ``wanted`` nearest vertices, by centre and then length, one for each vertex.

    Where a centre has that many, its ``reach`` shrinks in place to the farthest of them.
    """
    if not len(paths.centre):
        return paths.centre
    rows = argsort(sort_key(paths.centre, paths.length))
    centre, vertex = paths.centre.index_select(0, rows), paths.vertex.index_select(0, rows)
    # Sorted again by vertex, the rivals for a pair follow the shortest.
    place = stable_order(vertex)
    pair = ((vertex << 32) | centre).index_select(0, place)
    best = torch.ones_like(rows, dtype=torch.bool).index_fill_(0, place[1:][where(pair[1:] == pair[:-1])], 0)
    best = where(best)
    rows, centre = rows.index_select(0, best), centre.index_select(0, best)
    counts = (centre - centre[0]).bincount()
    limit = (counts.cumsum(0) - counts) + wanted[int(centre[0]) :][: len(counts)]
    spare = limit.index_select(0, centre - centre[0]) - torch.arange(len(rows), device=rows.device)
    last = rows[where(spare == 1)]
    reach[paths.centre[last]] = torch.minimum(paths.length[last] * (1 + 1e-7), reach[paths.centre[last]])
    return rows.index_select(0, where(spare > 0))
