"""The symmetries of a grid, applied at random."""

import torch
from torch import Tensor


def augment(x: Tensor, y: Tensor, periodic: bool) -> tuple[Tensor, Tensor]:
    """Reflect each pair ``[channels, *grid]`` of a batch, transpose it if square, and shift it if periodic.

    The moves compose into one index a sample, so the fields are copied once.
    """
    count, grid = len(x), x.shape[2:]
    flips = torch.randint(2, (len(grid) + 1, count, 1), device=x.device)
    axes = []
    for size, flip in zip(grid, flips[1:], strict=True):
        steps = (1 - 2 * flip) * torch.arange(size, device=x.device)
        if periodic:
            axes.append((steps + torch.randint(size, (count, 1), device=x.device)) % size)
        else:
            axes.append(steps + flip * (size - 1))
    if len(grid) == 1:
        index = axes[0]
    else:
        swap = flips[0] * (grid[1] - 1 if grid[0] == grid[1] else 0)  # exchanges the two strides
        index = (axes[0] * (grid[1] - swap))[:, :, None] + (axes[1] * (1 + swap))[:, None]
    index = index.view(count, 1, -1)
    x, y = (each.flatten(2).gather(2, index.expand(-1, each.size(1), -1)).view_as(each) for each in (x, y))
    return x, y
