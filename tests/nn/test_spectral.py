"""What holds for every spectral layer."""

import subprocess
import sys
from itertools import pairwise

import pytest
import torch
import torch_geometric.nn as pyg
from torch.autograd import forward_ad
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

from tests.oracles import (
    P3,
    assert_near,
    assert_same_with_gradients,
    cycle,
    dense_laplacian,
    leaf,
    random_graph,
)
from tgx.filters import Bernstein, Chebyshev
from tgx.graph import Laplacian
from tgx.nn import BernConv, ChebConv, PolyFilter

pytestmark = pytest.mark.filterwarnings("ignore:the graph is directed")
NODES = 12
LAYERS = {
    "PolyFilter": lambda **kwargs: PolyFilter(Chebyshev(3), 4, **kwargs),
    "BernConv": lambda **kwargs: BernConv(4, 3, K=3, cached=True, **kwargs),
    "ChebConv": lambda **kwargs: ChebConv(4, 3, 4, None, **kwargs),
}


@pytest.fixture(params=LAYERS)
def make(request):
    def build(**kwargs):
        torch.manual_seed(1)
        layer = LAYERS[request.param](**kwargs)
        for parameter in layer.parameters():
            parameter.data.uniform_(0.1, 1)
        return layer

    return build


@pytest.fixture
def inputs():
    edge_index, weight = random_graph(NODES, 30, directed=True)
    return leaf(torch.randn(2, NODES, 4)), edge_index, leaf(weight)


@pytest.mark.parametrize("hook", ["message_forward", "propagate_forward_pre", "aggregate_forward"])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_hooks_see_each_product_and_change_nothing(make, inputs, hook, flow):
    layer, calls = make(flow=flow), []
    fused = layer(*inputs)
    getattr(layer, f"register_{hook}_hook")(lambda *_: calls.append(1))
    leaves = [*inputs[::2], *layer.parameters()]
    assert_same_with_gradients(layer(*inputs), leaves, fused, leaves)
    assert len(calls) == 3


@pytest.mark.parametrize("batch", [0, slice(None)])
def test_the_output_is_contiguous_and_can_be_changed_in_place(make, inputs, batch):
    layer, (x, *graph) = make(), inputs
    layer.bias = None
    y = layer(x[batch], *graph)
    assert y.is_contiguous()
    assert_same_with_gradients(y.relu_(), x, layer(x[batch], *graph).relu(), x)


def test_torch_func_and_forward_mode(make, inputs):
    layer, (x, *graph) = make(), [tensor.detach() for tensor in inputs]
    tangent = torch.randn_like(x)
    expected = layer(x + tangent, *graph) - layer(x, *graph)
    with pytest.warns(UserWarning, match="plain torch"):
        assert_near(torch.func.jvp(lambda x: layer(x, *graph), (x,), (tangent,))[1], expected, 1e-5)
    with pytest.warns(UserWarning, match="plain torch"), forward_ad.dual_level(), torch.no_grad():
        assert_near(
            forward_ad.unpack_dual(layer(forward_ad.make_dual(x, tangent), *graph))[1], expected, 1e-5
        )
    with pytest.warns(UserWarning, match="plain torch"):
        grad = torch.func.grad(lambda x: layer(x, *graph).sum())(x)
    assert_near(grad, torch.autograd.grad(layer(*inputs).sum(), inputs[0])[0], 1e-5)


def test_node_dim(make, inputs):
    x, *graph = inputs
    expected, layer = make()(*inputs).transpose(0, 1), make(node_dim=0)
    assert_near(layer(x.transpose(0, 1), *graph), expected, 1e-6)
    layer.register_message_forward_hook(lambda *_: None)
    assert_near(layer(x.transpose(0, 1), *graph), expected, 1e-5)


@pytest.mark.parametrize("normalization", ["sym", None])
@pytest.mark.parametrize("prepared", [False, True])
def test_explainer_masks_equal_pyg_on_unsorted_edges(normalization, prepared):
    edge_index, weight = random_graph(NODES, 30)

    class Later(ChebConv):  # PyG loses the masks in a subclass of a class that already has an instance
        pass

    ours, theirs = ChebConv(4, 3, 3, normalization), pyg.ChebConv(4, 3, 3, normalization)
    x, mask = torch.randn(NODES, 4), leaf(torch.randn(len(weight)))
    graph = (Laplacian(edge_index, weight, NODES, normalization),) if prepared else (edge_index, weight)
    for layer in ours, Later(4, 3, 3, normalization):
        layer.load_state_dict(theirs.state_dict())
        set_masks(layer, mask, edge_index), set_masks(theirs, mask, edge_index)
        assert_same_with_gradients(layer(x, *graph), mask, theirs(x, edge_index, weight), mask)
        clear_masks(layer), clear_masks(theirs)
        assert_near(layer(x, *graph), theirs(x, edge_index, weight), 1e-5)


def test_an_overridden_message_is_used():
    class Silent(PolyFilter):
        def message(self, x_j, norm):
            return 0 * x_j

    assert not Silent(Chebyshev(1), init=[0, 1])(torch.ones(3, 1), P3).any()


def test_autocast_keeps_the_dtype_and_a_float32_recurrence(device, make, inputs):
    layer, inputs = make().to(device), [tensor.to(device) for tensor in inputs]
    with torch.autocast(device.type, torch.bfloat16):
        y = layer(*inputs)
    assert y.dtype == torch.float32
    tolerance = 1e-2 if isinstance(layer, BernConv) else 1e-6  # its linear map follows autocast
    assert_same_with_gradients(y, inputs[::2], layer(*inputs), inputs[::2], tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("route", ["fused", "messages", "sparse"])
def test_a_series_that_blows_up_is_refused(dtype, route):
    x = torch.randn(NODES, 2, dtype=dtype)
    for layer in PolyFilter(Bernstein(64)), ChebConv(2, 2, 64):
        if route == "messages":
            layer.register_message_forward_hook(lambda *_: None)
        with pytest.raises(ValueError, match=r"unstable.*to_undirected"):
            layer.to(dtype)(x.to_sparse() if route == "sparse" else x, cycle(NODES))


def test_a_large_batch_mate_does_not_hide_a_blow_up():
    edge_index = torch.cat([cycle(8), cycle(100_000) + 8, cycle(100_000).flip(0) + 8], dim=1)
    with pytest.raises(ValueError, match="unstable"):
        PolyFilter(Chebyshev(16), init=torch.ones(17))(torch.ones(100_008, 1), edge_index)


def test_too_small_a_lambda_max_is_refused_at_high_degree():
    with pytest.raises(ValueError, match="lambda_max is below"):
        PolyFilter(Bernstein(64))(torch.randn(3, 2), Laplacian(P3, lambda_max=1.0))


@pytest.mark.parametrize("smooth", [False, True])
def test_on_a_directed_cycle_each_degree_is_right_or_refused(smooth):
    half = dense_laplacian(cycle(NODES), torch.ones(NODES), NODES) / 2
    x, refused = torch.randn(NODES, 2) * (1e-6 if smooth else 1) + smooth, []
    for K in range(70):
        theta = torch.rand(K + 1)
        points = [value * x.double() for value in theta.tolist()]
        while len(points) > 1:  # de Casteljau's algorithm
            points = [a + half @ (b - a) for a, b in pairwise(points)]
        try:
            y = PolyFilter(Bernstein(K), init=theta)(x, cycle(NODES))
        except ValueError:
            refused.append(K)
        else:
            assert_near(y, points[0], 2e-3)
    assert 20 < min(refused) < 64


def test_importing_the_layers_loads_no_plotting_or_cli_library():
    script = "import sys, tgx.nn; print({'matplotlib', 'tyro'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
