import math

import pytest
import torch
from torch_geometric.data import Batch, Data

from tests.oracles import P2, P3, assert_near, cycle, dense_laplacian, random_graph
from tgx.nn import ChebConv
from tgx.transforms import LaplacianLambdaMax


@pytest.mark.parametrize("key", ["edge_weight", "edge_attr"])
def test_weights_count(key):
    data = Data(edge_index=P3, num_nodes=3, **{key: torch.full((4,), 10.0)})
    assert 30 <= LaplacianLambdaMax()(data).lambda_max < 30.0001


@pytest.mark.parametrize("normalization", ["sym", "rw", None])
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("nodes", [3, 40, 400])
def test_is_repeatable_tight_and_never_below_the_truth(normalization, directed, nodes):
    edge_index, weight = random_graph(nodes, 3 * nodes, directed)
    data = Data(edge_index=edge_index, edge_weight=weight, num_nodes=nodes)
    truth = torch.linalg.eigvals(dense_laplacian(edge_index, weight, nodes, normalization)).abs().max().item()
    first, second = (LaplacianLambdaMax(normalization)(data).lambda_max for _ in range(2))
    assert first == second
    assert truth <= torch.tensor(first, dtype=torch.float32).item() <= truth * (1 + 1e-4)


def test_a_crowded_spectrum_is_bounded_from_above():
    ring = torch.cat([cycle(5001), cycle(5001).flip(0)], dim=1)
    value = LaplacianLambdaMax()(Data(edge_index=ring, num_nodes=5001)).lambda_max
    assert 2 + 2 * math.cos(math.pi / 5001) <= value < 4.0001


def test_tiny_graphs_batch_and_filter():
    graphs = [Data(x=torch.randn(n, 2), edge_index=edges) for n, edges in [(1, P2[:, :0]), (2, P2), (3, P3)]]
    graphs = [LaplacianLambdaMax()(graph) for graph in graphs]
    assert [graph.lambda_max for graph in graphs] == pytest.approx([2, 2, 3])
    batch, layer = Batch.from_data_list(graphs), ChebConv(2, 2, 3, None)
    alone = torch.cat([layer(graph.x, graph.edge_index, lambda_max=graph.lambda_max) for graph in graphs])
    assert_near(layer(batch.x, batch.edge_index, None, batch.batch, batch.lambda_max), alone, 1e-6)


def test_negative_weights_count_unless_a_degree_has_no_root():
    signed = Data(edge_index=P2, edge_weight=-torch.ones(2), num_nodes=2)
    assert LaplacianLambdaMax()(signed).lambda_max == pytest.approx(2)
    with pytest.raises(ValueError, match="got -1"):
        LaplacianLambdaMax("sym")(signed)
