import math

import pytest
import torch

from tests.box_oracles import cover, members
from tgx.graph import cluster_tree, clusters


def uniform(n, d):
    return torch.rand(n, d, dtype=torch.float64)


CLOUDS = {
    "uniform": uniform,
    "duplicates": lambda n, d: uniform(7, d)[torch.randint(7, (n,))],
    "identical": lambda n, d: torch.ones(n, d),
    "half identical": lambda n, d: uniform(n, d).index_fill_(0, torch.arange(n // 2), 0.5),
    "exponential": lambda n, d: (uniform(n, d) - 0.5) * (-40 * uniform(n, 1)).exp(),
    "blobs": lambda n, d: uniform(3, d)[torch.randint(3, (n,))] + 1e-6 * torch.randn(n, d),
    "collinear": lambda n, d: uniform(n, 1) * torch.tensor([1, -2, 0])[:d],
    "lattice": lambda n, d: torch.randint(6, (n, d)),
}
every_cloud = pytest.mark.parametrize("cloud", CLOUDS)


@every_cloud
@pytest.mark.parametrize("d", [1, 2, 3])
def test_each_pair_of_points_is_covered_once(cloud, d):
    for leaf, eta in (4, 2.0), (11, 0.5):
        assert cover(cluster_tree(CLOUDS[cloud](203, d), leaf, eta=eta)).unique().tolist() == [1]


@pytest.mark.parametrize("leaf", [2, 3, 32])
def test_few_points_are_partitioned_and_covered(leaf):
    for n in [*range(1, 19), 32, 33, 65]:
        tree = cluster_tree(uniform(n, 2), leaf)
        inside = members(tree)
        assert cover(tree).unique().tolist() == [1]
        assert tree.leaf_points.size(1) <= leaf
        assert inside.any(1).all()
        assert all((inside[tree.level == level].sum(0) == 1).all() for level in tree.level.unique())
        assert tree.leaf_points.flatten()[tree.point_slot].tolist() == list(range(n))
        assert sorted(tree.pool_index.T.tolist()) == inside[:, tree.leaf_points[:, 0]].T.nonzero().tolist()


@pytest.mark.parametrize("eta", [0.5, 2.0])
def test_admissible_means_small_for_the_distance(eta):
    pos = uniform(200, 2)
    tree = cluster_tree(pos, 8, eta=eta)
    corners = [[corner.numpy() for corner in pos[inside].aminmax(dim=0)] for inside in members(tree)]
    wanted = []
    for source, target in tree.edge_index.T.tolist():
        (low, high), (other_low, other_high) = corners[source], corners[target]
        distance = math.hypot(*map(max, low - other_high, other_low - high, [0, 0]))
        wanted.append(min(math.dist(low, high), math.dist(other_low, other_high)) <= eta * distance)
    assert 0 < sum(wanted) < len(wanted)
    assert tree.admissible.tolist() == wanted


@every_cloud
@pytest.mark.parametrize(("d", "most"), [(1, 10), (2, 45), (3, 150)])
def test_edges_stay_linear_in_the_points(cloud, d, most):
    """A regular grid has 6^d kernel edges a box. All pairs would be 1024 a leaf here."""
    tree = cluster_tree(CLOUDS[cloud](8192, d), 8)
    assert tree.num_edges <= most * tree.num_nodes
    assert tree.near_index.size(1) <= most / 2 * len(tree.leaf_points)


def test_it_moves_whole_and_keeps_its_own_points():
    pos = uniform(40, 3).requires_grad_()
    tree, before = cluster_tree(pos, 4), pos.detach().clone()
    pos.detach().zero_()
    assert torch.equal(tree.points, before)
    assert not tree.points.requires_grad
    assert tree.validate()
    moved = tree.to("meta")
    assert {value.device.type for _, value in moved if torch.is_tensor(value)} == {"meta"}
    assert (moved.field_shape, moved.boundary) == ((40,), None)


@pytest.mark.parametrize(
    ("pos", "options", "message"),
    [
        (torch.zeros(5), {}, r"\[5\]"),
        (torch.zeros(5, 4), {}, r"\[5, 4\]"),
        (torch.zeros(0, 2), {}, r"\[0, 2\]"),
        (torch.zeros(5, 2, dtype=torch.complex64), {}, "complex64"),
        (torch.tensor([[0.0], [math.nan]]), {}, r"point 1 is \[nan\]"),
        (torch.tensor([[math.inf], [0.0]]), {}, r"point 0 is \[inf\]"),
        (torch.zeros(5, 2), {"leaf": 1}, "leaf must be at least 2"),
        (torch.zeros(5, 2), {"eta": 0}, "eta"),
        (torch.zeros(5, 2), {"eta": math.nan}, "eta"),
    ],
)
def test_bad_arguments_are_named(pos, options, message):
    with pytest.raises(ValueError, match=message):
        cluster_tree(pos, **options)


def test_too_many_edges_are_refused_before_most_are_made(monkeypatch):
    tested, is_admissible = [], clusters._is_admissible
    monkeypatch.setattr(
        clusters, "_is_admissible", lambda *args: tested.append(args[1].size(1)) or is_admissible(*args)
    )
    with pytest.raises(ValueError, match="enlarge leaf or eta"):
        cluster_tree(torch.rand(20000, 3), 2, eta=0.01)
    assert sum(tested) < clusters.MAX_EDGES / 2


def test_the_limit_is_exact_and_chunks_change_nothing(monkeypatch):
    pos = uniform(300, 2)
    tree = cluster_tree(pos, 2)
    most = int(tree.level[tree.edge_index[0]].bincount().max())
    monkeypatch.setattr(clusters, "CHUNK_PAIRS", 7)
    monkeypatch.setattr(clusters, "MAX_EDGES", most)
    chunked = cluster_tree(pos, 2)
    assert all(torch.equal(chunked[key], tree[key]) for key in ("edge_index", "admissible", "near_index"))
    monkeypatch.setattr(clusters, "MAX_EDGES", most - 1)
    with pytest.raises(ValueError, match="limit"):
        cluster_tree(pos, 2)
