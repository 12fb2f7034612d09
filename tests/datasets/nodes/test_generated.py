import pytest
import torch
from torch_geometric.utils import homophily, scatter

from tgx.datasets.nodes.generated import block_graph


@pytest.mark.parametrize("share", [0.0, 0.1, 0.9, 1.0])
def test_edges_have_the_homophily_and_tell_more_than_the_features(share):
    data = block_graph(4001, share, seed=1)
    assert data.is_undirected()
    assert not data.has_self_loops()
    assert homophily(data.edge_index, data.y) == pytest.approx(share, abs=0.01)

    def accuracy(score):
        return ((score > 0) == data.y).float().mean().item()

    own = data.x.sum(1)
    neighbours = scatter(own[data.edge_index[0]], data.edge_index[1], dim_size=4001)
    assert accuracy(own) == pytest.approx(0.7, abs=0.02)
    assert accuracy(own + (2 * share - 1) * neighbours) > 0.87


def test_the_seed_alone_decides_the_graph():
    first, again, other = (block_graph(50, 0.8, seed) for seed in (1, 1, 2))
    assert torch.equal(first.x, again.x)
    assert torch.equal(first.edge_index, again.edge_index)
    assert not torch.equal(first.x, other.x)
