import inspect

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn.utils import prune

from tests.oracles import (
    FORMS,
    P2,
    P3,
    assert_near,
    assert_same_with_gradients,
    dense_laplacian,
    dense_terms,
    in_form,
    leaf,
    random_graph,
)
from tgx.graph import Laplacian
from tgx.nn import ChebConv

pytestmark = pytest.mark.filterwarnings("ignore:the graph is directed")
NODES = 16
NO_EDGES = torch.empty(2, 0, dtype=torch.long)


def twins(*arguments, **options):
    """Our layer, and PyG's in float64 with the same weights."""
    theirs, ours = pyg.ChebConv(*arguments, **options), ChebConv(*arguments, **options)
    if theirs.bias is not None:
        theirs.bias.data.normal_()
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs.double()


def without_sinks(edge_index, weight):
    """PyG's weight gradient is NaN at a node of degree 0, so give each node an edge."""
    ring = torch.stack([torch.arange(NODES), torch.arange(NODES).roll(1)])
    return torch.cat([edge_index, ring, ring.flip(0)], 1), torch.cat([weight, torch.ones(2 * NODES)])


def check_against_pyg(ours, theirs, device="cpu", form="edge_index", directed=True, batch=()):
    edge_index, weight = without_sinks(*random_graph(NODES, 40, directed))
    x = torch.randn(*batch, NODES, ours.in_channels)
    inputs, exact = (
        [leaf(t, device=device) for t in (x, weight)],
        [leaf(t, torch.float64) for t in (x, weight)],
    )
    y = ours.to(device)(inputs[0], *in_form(form, edge_index.to(device), inputs[1], (NODES, NODES)))
    expected = theirs(exact[0], edge_index, exact[1])
    used = 2 if len(ours.lins) > 1 else 1
    assert_same_with_gradients(
        y, [*inputs[:used], *ours.parameters()], expected, [*exact[:used], *theirs.parameters()]
    )


@pytest.mark.parametrize("normalization", ["sym", "rw", None])
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("sizes", [(4, 3, 1), (3, 3, 2), (5, 4, 6), (2, 9, 6)])
def test_equals_pyg(device, normalization, directed, sizes):
    check_against_pyg(*twins(*sizes, normalization), device, directed=directed)


@pytest.mark.parametrize("sizes", [(4, 3), (2, 5), (170, 160)])
def test_many_terms_keep_their_digits(device, sizes):
    (ours, theirs), path = twins(*sizes, 60), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    x = torch.randn(3, sizes[0])
    given, exact = leaf(x, device=device), leaf(x, torch.float64)
    y = ours.to(device)(given, path.to(device))
    assert y.dtype == torch.float32
    assert_same_with_gradients(
        y, [given, *ours.parameters()], theirs(exact, path), [exact, *theirs.parameters()], 2e-6
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("normalization", ["sym", "rw", None])
def test_every_adjacency_form_equals_edge_index(form, normalization):
    check_against_pyg(*twins(4, 3, 4, normalization), form=form)


@pytest.mark.parametrize("options", [{"bias": False}, {"flow": "target_to_source"}, {"aggr": "sum"}])
@pytest.mark.parametrize("normalization", ["rw", None])
def test_options_and_leading_dimensions_equal_pyg(options, normalization):
    check_against_pyg(*twins(4, 3, 4, normalization, **options), batch=(2, 3))


@pytest.mark.parametrize("normalization", ["sym", "rw", None])
@pytest.mark.parametrize("bounds", [[30.0], [20.0, 40.0]])
def test_lambda_max_and_its_gradient_equal_pyg(normalization, bounds):
    ours, theirs = twins(4, 3, 4, normalization)
    (first, _), (second, _) = random_graph(8, 10), random_graph(8, 10)
    edge_index, batch = torch.cat([first, second + 8], 1), torch.arange(NODES) // 8
    x, bound, exact = (
        torch.randn(NODES, 4),
        leaf(torch.tensor(bounds)),
        leaf(torch.tensor(bounds), torch.float64),
    )
    expected = theirs(x.double(), edge_index, None, batch, exact)
    prepared = Laplacian(edge_index, normalization=normalization, lambda_max=bounds, batch=batch)
    assert_near(ours(x, prepared), expected, 1e-5)
    assert_same_with_gradients(ours(x, edge_index, None, batch, bound), bound, expected, exact)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("K", [1, 2, 5])
def test_sparse_features_equal_dense(device, layout, K):
    ours, theirs = twins(20, 3, K)
    edge_index, x = random_graph(NODES, 40, directed=True)[0], (torch.randn(NODES, 20) - 1).relu()
    y = ours.to(device)(x.to_sparse(layout=layout).to(device), edge_index.to(device))
    assert_same_with_gradients(
        y, list(ours.parameters()), theirs(x.double(), edge_index), list(theirs.parameters())
    )


def test_signature_repr_and_start_are_pyg_s():
    def parameters(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    assert parameters(ChebConv.__init__) == parameters(pyg.ChebConv.__init__)
    assert parameters(ChebConv.forward) == parameters(pyg.ChebConv.forward)
    layers = []
    for layer in ChebConv, pyg.ChebConv:
        torch.manual_seed(0)
        layers.append(layer(4, 3, 2, "rw"))
    assert repr(layers[0]) == repr(layers[1])
    torch.testing.assert_close(layers[0].state_dict(), layers[1].state_dict())


def test_pruned_weights_follow_training():
    ours, theirs = twins(4, 3, 2)
    for layer in ours, theirs:
        prune.l1_unstructured(layer.lins[1], "weight", 0.5)
        layer.lins[1].weight_orig.data.mul_(3)
    check_against_pyg(ours, theirs)


def test_hooks_on_the_linear_maps_run():
    ours, theirs = twins(4, 3, 3)
    for layer in ours, theirs:
        layer.lins[0].register_forward_hook(lambda _, inputs, y: y.tanh())
    check_against_pyg(ours, theirs)


def test_a_laplacian_of_another_normalisation_is_refused():
    with pytest.raises(ValueError, match=r"'rw'.*'sym'"):
        ChebConv(1, 1, 2, "rw")(torch.ones(3, 1), Laplacian(P3))


def test_a_bound_shared_by_batch_mates_is_refused():
    laplacian = Laplacian(torch.cat([P2, P3 + 2], 1), normalization=None)
    with pytest.raises(ValueError, match="give batch"):
        ChebConv(1, 1, 2, None)(torch.ones(5, 1), laplacian, batch=torch.tensor([0, 0, 1, 1, 1]))


class TestWherePygFails:
    def test_a_graph_ignores_its_batch_mates(self):
        layer = ChebConv(1, 1, 2, None)
        layer.lins[0].weight.data.zero_(), layer.lins[1].weight.data.fill_(1)
        x, batch = torch.eye(5)[:, :1], torch.tensor([0, 0, 1, 1, 1])
        assert layer(x, torch.cat([P2, P3 + 2], 1), batch=batch)[:2, 0].tolist() == [0, -1]

    def test_lazy_sizes(self):
        layer, x = ChebConv(-1, 2, 3), torch.randn(3, 5)
        y = layer(x=x, edge_index=P3)
        theirs = pyg.ChebConv(5, 2, 3)
        theirs.load_state_dict(layer.state_dict())
        assert_near(y, theirs(x, P3), 1e-5)

    def test_no_edges_is_a_zero_laplacian(self, device):
        layer, x = ChebConv(2, 2, 3, None).to(device), torch.randn(3, 2, device=device)
        assert_near(
            layer(x, NO_EDGES.to(device)), layer.lins[0](x) - layer.lins[1](x) + layer.lins[2](x), 1e-6
        )

    @pytest.mark.parametrize("normalization", ["sym", "rw", None])
    def test_no_nodes(self, normalization):
        layer = ChebConv(2, 4, 3, normalization)
        y = layer(torch.empty(0, 2), NO_EDGES, batch=NO_EDGES[0])
        y.sum().backward()
        assert y.shape == (0, 4)
        assert not layer.lins[1].weight.grad.any()

    @pytest.mark.parametrize("normalization", ["sym", "rw", None])
    @pytest.mark.parametrize("weights", [[1.0, 1, 0, 0], [0.0, 0, 0, 0]])
    def test_degree_zero_has_finite_gradients(self, normalization, weights):
        weight = torch.tensor(weights, requires_grad=True)
        ChebConv(2, 2, 3, normalization)(torch.randn(3, 2), P3, weight).sum().backward()
        assert weight.grad.isfinite().all()

    @pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.01), (torch.float16, 0.002)])
    def test_half_layer_with_float32_weights_at_64_terms(self, device, dtype, tolerance):
        edge_index, weight = random_graph(NODES, 40)
        layer, x = ChebConv(4, 4, 64).to(device, dtype), torch.randn(NODES, 4, dtype=dtype)
        y = layer(x.to(device), edge_index.to(device), weight.to(device))
        terms = dense_terms(dense_laplacian(edge_index, weight, NODES) - torch.eye(NODES), 64) @ x.double()
        assert y.dtype == dtype
        assert_near(
            y,
            sum(t @ lin.weight.cpu().double().T for t, lin in zip(terms, layer.lins, strict=True)),
            tolerance,
        )

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"edge_weight": torch.tensor([1.0, 1, -2, -2])}, "got -2"),
            ({"lambda_max": 0}, "got 0"),
            ({"edge_index": torch.tensor([[99], [99]])}, "index 99, but there are 3 nodes"),
            ({"x": (torch.ones(3, 1), torch.ones(3, 1))}, "bipartite"),
            ({"x": torch.ones(3, 5)}, "5 channels.*takes 1"),
        ],
    )
    def test_bad_input_is_named(self, arguments, message):
        with pytest.raises(ValueError, match=message):
            ChebConv(1, 1, 2)(**{"x": torch.ones(3, 1), "edge_index": P3, **arguments})

    @pytest.mark.parametrize("aggr", ["mean", "max", ["sum", "mean"], None])
    def test_other_aggregations_are_refused(self, aggr):
        with pytest.raises(ValueError, match="no longer a spectral filter"):
            ChebConv(1, 1, 2, aggr=aggr)
