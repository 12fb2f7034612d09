import warnings
from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.explain.algorithm.utils import set_masks

from tests.oracles import assert_near
from tgx._ops.sparse.features import quick_dropout
from tgx.graph import Laplacian
from tgx.models import DeepSpectralNet

pytestmark = pytest.mark.filterwarnings("ignore:the graph is directed")

NODES = 15
WAYS = [{}, *({"directed": True, "direction": each} for each in ("both", "along", "against"))]


def graph(directed):
    """With a loop, an edge of weight 0, a node that only listens, and an isolated one."""
    adjacency = (torch.rand(NODES, NODES) < 0.25) * (0.5 + torch.rand(NODES, NODES).double())
    adjacency[0], adjacency[-1], adjacency[:, -1], adjacency[2, 2], adjacency[1, 0] = 0, 0, 0, 3, 1
    adjacency[3, 4] = adjacency[4, 3] = 0
    adjacency = adjacency if directed else adjacency + adjacency.T
    edge_index = torch.cat([adjacency.nonzero().T, torch.tensor([[3], [4]])], 1)
    return torch.randn(NODES, 6).double(), edge_index, adjacency[*edge_index]


def randomized(**options):
    model = DeepSpectralNet(6, 3, hidden_channels=5, num_layers=2, K=2, **options).double().eval()
    for parameter in model.parameters():
        parameter.data.normal_(std=0.5)
    return model


def dense_formula(model, x, edge_index, weight, directed=False, direction="both"):
    heard = torch.zeros(NODES, NODES).double().index_put((*edge_index.flip(0),), weight).fill_diagonal_(0)
    ways = [heard, heard.T][direction == "against" : 1 + (directed and direction != "along")]
    steps = [(each / (each.sum(1, keepdim=True) * each.sum(0)).sqrt()).nan_to_num() for each in ways]

    def filtered(layers, z):
        return [
            sum(step.matrix_power(k) @ z * theta for k, theta in enumerate(layer.theta))
            for layer, step in zip(layers, steps, strict=True)
        ]

    degrees = torch.stack([(each != 0).sum(1) for each in ways], 1).double()
    h = sum(filtered(model.filter, model.embed(x))) + model.embed_counts((degrees.log1p() - 2.5) / 1.5)
    for block in model.blocks:
        z = block.norm(h)
        h = h + block.lin2(F.gelu(block.lin1(torch.cat([z, *filtered(block.filters, z)], 1))))
    return model.head(model.norm(h))


@pytest.mark.parametrize("options", WAYS, ids=str)
def test_equals_the_dense_formula(options):
    inputs, model = graph(bool(options)), randomized(**options)
    with warnings.catch_warnings(action="error"):
        found = model(*inputs)
    expected = dense_formula(model, *inputs, **options)
    assert_near(found, expected, 1e-6)
    gradients = (torch.autograd.grad(y.square().sum(), model.parameters()) for y in (found, expected))
    for pair in zip(*gradients, strict=True):
        assert_near(*pair, 1e-5)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.filterwarnings("ignore:`torch.jit.trace:DeprecationWarning")
@pytest.mark.parametrize("options", WAYS[:2], ids=str)
def test_every_form_of_input_gives_the_same(options):
    (x, edge_index, weight), model = graph(bool(options)), randomized(**options)
    expected = model(x, edge_index, weight)
    adj_t = torch.sparse_coo_tensor(edge_index.flip(0), weight, (NODES, NODES))
    for form in (adj_t,), (Laplacian(edge_index, weight, NODES),), (edge_index, 1e6 * weight):
        assert_near(model(x.to_sparse(), *form), expected, 1e-9)
    traced = torch.jit.trace(model, graph(bool(options)), check_trace=False)
    assert_near(traced(x, edge_index, weight), expected, 1e-9)
    set_masks(model, torch.ones(len(weight)), edge_index, apply_sigmoid=False)
    assert_near(model(x, edge_index, weight), expected, 1e-9)


def test_a_graphs_output_does_not_depend_on_its_batch_mates():
    (x, edge_index, _), (mate_x, mate_edges, _), model = graph(False), graph(False), randomized()
    batch = torch.cat([x, 9 * mate_x]), torch.cat([edge_index, mate_edges + NODES], 1)
    assert_near(model(*batch)[:NODES], model(x, edge_index), 1e-9)


def test_dropout_acts_only_in_training_and_reset_restores_the_start():
    inputs, model = graph(True), randomized(directed=True)
    assert torch.equal(model(*inputs), deepcopy(model)(*inputs))
    assert not torch.equal(model.train()(*inputs), model(*inputs))
    other = randomized(directed=True)
    for each in model, other:
        torch.manual_seed(1)
        each.reset_parameters()
    torch.testing.assert_close(model.state_dict(), other.state_dict())


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9, 1 - 1e-9])
def test_quick_dropout_keeps_the_mean(rate):
    x = torch.ones(1001, 333, requires_grad=True)
    y = quick_dropout(x, rate, True)
    assert (y == 0).float().mean() == pytest.approx(rate, abs=0.005)
    assert y.max().item() == pytest.approx(min(1 / (1 - rate), 2**16), rel=1e-3) or not y.any()
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


def test_counts_and_frequencies_of_many_words_give_the_same():
    counts, edge_index = torch.rand(NODES, 500).pow(30).mul(5).floor(), graph(False)[1]
    counts[0] = 0
    model = DeepSpectralNet(500, 3, num_layers=1).eval()
    assert_near(model(F.normalize(counts, p=1).to_sparse(), edge_index), model(counts, edge_index), 1e-5)


def test_only_many_features_are_smoothed_and_dropped():
    found = [DeepSpectralNet(count, 2).arguments for count in (10, 2000)]
    assert [(each["alpha"], each["input_dropout"]) for each in found] == [(1, 0), (0, 0.6)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"K": 0}, "K must be at least 1"),
        ({"num_layers": 10**9}, "num_layers must be"),
        ({"alpha": 2}, "alpha must be in"),
        ({"input_dropout": 1}, "input_dropout must be in"),
        ({"direction": "along"}, "needs directed"),
        ({"direction": "up", "directed": True}, "unknown direction 'up'"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        DeepSpectralNet(4, 2, **options)
