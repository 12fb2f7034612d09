"""Rotations that show a shape well. Points are centred, and the viewer looks from +z with +y up."""

import torch
from torch import Tensor


def upright_view(points: Tensor, weights: Tensor) -> Tensor:
    """Turned to show the broadest side, with the longest axis upright."""
    axes = torch.linalg.eigh(points.T @ (weights[:, None] * points)).eigenvectors
    # A figure's area trails off downward, along its legs, and forward, along its feet and arms.
    front, _, down = axes.where(weights @ (points @ axes).pow(3) >= 0, -axes).T
    up = -down
    return points @ torch.stack([torch.linalg.cross(up, front), up, front], 1)


def aligned_view(points: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Turned to lie closest to ``targets``. Never mirrored, which would hide a swap of left and right."""
    left, _, right = torch.linalg.svd(points.T @ (weights[:, None] * targets))
    left[:, 2] *= torch.linalg.det(left @ right).sign()
    return points @ left @ right
