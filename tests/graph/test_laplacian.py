import copy
import pickle
import warnings

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data

from tests.oracles import P2, P3, assert_near, cycle, dense_laplacian, random_graph
from tgx.filters import Chebyshev
from tgx.graph import Laplacian
from tgx.nn import PolyFilter


def scaled(laplacian):
    """2L / λ_max as a dense matrix."""
    eye = torch.eye(laplacian.num_nodes, dtype=torch.float64)
    return PolyFilter(Chebyshev(1), init=[1, 1]).double()(eye, laplacian)


@pytest.mark.filterwarnings("ignore:the graph is directed")
@pytest.mark.parametrize("normalization", ["sym", "rw", None])
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("self_loops", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_matches_the_dense_formula_within_its_bound(normalization, directed, self_loops, weighted):
    edge_index, weight = random_graph(12, 30, directed)
    laplacian = Laplacian(edge_index, weight if weighted else None, 12, normalization, self_loops=self_loops)
    expected = dense_laplacian(edge_index, weight**weighted, 12, normalization, self_loops, directed)
    assert_near(scaled(laplacian), 2 * expected / laplacian.lambda_max, 1e-14)
    assert torch.linalg.eigvals(expected).abs().max() <= laplacian.lambda_max + 1e-12


def test_mass_gives_the_generalised_laplacian():
    edge_index, weight = random_graph(12, 30)
    mass = torch.rand(12, dtype=torch.float64) + 0.1
    laplacian = Laplacian(edge_index, weight, mass=mass)
    expected = dense_laplacian(edge_index, weight, 12, None) / mass[:, None]
    assert_near(scaled(laplacian), 2 * expected / laplacian.lambda_max, 1e-14)
    assert torch.linalg.eigvals(expected).abs().max() <= laplacian.lambda_max


def test_each_graph_of_a_batch_has_its_own_bound():
    batch = torch.tensor([0, 0, 1, 1, 1, 2])
    laplacian = Laplacian(torch.cat([P2, P3 + 2], dim=1), normalization=None, batch=batch)
    assert laplacian.num_nodes == 6
    assert laplacian.lambda_max.tolist() == [2, 4, 2]


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_normalising_ignores_the_size_of_the_weights(size):
    assert_near(scaled(Laplacian(P3, torch.full((4,), size))), scaled(Laplacian(P3)), 1e-14)


def test_only_a_directed_graph_warns_and_only_once():
    split_weights = torch.tensor([[0, 0, 1], [1, 1, 0]]), torch.tensor([1.0, 2.0, 3.0])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Laplacian(*split_weights)
    for graph in (cycle(5),), (P2, torch.tensor([1.0, 1.001])), (split_weights[0],):
        with pytest.warns(UserWarning, match="to_undirected") as caught:
            Laplacian(*graph)
        assert len(caught) == 1


def test_building_leaves_the_random_state_alone():
    state = torch.get_rng_state()
    Laplacian(P3)
    assert torch.equal(torch.get_rng_state(), state)


def test_is_a_snapshot_that_can_be_copied_and_moved():
    edge_index, weight = P3.clone(), torch.ones(4, dtype=torch.float64)
    laplacian = Laplacian(edge_index, weight)
    edge_index.zero_(), weight.zero_()
    for twin in (
        laplacian,
        copy.deepcopy(laplacian),
        pickle.loads(pickle.dumps(laplacian)),
        laplacian.to("cpu"),
    ):
        assert_near(scaled(twin), dense_laplacian(P3, torch.ones(4), 3), 1e-14)
    moved = Data(laplacian=laplacian).to("meta").laplacian
    assert {tensor.device.type for csr in moved._operator[:2] for tensor in csr} == {"meta"}
    assert (moved.device.type, laplacian.device.type) == ("meta", "cpu")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edge_weight": torch.tensor([1, 1, -2, -2.0])}, "edge_weight.*got -2"),
        ({"edge_weight": torch.tensor([1, 1, torch.nan, 1])}, "edge_weight.*got nan"),
        ({"edge_weight": torch.tensor([1, 1, torch.inf, 1])}, "edge_weight.*got inf"),
        ({"edge_weight": torch.ones(3)}, r"4 edges, got shape \[3\]"),
        ({"edge_weight": torch.ones(4, 2)}, r"4 edges, got shape \[4, 2\]"),
        ({"num_nodes": 2}, "index 2, but there are 2 nodes"),
        ({"edge_index": P3 - 1}, "index -1"),
        ({"edge_index": P3 + 10**12}, "number of nodes.*got 1000000000003"),
        ({"edge_index": P3.T}, r"got \[4, 2\]"),
        ({"edge_index": P3.float()}, "float32"),
        ({"edge_index": EdgeIndex(P3, sparse_size=(3, 4))}, "'sources': 3, 'targets': 4"),
        ({"edge_index": torch.eye(3).to_sparse(), "num_nodes": 4}, "'num_nodes': 4, 'sources': 3"),
        ({"edge_index": torch.eye(3).to_sparse(), "edge_weight": torch.ones(3)}, "misaligned"),
        ({"normalization": "symmetric"}, "'symmetric'"),
        ({"lambda_max": 0}, "lambda_max.*got 0"),
        ({"lambda_max": float("nan")}, "lambda_max.*got nan"),
        ({"lambda_max": [2, 3]}, "needs batch"),
        ({"lambda_max": [2, 3], "batch": torch.tensor([0, 1, 2])}, "index 2, but there are 2 values"),
        ({"normalization": None, "batch": torch.tensor([0, 0, -1])}, "batch holds the index -1"),
        ({"num_nodes": 3, "batch": torch.zeros(4)}, "'num_nodes': 3, 'batch': 4"),
        ({"mass": torch.tensor([1, 0, 1])}, "mass.*got 0"),
        ({"mass": torch.ones(3), "normalization": "rw"}, "'rw'"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        Laplacian(**{"edge_index": P3, **arguments})
