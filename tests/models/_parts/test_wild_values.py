import pytest
import torch

from tgx.models._parts.wild_values import bounds

ORDINARY = {
    "normal": lambda: torch.randn(500, 8),
    "skewed": lambda: torch.randn(500, 8).exp(),
    "rare flags": lambda: (torch.rand(500, 200) < 0.004).float(),
    "sparse amounts": lambda: (torch.rand(500, 50) < 0.01) * torch.randint(2, 1002, (500, 50)).float(),
    "a far cluster": lambda: torch.randn(500, 8) + 1000 * (torch.arange(500) < 25)[:, None],
    "a common large code": lambda: torch.tensor([0.0, 1, 1, 1000])[torch.randint(4, (500, 8))],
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


def test_a_wild_value_in_an_empty_column_is_judged_by_the_others():
    x = torch.eye(4)
    x[0, 0] = 999999
    assert bounds(x).tolist() == [[0, -0.5, -0.5, -0.5], [0, 1.5, 1.5, 1.5]]
