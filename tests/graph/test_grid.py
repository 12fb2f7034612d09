import json
import re

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from tests.box_oracles import box_of_points, cover, grid_boxes, interaction_lists, level_counts, members
from tgx.graph import periodic_grid

GRIDS = [
    ((4,), 1),
    ((24,), 3),
    ((320,), 5),
    ((8, 8), 2),
    ((32, 32), 2),
    ((16, 24), (2, 3)),
    ((8, 32), 2),
    ((64, 4), 1),
    ((8, 96), (1, 3)),
]
every_grid = pytest.mark.parametrize(("shape", "leaf"), GRIDS)
both_boundaries = pytest.mark.parametrize("boundary", ["periodic", "zero"])


@every_grid
@both_boundaries
def test_each_pair_of_points_is_covered_once(shape, leaf, boundary):
    assert cover(periodic_grid(shape, leaf, boundary=boundary)).unique().tolist() == [1]


@every_grid
@both_boundaries
def test_blocks_are_the_interaction_and_neighbour_lists(shape, leaf, boundary):
    tree = periodic_grid(shape, leaf, boundary=boundary)
    far, near = interaction_lists(shape, leaf, boundary)
    wanted = torch.block_diag(*map(torch.from_numpy, far)).nonzero().tolist()
    assert sorted(tree.edge_index[:, tree.admissible].flip(0).T.tolist()) == wanted
    assert sorted(tree.near_index.flip(0).T.tolist()) == np.argwhere(near).tolist()


@every_grid
def test_boxes_tile_each_level_row_by_row(shape, leaf):
    tree = periodic_grid(shape, leaf)
    levels, inside = level_counts(shape, leaf), members(tree)
    wanted = [box_of_points(shape, counts) == np.arange(counts.prod())[:, None] for counts in levels]
    assert np.array_equal(inside, np.concatenate(wanted))
    assert tree.level.bincount().tolist() == [counts.prod() for counts in levels]
    assert tree.leaf_points.tolist() == grid_boxes(shape, leaf, "periodic").leaves
    assert tree.leaf_points.flatten()[tree.point_slot].tolist() == list(range(np.prod(shape)))
    assert sorted(tree.pool_index.T.tolist()) == inside[:, tree.leaf_points[:, 0]].T.nonzero().tolist()
    assert tree.field_shape == shape


@every_grid
@both_boundaries
def test_offsets_step_from_target_to_source(shape, leaf, boundary):
    tree = periodic_grid(shape, leaf, boundary=boundary)
    counts = torch.from_numpy(np.stack(level_counts(shape, leaf)))[tree.level]
    near = tree.near_index + tree.num_nodes - len(tree.leaf_points)
    for (source, target), offset in (tree.edge_index, tree.edge_offset), (near, tree.near_offset):
        reached = tree.cell[target] + offset
        assert torch.equal(reached % counts[target] if boundary == "periodic" else reached, tree.cell[source])
        assert torch.equal(tree.level[source], tree.level[target])


def test_bands_are_dense_with_the_papers_widths():
    tree = periodic_grid((80, 80), 5)
    assert tree.edge_index[1].bincount().tolist() == [25] * 16 + [49] * (64 + 256)
    assert tree.near_index[1].bincount().tolist() == [9] * 256


def test_it_is_a_pyg_graph_that_moves_whole():
    tree = periodic_grid((8, 16), 2, boundary="zero")
    assert isinstance(tree, Data)
    assert tree.validate()
    moved = tree.clone().to("meta")
    assert {value.device.type for _, value in moved if torch.is_tensor(value)} == {"meta"}
    assert (type(moved), moved.field_shape, moved.boundary) == (type(tree), (8, 16), "zero")


def fits(size, leaf):
    return any(size == leaf << L for L in range(2, 20))


@pytest.mark.parametrize("leaf", [1, 3, 4, 5, 50])
def test_a_misfit_names_leaves_and_the_nearest_sizes_that_fit(leaf):
    good = [leaf << L for L in range(2, 10)]
    for size in set(range(1, 330)) - set(good):
        with pytest.raises(ValueError, match=rf"\b{size} points") as error:
            periodic_grid((size,), leaf)
        leaves = re.search(r"\[.*\]", str(error.value))
        wanted = [side for side in range(1, size) if fits(size, side)]
        assert (json.loads(leaves[0]) if leaves else []) == wanted
        sizes = re.search(r"this leaf use (.*) points", str(error.value))[1].split(" or ")
        assert list(map(int, sizes)) == [n for n in good if n < size][-1:] + [n for n in good if n > size][:1]


@pytest.mark.parametrize("leaf", [4, 5])
def test_a_misfit_on_a_rectangle_names_a_leaf_that_fits_both_axes(leaf):
    """No single number fits 80 × 64, so advice on one axis only leads to the other's error."""
    with pytest.raises(ValueError, match=r"\(\d+, \d+\)") as error:
        periodic_grid((80, 64), leaf)
    named = re.findall(r"\((\d+), (\d+)\)", str(error.value))
    assert any(fits(80, int(rows)) and fits(64, int(columns)) for rows, columns in named)


@pytest.mark.parametrize(
    ("shape", "leaf", "message"),
    [
        ((8, 8, 8), 2, "cluster_tree"),
        ((), 2, "1 or 2 axes"),
        ((8, 8), (2,), "1 sides.*2 axes"),
        ((8,), 0, "at least 1"),
        ((-8,), 2, "at least 1"),
        ((1 << 20, 1 << 20), 4, "limit"),
        ((1 << 20,), 1, "enlarge leaf"),
    ],
)
def test_bad_sizes_are_named(shape, leaf, message):
    with pytest.raises(ValueError, match=message):
        periodic_grid(shape, leaf)


def test_an_unknown_boundary_is_named():
    with pytest.raises(ValueError, match="'reflect'"):
        periodic_grid((8,), 2, boundary="reflect")
