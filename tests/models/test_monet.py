import pytest
import torch
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.utils import coalesce

from tests.oracles import FORMS, P3, assert_near, assert_same_with_gradients, in_form, random_graph
from tgx.graph import Laplacian
from tgx.models import MoNet

NODES = 12


@pytest.fixture
def model():
    model = MoNet(9, 4, hidden_channels=5, kernel_size=4, dim=3).double().eval()
    for parameter in model.parameters():
        parameter.data.normal_()
    for conv in model.conv1, model.conv2:
        conv.sigma.data += conv.sigma.sign()  # narrow Gaussians would hide the edges
    return model


@pytest.fixture
def x():
    return torch.randn(NODES, 9, dtype=torch.float64) * (torch.rand(NODES, 9) < 0.4)


def dense_monet(model, x, edges, mask=None):
    eye = torch.eye(NODES, dtype=torch.float64)
    counts, kept = (
        torch.zeros_like(eye).index_put((edges[1], edges[0]), value, accumulate=True) * (1 - eye) + eye
        for value in (eye.new_ones(()), eye.new_ones(()) if mask is None else mask)
    )
    if mask is not None and sorted(edges[0, edges[0] == edges[1]].tolist()) == list(range(NODES)):
        kept = torch.zeros_like(eye).index_put((edges[1], edges[0]), mask, accumulate=True)
    degree = counts.sum(1)
    u = torch.stack(torch.meshgrid(degree, degree, indexing="ij"), dim=2) ** -0.5

    def layer(h, embed, conv):
        offsets = (u @ embed.weight.T + embed.bias).tanh()[:, :, None] - conv.mu
        w = torch.exp(-0.5 * (offsets / conv.sigma).square().sum(3)) * (kept / degree[:, None])[:, :, None]
        return torch.einsum("ijk,jc,cko->io", w, h, conv.g.view(h.size(1), len(conv.mu), -1)) + conv.bias

    return layer(layer(x, model.embed1, model.conv1).relu(), model.embed2, model.conv2)


@pytest.mark.parametrize("layout", [torch.strided, torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("directed", [False, True])
def test_equals_the_dense_formula(model, x, layout, directed):
    edges, _ = random_graph(NODES, 20, directed)
    got = model(x if layout == torch.strided else x.to_sparse(layout=layout), edges)
    parameters = list(model.parameters())
    assert_same_with_gradients(got, parameters, dense_monet(model, x, edges), parameters, 1e-9)


def test_every_path_and_no_edges(model, x, device):
    for edges in random_graph(NODES, 20)[0], P3[:, :0]:
        expected = dense_monet(model.cpu().double(), x, edges)
        assert_near(model.to(device).float()(x.to(device).float(), edges.to(device)), expected, 1e-4)


@pytest.mark.parametrize("form", FORMS)
def test_every_graph_form_and_no_weight_is_dropped(model, x, form):
    edges = coalesce(random_graph(NODES, 20, directed=True)[0])
    ones = torch.ones(edges.size(1))
    assert_near(model(x, *in_form(form, edges, ones, (NODES, NODES))), dense_monet(model, x, edges), 1e-9)
    with pytest.raises(ValueError, match=r"weight 0\.5"):
        model(x, *in_form(form, edges, ones / 2, (NODES, NODES)))


@pytest.mark.parametrize("looped", [[], [1, 1, 4], range(NODES), [3] * NODES, [*range(NODES), 0]])
def test_masks_stay_on_the_callers_edges(model, x, looped):
    edges, _ = random_graph(NODES, 20, directed=True)
    edges = torch.cat([edges[:, edges[0] != edges[1]], torch.tensor([list(looped)] * 2).long()], dim=1)
    edges = edges[:, torch.randperm(edges.size(1))]
    mask = torch.rand(edges.size(1), dtype=torch.float64)
    if len(set(looped)) < len(looped):  # repeated loops stand for no one loop of the model's
        mask[edges[0] == edges[1]] = 1
    set_masks(model, mask, edges, apply_sigmoid=False)
    assert_near(model(x, edges), dense_monet(model, x, edges, mask), 1e-9)


def test_dropout_acts_only_in_training(model, x):
    assert torch.equal(model(x, P3), model(x, P3))
    assert not torch.equal(model(x, P3), model.train()(x, P3))


def test_reset_restores_the_start(model):
    fresh = MoNet(**model.arguments).double()
    for each in model, fresh:
        torch.manual_seed(1)
        each.reset_parameters()
    torch.testing.assert_close(model.state_dict(), fresh.state_dict())


def test_mistakes_are_named(model, x):
    for graph, message in [
        ((Laplacian(P3, num_nodes=NODES),), "not on a Laplacian"),
        ((torch.tensor([[99], [99]]),), "index 99"),
        ((torch.eye(3).to_sparse(),), r"\[3, 3\].* 12 nodes"),
        ((P3, torch.ones(5)), r"4 edges.*\[5\]"),
        ((P3, torch.full((4,), torch.nan)), "weight nan"),
    ]:
        with pytest.raises(ValueError, match=message):
            model(x, *graph)
    for name in "dim", "kernel_size":
        with pytest.raises(ValueError, match=f"{name}.* -1"):
            MoNet(9, 4, **{name: -1})
