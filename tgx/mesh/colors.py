"""Colours that show where on a shape a vertex lies."""

import torch
from torch import Tensor

from tgx._ops.devices import to_float64

CONTRAST = 1.6
DARKEST = 0.14  # so that shading shows everywhere
THINNEST = 1e-3  # of the longest axis; along a thinner one, rounding would show as speckle


def position_colors(pos: Tensor) -> Tensor:
    """``[V, 3]`` red, green and blue in 0..1, each rising smoothly along one principal axis of ``pos``."""
    if pos.dim() != 2 or pos.size(1) != 3:
        raise ValueError(f"pos must be [vertices, 3], got {list(pos.shape)}")
    if not pos.isfinite().all():
        raise ValueError(f"pos must be finite, but holds {pos[~pos.isfinite()][0].item()}")
    pos = to_float64(pos.detach())
    centred = pos - pos.mean(0)
    if not centred.any():
        return torch.full_like(centred, 0.5)
    centred = centred / centred.abs().max()
    axes = torch.linalg.eigh(centred.T @ centred).eigenvectors
    skew = (centred @ axes).pow(3).sum(0)
    axes = axes.where(skew >= 0, -axes)
    axes[:, skew.abs().argmin()] *= axes.det().sign()  # only handedness tells a symmetric shape's sides apart
    along = centred @ axes
    spread = along.square().mean(0).sqrt()
    levels = (CONTRAST * along / spread.clamp(min=THINNEST * spread.max())).sigmoid()
    return DARKEST + (1 - DARKEST) * levels[:, [1, 2, 0]]
