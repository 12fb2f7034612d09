import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE
from torch_geometric.utils import k_hop_subgraph

from tests.oracles import P3, assert_near, dense_laplacian, dense_terms, random_graph
from tgx.filters import Chebyshev
from tgx.graph import Laplacian
from tgx.nn import PolyFilter
from tgx.transforms import LaplacianDegree

NODES, THETA = 200, torch.tensor([0.3, -1.0, 0.7])
pytestmark = pytest.mark.filterwarnings("error:the graph is directed")
needs_sampler = pytest.mark.skipif(not (WITH_PYG_LIB or WITH_TORCH_SPARSE), reason="no sampler is installed")


def graph_and_output(bound=2.0, **options):
    edge_index, weight = random_graph(NODES, 300)
    data = LaplacianDegree()(Data(x=torch.randn(NODES, 3), edge_index=edge_index, edge_weight=weight))
    matrix = 2 / bound * dense_laplacian(edge_index, weight, NODES, **options) - torch.eye(NODES)
    return data, torch.einsum("k,kij,jc->ic", THETA.double(), dense_terms(matrix, 3), data.x.double())


@pytest.mark.parametrize(
    "options", [{}, {"self_loops": True}, {"normalization": "rw"}, {"normalization": None}]
)
def test_a_neighbourhood_gives_the_whole_graphs_output(options):
    bound = 2.0 if options.get("normalization", "sym") else 120.0
    data, expected = graph_and_output(bound, **options)
    nodes, edges, seeds, kept = k_hop_subgraph([5, 9], 2, data.edge_index, True, NODES, directed=True)
    layer, arguments = PolyFilter(Chebyshev(2), init=THETA), (edges, data.edge_weight[kept])
    sample = Laplacian(*arguments, lambda_max=bound, degree=data.degree[nodes], **options)
    assert len(nodes) < NODES
    assert_near(layer(data.x[nodes], sample)[seeds], expected[[5, 9]], 1e-5)


@needs_sampler
def test_neighbor_loader_gives_the_whole_graphs_output():
    data, expected = graph_and_output()
    for batch in NeighborLoader(data, [-1, -1], batch_size=50, shuffle=True):
        sample = Laplacian(batch.edge_index, batch.edge_weight, degree=batch.degree)
        assert_near(
            PolyFilter(Chebyshev(2), init=THETA)(batch.x, sample)[:50], expected[batch.n_id[:50]], 1e-5
        )


def test_bad_degrees_are_named():
    with pytest.raises(ValueError, match="degree must be finite and non-negative, got -1"):
        Laplacian(P3, degree=torch.tensor([1, -1, 1]))
    with pytest.raises(ValueError, match="lambda_max"):
        Laplacian(P3, normalization=None, degree=torch.ones(3))
