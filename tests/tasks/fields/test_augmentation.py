import itertools
import math

import pytest
import torch

from tgx.tasks.fields.augmentation import augment


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("grid", [(5,), (3, 4), (3, 3)])
def test_draws_all_the_symmetries_and_nothing_else(grid, periodic):
    field = torch.arange(math.prod(grid)).view(grid).float()
    images = [field, field.T] if grid == (3, 3) else [field]
    for axis, size in enumerate(grid):
        moves = list(itertools.product(images, range(size if periodic else 1)))
        images = [each.roll(shift, axis) for image, shift in moves for each in (image, image.flip(axis))]

    batch = field.expand(2000, 1, *grid)
    x, y = augment(batch, torch.cat([batch + 1, -batch], 1), periodic)
    assert torch.equal(x.flatten(1).unique(dim=0), torch.stack(images).flatten(1).unique(dim=0))
    assert torch.equal(y, torch.cat([x + 1, -x], 1))
