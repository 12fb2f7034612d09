import pytest
import torch
from torch_geometric.utils import grid

from tests.oracles import P3
from tgx.distributed import partition


def test_metis_finds_the_quarters_of_a_shuffled_grid():
    edges = torch.randperm(1600)[grid(40, 40)[0]]
    part = partition(edges[:, edges[0] <= edges[1]], 4)  # loops, and each edge one way
    assert part.bincount().max() <= 420
    assert (part[edges[0]] != part[edges[1]]).float().mean() < 0.06
    assert torch.equal(part, partition(edges, 4))


@pytest.mark.parametrize("method", ["metis", "ranges"])
@pytest.mark.parametrize(("edges", "nodes", "parts"), [(P3, 3, 3), (P3, 9, 9), (P3[:, :0], 5, 2), (P3, 3, 1)])
def test_no_part_is_empty(method, edges, nodes, parts):
    part = partition(edges, parts, nodes, method=method)
    assert (len(part), part.unique().tolist()) == (nodes, list(range(parts)))


def test_bad_requests_are_named():
    with pytest.raises(ValueError, match="3 nodes cannot be split into 4"):
        partition(P3, 4)
    with pytest.raises(ValueError, match="'random'"):
        partition(P3, 2, method="random")
