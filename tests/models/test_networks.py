import math
import subprocess
import sys
from copy import deepcopy

import pytest
import torch
import torch_geometric.nn as pyg
from scipy.interpolate import BarycentricInterpolator
from scipy.special import eval_jacobi
from torch_geometric import EdgeIndex
from torch_geometric.utils import erdos_renyi_graph, to_dense_adj

from tests.oracles import dense_laplacian
from tgx.graph import Laplacian
from tgx.models import GCN, GPRGNN, BernNet, ChebNet, ChebNetII, FavardGNN, JacobiConv

NODES = 20


@pytest.fixture
def graph():
    x = torch.randn(NODES, 9, dtype=torch.float64) * (torch.rand(NODES, 9) < 0.4)
    x[3] = 0
    edge_index = erdos_renyi_graph(NODES - 1, 0.25)  # the last node is isolated
    return x, edge_index, (1 + edge_index.sum(0) % 3).double()


def build(cls, **options):
    return cls(9, 4, **options, **({} if cls is JacobiConv else {"hidden_channels": 5})).double()


def randomized(cls, **options):
    model = build(cls, **options).eval()
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.normal_()
    return model


def test_bernnet_is_the_papers_formula(graph):
    x, edge_index, weight = graph
    model = randomized(BernNet, K=6)
    adjacency = to_dense_adj(edge_index, edge_attr=weight, max_num_nodes=NODES)[0]
    scale = adjacency.sum(1).rsqrt().nan_to_num(posinf=0)
    lam, basis = torch.linalg.eigh(torch.eye(NODES) - scale[:, None] * adjacency * scale)
    theta = model.filter.theta.relu()
    response = sum(theta[k] * math.comb(6, k) / 2**6 * (2 - lam) ** (6 - k) * lam**k for k in range(7))
    expected = basis * response @ basis.T @ model.lin2(model.lin1(x).relu())
    torch.testing.assert_close(model(x, edge_index, weight), expected)
    torch.testing.assert_close(model.response(lam), response)


def test_chebnet2_interpolates_its_parameters(graph):
    x, *edges = graph
    model = randomized(ChebNetII, K=6)
    lam, basis = torch.linalg.eigh(dense_laplacian(*edges, NODES))
    nodes = [1 + math.cos((6 - j + 0.5) * math.pi / 7) for j in range(7)]
    response = torch.tensor(BarycentricInterpolator(nodes, model.filter.theta.relu().tolist())(lam.numpy()))
    torch.testing.assert_close(model(*graph), basis * response @ basis.T @ model.lin2(model.lin1(x).relu()))


def test_gprgnn_starts_as_pygs_appnp(graph):
    x, *edges = graph
    model = build(GPRGNN, K=6, alpha=0.25).eval()
    torch.testing.assert_close(model(*graph), pyg.APPNP(6, 0.25)(model.lin2(model.lin1(x).relu()), *edges))


def test_jacobiconv_is_the_papers_formula(graph):
    x, *edges = graph
    model = randomized(JacobiConv, K=4, a=2.0, b=-0.25, gamma=1.5)
    lam, basis = torch.linalg.eigh(dense_laplacian(*edges, NODES))
    gammas, w = 1.5 * model.filter.eta.tanh(), model.filter.theta
    polynomials = [torch.tensor(eval_jacobi(k, 2, -0.25, 1 - lam.numpy())) for k in range(5)]
    response = sum(polynomials[k][:, None] * w[k] * gammas[:k].prod() for k in range(5))
    y, expected = model(*graph), basis @ (response * (basis.T @ model.lin(x)))
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(model.response(lam), response)
    gradients = (torch.autograd.grad(z.square().sum(), list(model.parameters())) for z in (y, expected))
    torch.testing.assert_close(*gradients)


def test_favardgnn_filters_each_hidden_channel(graph):
    x, *edges = graph
    model = randomized(FavardGNN, K=2)
    model.filter.scale.data.uniform_(0.5, 2)
    lam, basis = torch.linalg.eigh(dense_laplacian(*edges, NODES))
    expected = model.lin2(basis @ (model.response(lam) * (basis.T @ model.lin1(x).relu())))
    torch.testing.assert_close(model(*graph), expected)


def test_chebnet_is_two_of_pygs_layers(graph):
    x, *edges = graph
    model = randomized(ChebNet, K=3)
    first, second = pyg.ChebConv(9, 5, 3).double(), pyg.ChebConv(5, 4, 3).double()
    first.load_state_dict(model.conv1.state_dict())
    second.load_state_dict(model.conv2.state_dict())
    torch.testing.assert_close(model(x, *edges), second(first(x, *edges).relu(), *edges))


def test_chebnet_can_take_pygs_directed_operator_and_its_state_dict_keeps_the_choice(graph):
    x, edge_index = graph[0], graph[1][:, graph[1][0] < graph[1][1]]
    model, fresh = randomized(ChebNet, K=3), randomized(ChebNet, K=3)
    first, second = pyg.ChebConv(9, 5, 3).double(), pyg.ChebConv(5, 4, 3).double()
    first.load_state_dict(model.conv1.state_dict())
    second.load_state_dict(model.conv2.state_dict())
    pygs = second(first(x, edge_index).relu(), edge_index)
    for choice in True, False:
        model.source_degrees = choice
        fresh.load_state_dict(model.state_dict())
        assert torch.allclose(fresh(x, edge_index), pygs) == choice


def test_gcn_is_two_of_pygs_layers(graph):
    x, *edges = graph
    model = randomized(GCN)
    first, second = pyg.GCNConv(9, 5).double(), pyg.GCNConv(5, 4).double()
    first.load_state_dict({"lin.weight": model.lin1.weight, "bias": model.bias1})
    second.load_state_dict({"lin.weight": model.lin2.weight, "bias": model.bias2})
    torch.testing.assert_close(model(x, *edges), second(first(x, *edges).relu(), *edges))


@pytest.mark.parametrize("cls", [BernNet, ChebNet, ChebNetII, GPRGNN, JacobiConv, FavardGNN, GCN])
class TestEachModel:
    def test_every_graph_form(self, cls, graph):
        x, edge_index, weight = graph
        model = randomized(cls)
        expected = model(x, edge_index, weight)
        adj_t = torch.sparse_coo_tensor(edge_index.flip(0), weight, (NODES, NODES))
        laplacian = Laplacian(edge_index, weight, NODES, self_loops=cls in (GCN, GPRGNN))
        for form in (EdgeIndex(edge_index), weight), (adj_t,), (adj_t.to_sparse_csr(),), (laplacian,):
            torch.testing.assert_close(model(x, *form), expected)
        with pytest.raises(ValueError, match="edge_weight"):
            model(x, laplacian, weight)

    @pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
    def test_sparse_features(self, cls, graph, layout):
        x, *edges = graph
        model = randomized(cls)
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        sparse, dense = (model(form, *edges) for form in (x.to_sparse(layout=layout), x))
        torch.testing.assert_close(sparse, dense)
        torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), trained) for y in (sparse, dense)))

    def test_a_node_with_no_outgoing_edge_hears_the_others(self, cls, graph):
        x, edge_index = graph[0][:4], torch.tensor([[0, 1, 2], [3, 3, 3]])
        model = randomized(cls)
        assert not torch.allclose(
            model(x + 1, edge_index)[3], model(x + torch.eye(4)[3, :, None], edge_index)[3]
        )

    def test_dropout_acts_only_in_training(self, cls, graph):
        model = randomized(cls)
        assert torch.equal(model(*graph), deepcopy(model)(*graph))
        assert not torch.equal(model.train()(*graph), model(*graph))

    def test_reset_restores_the_start(self, cls):
        model, fresh = randomized(cls), build(cls)
        for each in model, fresh:
            torch.manual_seed(1)
            each.reset_parameters()
        torch.testing.assert_close(model.state_dict(), fresh.state_dict())

    def test_bad_sizes_are_named(self, cls, graph):
        with pytest.raises(ValueError, match=r"takes 8 features.* has 9"):
            cls(8, 4).double()(*graph)
        with pytest.raises(ValueError, match=r"_channels.* 0"):
            cls(9, 0) if cls is JacobiConv else cls(9, 4, hidden_channels=0)
        with pytest.raises(ValueError, match=r"dropout.* 1"):
            cls(9, 4, dropout=1)


def test_import_loads_no_plotting_or_parsing():
    code = "import sys, tgx.nn, tgx.models; assert not {'matplotlib', 'tyro'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
