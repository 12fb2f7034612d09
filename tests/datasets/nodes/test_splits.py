import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from tgx.datasets import load_dataset, split_masks


def members(masks):
    return [mask.nonzero().flatten().tolist() for mask in masks]


def with_masks(parts, **extra):
    parts = torch.tensor(parts)
    masks = {"train_mask": parts == 0, "val_mask": parts == 1, "test_mask": parts == 2}
    return Data(**{"y": torch.zeros(len(parts), dtype=torch.long), **masks, **extra})


@pytest.mark.parametrize(
    ("name", "folder", "sizes"), [("Cora", "planetoid", [1557, 542, 609]), ("Texas", "webkb", [85, 37, 61])]
)
def test_dense_sizes_are_the_papers(real_data, name, folder, sizes):
    masks = split_masks(load_dataset(name, real_data(folder)), "dense", 0)
    assert [int(mask.sum()) for mask in masks] == sizes


@pytest.mark.parametrize(("run", "seed"), [(0, 1941488137), (4, 4019585660), (9, 2424918363)])
def test_dense_follows_the_papers_draws(run, seed):
    # Classes below, at and above the 15 training nodes that each may give.
    y = torch.arange(4).repeat_interleave(torch.tensor([5, 15, 50, 30]))[torch.randperm(100)]
    random = np.random.RandomState(seed)
    train = list(np.flatnonzero(y == 0))
    for label in (1, 2, 3):
        train += list(random.choice(np.flatnonzero(y == label), 15, replace=False))
    val = random.choice([i for i in range(100) if i not in train], 20, replace=False)
    test = set(range(100)) - set(train) - set(val)
    assert members(split_masks(Data(y=y), "dense", run, seed=7)) == [sorted(train), sorted(val), sorted(test)]


def test_later_dense_runs_depend_on_seed_and_run():
    data = Data(y=torch.arange(100) % 2)
    splits = [members(split_masks(data, "dense", *key)) for key in [(10, 0), (11, 0), (10, 1), (10, -1)]]
    assert len(set(map(str, splits))) == 4
    assert members(split_masks(data, "dense", 10, 0)) == splits[0]


def test_unlabelled_nodes_take_no_part():
    y = torch.arange(150) % 3 - 1
    masks = split_masks(Data(y=y), "dense", 0)
    assert [int(mask.sum()) for mask in masks] == [60, 20, 20]
    assert torch.equal(sum(masks), (y >= 0).long())
    data = with_masks([0, 0, 1, 2], y=torch.tensor([0, -1, 1, 1]))
    assert members(split_masks(data, "public", 0)) == [[0], [2], [3]]


def test_fixed_gives_run_i_split_i_and_a_single_split_serves_all():
    assert members(split_masks(with_masks([[0, 2], [1, 0], [2, 1]]), "fixed", 1)) == [[1], [2], [0]]
    for split in ("public", "fixed"):
        assert members(split_masks(with_masks([2, 1, 0]), split, 12)) == [[2], [1], [0]]


@pytest.mark.parametrize(
    ("data", "split", "run", "message"),
    [
        (with_masks([[0, 2], [1, 0], [2, 1]]), "fixed", 2, "at most 2 runs"),
        (with_masks([[0, 2], [1, 0], [2, 1]]), "public", 0, "use the split 'fixed'"),
        (with_masks([0, 0, 2]), "public", 0, "no labelled validation nodes.*'dense'"),
        (with_masks([0, 1, 2], test_mask=torch.ones(3)), "fixed", 0, "scores 1 of its training nodes"),
        (with_masks([0, 1, 2], test_mask=torch.arange(3) > 0), "public", 0, "1 test nodes.*also validation"),
        (with_masks([0, 1, 2]), "random", 0, "public, dense, fixed"),
        (with_masks([0, 1, 2]), "fixed", -1, "not -1"),
        (Data(y=torch.arange(4), name="Photo"), "fixed", 0, "Photo has no fixed split.*'dense'"),
        (Data(y=torch.arange(4)), "dense", 0, "label more nodes"),
        (Data(y=torch.full((4,), -1)), "dense", 0, "no labelled nodes"),
        (Data(y=torch.tensor([0.5, 1.5])), "dense", 0, "one class for each node"),
    ],
)
def test_refusals(data, split, run, message):
    with pytest.raises(ValueError, match=message):
        split_masks(data, split, run)
