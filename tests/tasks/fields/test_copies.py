import pytest
import torch

from tgx.tasks import train_operator
from tgx.tasks.fields.copies import find_originals, split_originals
from tgx.tasks.fields.samples import split_samples

CHANGES = {
    "exact": lambda x: x,
    "rounded": lambda x: x.half().float(),
    "jittered": lambda x: x + 1e-3 * torch.randn_like(x),
}


@pytest.mark.parametrize("change", CHANGES)
def test_copies_stay_on_one_side(change):
    source = torch.randperm(300) % 60
    x = torch.randn(60, 2, 32)[source]
    x[::2] = CHANGES[change](x[::2])
    x[source == 0, 0, 0] = 1e4 if change == "exact" else 0
    parts = split_originals(find_originals(x, torch.randn(300, 1, 32)), 0)
    assert [len(part) for part in parts] == [240, 6, 6]
    assert sorted(torch.cat([source[part].unique() for part in parts]).tolist()) == list(range(60))


@pytest.mark.parametrize(
    "change",
    [lambda x: x.roll(5, 3), lambda x: x.flip(2), lambda x: x.rot90(1, (2, 3)), lambda x: -1.1 * x],
    ids=["shifted", "mirrored", "turned", "scaled"],
)
def test_a_pair_that_was_augmented_before_it_was_stored_is_a_copy(change):
    x, y = torch.rand(60, 1, 16, 16).round(), torch.randn(60, 2, 16, 16)
    originals = find_originals(torch.cat([x, change(x)]), torch.cat([y, change(y)]))
    assert originals.tolist() == 2 * list(range(60))
    assert find_originals(torch.cat([x, x.flip(3)]), torch.cat([y, y.tanh()])).tolist() == list(range(120))


@pytest.mark.parametrize(
    "draw",
    [
        lambda: torch.randn(200, 1, 16),
        lambda: 1.7e9 + torch.randn(200, 1, 16).double(),
        lambda: torch.eye(200)[:, None],
        lambda: torch.randn(200, 1, 64).index_fill_(0, torch.tensor([3]), 999999),
        lambda: torch.ones(200, 1, 16),  # only the targets differ
    ],
)
def test_different_samples_are_split_one_by_one(draw):
    x = draw()
    parts = split_originals(find_originals(x, torch.randn_like(x)), 1)
    torch.testing.assert_close(parts, split_samples(200, 1))


def test_neither_masks_nor_the_shifts_of_a_few_fields_are_copies():
    masks = torch.rand(2000, 1, 32).round()
    shifts = torch.cat([(few := torch.randn(5, 1, 32)), *(few.roll(step, 2) for step in range(1, 32))])
    for x in masks, shifts:
        assert len(find_originals(x, x.roll(1, 2)).unique()) == len(x)


def test_a_dense_family_is_not_one_sample():
    x = torch.linspace(1, 2, 5000)[:, None, None] * torch.randn(16)
    assert find_originals(x, x).bincount().max() < 100


def test_copies_of_two_samples_are_refused():
    x = torch.randn(2, 16).repeat(20, 1)
    with pytest.raises(ValueError, match="these 40 are copies of 2"):
        train_operator(data=(x, x), steps=1)


def test_memorised_pairs_do_not_score():
    x, y = torch.randn(2, 20, 16).repeat(1, 5, 1)
    result = train_operator(data=(x, y), steps=150, depth=2, device="cpu")
    assert result.copies == 80
    assert min(result.relative_error, result.validation_error) > 0.8
