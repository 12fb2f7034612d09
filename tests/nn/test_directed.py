"""On a directed graph every edge carries its message, except in ``ChebConv``, which is PyG's."""

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import ChebConv as TheirChebConv
from torch_geometric.utils import k_hop_subgraph

from tests.oracles import (
    assert_near,
    assert_same_with_gradients,
    dense_laplacian,
    dense_terms,
    leaf,
    random_graph,
)
from tgx.filters import Bernstein, Chebyshev
from tgx.graph import Laplacian
from tgx.nn import BernConv, ChebConv, FavardFilter, PolyFilter
from tgx.transforms import ChebyshevTerms, LaplacianDegree

pytestmark = pytest.mark.filterwarnings("ignore:the graph is directed")
INTO_ONE = torch.tensor([[0, 1, 2], [3, 3, 3]])


def with_sinks():
    edge_index, weight = random_graph(12, 30, directed=True)
    kept = edge_index[0] < 8
    return Data(x=torch.randn(12, 3), edge_index=edge_index[:, kept], edge_weight=weight[kept])


def drawn(layer):
    for parameter in layer.parameters():
        parameter.data.uniform_(0.3, 1)
    return layer


def test_a_node_with_no_edge_out_hears_its_neighbours():
    x, layer = torch.tensor([[1.0], [1], [1], [0]]), PolyFilter(Bernstein(1), init=[1, 0])
    for graph in INTO_ONE, Laplacian(INTO_ONE):
        assert layer(x, graph).flatten().tolist() == pytest.approx([0.5, 0.5, 0.5, 3**0.5 / 2])


def test_the_warning_tells_a_sampler_what_to_pass():
    with pytest.warns(UserWarning, match="degree=batch.degree"):
        Laplacian(INTO_ONE)


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("hooked", [False, True])
def test_outputs_and_gradients_match_the_dense_formula(flow, hooked):
    data, layer = with_sinks(), drawn(PolyFilter(Chebyshev(3), flow=flow)).double()
    if hooked:
        layer.register_message_forward_hook(lambda *_: None)
    x, weight = leaf(data.x, torch.float64), leaf(data.edge_weight, torch.float64)
    edges = data.edge_index if flow == "source_to_target" else data.edge_index.flip(0)
    shifted = dense_laplacian(edges, weight, 12, in_degrees=True) - torch.eye(12)
    expected = torch.einsum("k,kij,jc->ic", layer.theta, dense_terms(shifted, 4), x)
    inputs = [x, weight, layer.theta]
    assert_same_with_gradients(layer(x, data.edge_index, weight), inputs, expected, inputs, 1e-10)


def test_one_prepared_graph_serves_chebconv_with_pygs_numbers():
    data, ours, theirs = with_sinks(), ChebConv(3, 2, 3), TheirChebConv(3, 2, 3)
    ours.load_state_dict(theirs.state_dict())
    expected = theirs(data.x, data.edge_index, data.edge_weight, lambda_max=2.0)
    assert_near(ours(data.x, Laplacian(data.edge_index, data.edge_weight, 12)), expected, 1e-6)


def test_a_sample_of_a_directed_graph_gives_its_seeds_the_whole_graphs_output():
    data, layer = LaplacianDegree()(with_sinks()), drawn(BernConv(3, 2, K=2))
    nodes, edges, seeds, kept = k_hop_subgraph([8, 9], 2, data.edge_index, True, 12, directed=True)
    sample = Laplacian(edges, data.edge_weight[kept], degree=data.degree[nodes])
    expected = layer(data.x, data.edge_index, data.edge_weight)[[8, 9]]
    assert_near(layer(data.x[nodes], sample)[seeds], expected, 1e-6)


def test_an_exported_program_serves_directed_graphs_too():
    layer, x = drawn(PolyFilter(Bernstein(2))), torch.randn(4, 3)
    undirected = Laplacian(torch.tensor([[0, 1, 2], [1, 0, 2]]), num_nodes=4)
    program = torch.export.export(layer, (x, undirected), strict=False).module()
    assert_near(program(x, Laplacian(INTO_ONE)), layer(x, INTO_ONE), 1e-6)


def test_terms_agree_with_their_layer_or_are_refused():
    data, rows = with_sinks(), torch.tensor([9, 2])
    terms, graph = ChebyshevTerms(2)(data).terms, (data.x, data.edge_index, data.edge_weight)
    for layer in map(drawn, [BernConv(3, 2, K=2), FavardFilter(2)]):
        y = layer.from_terms(terms[rows])
        assert type(y) is torch.Tensor
        assert_near(y, layer(*graph)[rows], 1e-5)
    conv = ChebConv(3, 2, 3)
    with pytest.raises(ValueError, match="source_degrees=True"):
        conv.from_terms(terms[rows])
    assert_near(conv.from_terms(ChebyshevTerms(2, source_degrees=True)(data).terms), conv(*graph), 1e-5)
