import pytest
import torch

from tgx.models._parts.wild_values import bounds

ORDINARY = {
    "normal": lambda: torch.randn(500, 8),
    "skewed": lambda: torch.randn(500, 8).exp(),
    "rare flags": lambda: (torch.rand(500, 200) < 0.004).float(),
    "sparse amounts": lambda: (torch.rand(500, 50) < 0.01) * torch.randint(2, 1002, (500, 50)).float(),
    "a far cluster": lambda: torch.randn(500, 8) + 1000 * (torch.arange(500) < 25)[:, None],
    "two modes": lambda: (1 + torch.rand(500, 8)) * torch.where(torch.rand(500, 8) < 0.3, 10_000, 1),
    "two modes of levels": lambda: torch.randint(1, 6, (500, 8)) * (1 + 9999.0 * (torch.rand(500, 8) < 0.3)),
    "coins": lambda: torch.tensor([0.0, 1, 1, 1, 2, 2, 10, 20, 50])[torch.randint(9, (500, 8))],
    "common flags": lambda: 1000.0 * (torch.rand(500, 8) < 0.5),
    "one-hot ids": lambda: 3 * torch.eye(50),
    "constant": lambda: torch.full((5, 2), 7.0),
}


def widened(x):
    low, high = x.double().aminmax(dim=0)
    return torch.stack([1.5 * low - 0.5 * high, 1.5 * high - 0.5 * low])


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_features_are_bounded_by_their_whole_range(kind):
    x = ORDINARY[kind]()
    for layout in x, x.to_sparse(), x.to_sparse_csr():
        torch.testing.assert_close(bounds(layout), widened(x))


@pytest.mark.parametrize("kind", ["normal", "skewed", "rare flags", "sparse amounts"])
@pytest.mark.parametrize(
    "wild", [[999999], [-999999], [3e38, -1e7], [999999] * 40], ids=["high", "low", "two", "code"]
)
def test_wild_values_do_not_move_the_bounds(kind, wild):
    x = ORDINARY[kind]()
    x = x[:, x.count_nonzero(0) >= 3]
    spoiled = torch.cat([x, torch.tensor(wild, dtype=x.dtype)[:, None].expand(-1, x.size(1))])
    for layout in spoiled, spoiled.to_sparse():
        torch.testing.assert_close(bounds(layout), widened(x))


MANY_WILD = {
    "a code on 15%": [-9999] * 90,
    "a code on 40%": [-9999] * 330,
    "two codes": [-9999] * 60 + [-999] * 60,
    "codes on both sides": [-9999] * 60 + [9999] * 60,
    "eight typos": [999, -5000, 9999, 12345, 88888, -99999, 1e6, 1e9],
    "eight powers of ten": [10**power for power in range(3, 11)],
}


@pytest.mark.parametrize("wild", MANY_WILD)
@pytest.mark.parametrize("kind", ["measurements", "ratings", "flags"])
def test_nor_do_many(kind, wild):
    x = 5 * torch.rand(500, 4)
    x = {"measurements": x, "ratings": x.ceil(), "flags": (x < 2).float()}[kind]
    spoiled = torch.cat([x, torch.tensor(MANY_WILD[wild], dtype=x.dtype)[:, None].expand(-1, 4)])
    for layout in spoiled, spoiled.to_sparse():
        torch.testing.assert_close(bounds(layout), widened(x))


@pytest.mark.parametrize("wild", [[-9999] * 2000, [1000 * code for code in range(1, 9)] * 20])
def test_measurements_are_told_from_codes_that_are_commoner_still(wild):
    x = torch.randn(500, 1)
    torch.testing.assert_close(bounds(torch.cat([x, torch.tensor(wild)[:, None]])), widened(x))


@pytest.mark.parametrize("power", [0.5, 1, 2])
def test_a_heavy_tail_loses_next_to_nothing(power):
    x = (1 - torch.rand(2000, 100).double()) ** -power
    assert (x > bounds(x)[1]).sum(0).max() <= 8


def test_a_wild_value_in_an_empty_column_is_judged_by_the_others():
    x = torch.eye(4)
    x[0, 0] = 999999
    assert bounds(x).tolist() == [[0, -0.5, -0.5, -0.5], [0, 1.5, 1.5, 1.5]]
