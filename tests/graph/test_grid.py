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
    ((1,), 4),
    ((5,), 3),
    ((85,), 4),
    ((21, 11), 1),
    ((23, 3), 2),
    ((9, 5, 13), (1, 2, 2)),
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
    wanted = [
        box_of_points(shape, np.array(leaf) << up) == np.arange(counts.prod())[:, None]
        for up, counts in enumerate(levels[::-1])
    ][::-1]
    assert np.array_equal(inside, np.concatenate(wanted))
    assert tree.level.bincount().tolist() == [counts.prod() for counts in levels]
    assert [sorted(set(points)) for points in tree.leaf_points.tolist()] == grid_boxes(
        shape, leaf, "periodic"
    ).leaves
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


@pytest.mark.parametrize(
    ("shape", "leaf", "message"),
    [
        ((8, 8, 8, 8), 2, "1 to 3 axes"),
        ((64, 64, 64), 1, "enlarge leaf"),
        ((), 2, "1 to 3 axes"),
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
