"""Whether a floating-point type can hold a mesh where it lies."""

import torch
from torch import Tensor

OF_EDGE, OF_EXTENT = 1e-3, 1e-5  # the most that rounding may move a vertex


def survives_rounding(pos: Tensor, face: Tensor, dtype: torch.dtype) -> bool:
    """Whether ``dtype`` keeps the triangles of a checked mesh, which it cannot far from the origin."""
    points = pos[face.flatten().bincount(minlength=len(pos)) > 0]
    if not (moved := (points.to(dtype) - points).abs().max()):
        return True
    extent = (points.amax(0) - points.amin(0)).max()
    edges = (pos[face[0]] - pos[face[1]]).abs().amax(1)
    return not (moved > OF_EXTENT * extent or moved > OF_EDGE * edges[edges > 0].median())
