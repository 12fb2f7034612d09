import itertools
import math

import pytest
import torch

from tgx.tasks.fields.augmentation import all_moves, augment


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("grid", [(5,), (3, 4), (3, 3), (2, 2, 2), (2, 3, 2)])
def test_draws_all_the_symmetries_and_nothing_else(grid, periodic):
    field = torch.arange(math.prod(grid)).view(grid).float()
    images = [field.permute(order) for order in itertools.permutations(range(len(grid)))]
    images = [image for image in images if image.shape == grid]
    for axis, size in enumerate(grid):
        moves = list(itertools.product(images, range(size if periodic else 1)))
        images = [each.roll(shift, axis) for image, shift in moves for each in (image, image.flip(axis))]

    batch = field.expand(2000, 1, *grid)
    x, y = augment(batch, torch.cat([batch + 1, -batch], 1), all_moves(grid, periodic))
    assert torch.equal(x.flatten(1).unique(dim=0), torch.stack(images).flatten(1).unique(dim=0))
    assert torch.equal(y, torch.cat([x + 1, -x], 1))


def test_a_mirror_about_the_middle_node_with_a_change_of_sign():
    fields = torch.tensor([[[0.0, 1, 2, 3], [4, 5, 6, 7]]])
    move = {
        "kind": "mirror",
        "axis": 0,
        "keeps_first": True,
        "fills_first": True,
        "odd": {"y": [[1, 2, 0.5]]},
    }
    x, y = augment(fields, fields, [move], always=True)
    assert x.tolist() == [[[3, 3, 2, 1], [7, 7, 6, 5]]]
    assert y.tolist() == [[[0, 3, 2, 1], [-3, -6, -5, -4]]]
