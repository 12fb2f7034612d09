import copy
import inspect
import math

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.utils import coalesce

from tests.oracles import FORMS, P3, assert_near, assert_same_with_gradients, in_form, leaf, random_graph
from tgx.nn import GMMConv

NODES = 12
ROUTES = {
    "gather first": {"in_channels": 3, "out_channels": 5, "kernel_size": 6},
    "mix first": {"in_channels": 9, "out_channels": 2, "kernel_size": 6},
    "few kernels, gather first": {"in_channels": 3, "out_channels": 5, "kernel_size": 2},
    "few kernels, mix first": {"in_channels": 9, "out_channels": 2, "kernel_size": 2},
    "separate": {"in_channels": 3, "out_channels": 2, "kernel_size": 4, "separate_gaussians": True},
}


@pytest.fixture(params=ROUTES.values(), ids=ROUTES)
def route(request):
    return request.param


def twins(dim=2, **options):
    """Our layer, and PyG's in float64 with the same weights, some σ among them negative."""
    ours, theirs = GMMConv(dim=dim, **options), pyg.GMMConv(dim=dim, **options)
    if not theirs.root_weight:
        theirs.root = None  # PyG forgets to set it
    (
        theirs.mu.data.uniform_(),
        theirs.sigma.data.uniform_(0.2, 0.7).mul_(torch.randn_like(theirs.sigma).sign()),
    )
    if theirs.bias is not None:
        theirs.bias.data.normal_()
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs.double()


def problem(layer, edges=40):
    edge_index = random_graph(NODES, edges, directed=True)[0].flip(0)
    return torch.randn(NODES, layer.in_channels), edge_index, torch.rand(edge_index.size(1), layer.dim)


def check(ours, theirs, inputs=None, device="cpu", form="edge_index", dtype=torch.float32, tolerance=1e-5):
    x, edge_index, u = inputs or problem(ours)
    mine, exact = [leaf(t, dtype, device) for t in (x, u)], [leaf(t, torch.float64) for t in (x, u)]
    y = ours.to(device, dtype)(mine[0], *in_form(form, edge_index.to(device), mine[1], (NODES, NODES)))
    assert y.dtype == dtype
    expected = theirs(exact[0], edge_index, exact[1])
    assert_same_with_gradients(
        y, [*mine, *ours.parameters()], expected, [*exact, *theirs.parameters()], tolerance
    )


@pytest.mark.parametrize("aggr", ["add", "mean", "max"])
@pytest.mark.parametrize("dim", [1, 3])
def test_equals_pyg(device, route, aggr, dim):
    check(*twins(dim, **route, aggr=aggr), device=device)


def test_equals_pyg_in_float64(device, route):
    check(*twins(**route), device=device, dtype=torch.float64, tolerance=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {"root_weight": False, "aggr": "sum"},
        {"bias": False},
        {"flow": "target_to_source"},
        {"flow": "target_to_source", "aggr": "min"},
        {"aggr": "mul"},
        {"aggr": "var"},
        {"aggr": "softmax", "aggr_kwargs": {"learn": True}},
        {"aggr": ["sum", "max"], "aggr_kwargs": {"mode": "mean"}},
    ],
    ids=str,
)
def test_options_equal_pyg(route, options):
    check(*twins(**route, **options))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dim", [1, 2])
def test_every_adjacency_form_runs_the_fused_path(form, dim, monkeypatch):
    ours, theirs = twins(dim, **ROUTES["gather first"])
    x, edge_index, u = problem(ours)
    monkeypatch.setattr(ours, "propagate", None)
    check(ours, theirs, (x, *coalesce(edge_index, u, reduce="mean")), form=form)


@pytest.mark.parametrize("aggr", ["mean", "max"])
@pytest.mark.parametrize("targets", [4, 30])
@pytest.mark.parametrize("has_targets", [False, True])
def test_bipartite_equals_pyg(device, route, aggr, targets, has_targets):
    ours, theirs = twins(**route | {"in_channels": (route["in_channels"], 7)}, aggr=aggr)
    edge_index = torch.stack([torch.randint(NODES, (30,)), torch.randint(targets - 1, (30,))])
    pair, u = [torch.randn(NODES, route["in_channels"]), torch.randn(targets, 7)], torch.rand(30, 2)
    mine, exact = [leaf(t, device=device) for t in pair], [leaf(t, torch.float64) for t in pair]
    if not has_targets:
        mine[1] = exact[1] = None
    size = None if has_targets else (NODES, targets)
    y = ours.to(device)(tuple(mine), edge_index.to(device), u.to(device), size)
    expected = theirs(tuple(exact), edge_index, u.double(), size)
    used = 1 + has_targets
    assert_same_with_gradients(y, [*mine[:used], ours.g], expected, [*exact[:used], theirs.g])


@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_bipartite_against_the_flow(aggr):
    edge_index = torch.stack([torch.randint(5, (20,)), torch.randint(8, (20,))])
    forward, _ = twins(in_channels=(3, 4), out_channels=2, kernel_size=5, aggr=aggr)
    backward = GMMConv((3, 4), 2, 2, 5, aggr=aggr, flow="target_to_source")
    backward.load_state_dict(forward.state_dict())
    x, u = (torch.randn(5, 3), torch.randn(8, 4)), torch.rand(20, 2)
    assert torch.equal(backward(x, edge_index.flip(0), u), forward(x, edge_index, u))


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_sparse_features(route, layout):
    ours, theirs = twins(**route)
    x, edge_index, u = problem(ours)
    y, expected = (
        ours(x.relu().to_sparse(layout=layout), edge_index, u),
        theirs(x.relu().double(), edge_index, u.double()),
    )
    assert_same_with_gradients(y, list(ours.parameters()), expected, list(theirs.parameters()))


def test_cpu_routes_for_large_graphs(route, monkeypatch):
    monkeypatch.setattr("tgx._ops.sparse.reference.HELD_ON_CPU", 1)
    ours, theirs = twins(**route)
    check(ours, theirs, problem(ours, 100))


def test_is_accurate_far_from_zero(device, route):
    ours, theirs = twins(**route)
    x, edge_index, u = problem(ours)
    ours.mu.data += 10_000
    theirs.load_state_dict(ours.state_dict())
    check(ours, theirs, (x, edge_index, u + 10_000), device)


def test_a_width_of_zero_stays_finite(device, route):
    ours, theirs = twins(**route)
    ours.sigma.data[..., 0, :] = 0
    theirs.load_state_dict(ours.state_dict())
    check(ours, theirs, device=device)


def test_frozen_parts_leave_the_other_gradients_right(device, route):
    ours, theirs = twins(**route)
    x, edge_index, u = problem(ours)
    for name in "g", "sigma":
        ours.to(device).requires_grad_(False)
        wanted = getattr(ours, name).requires_grad_()
        y = ours(x.to(device), edge_index.to(device), u.to(device))
        assert_same_with_gradients(
            y, wanted, theirs(x.double(), edge_index, u.double()), getattr(theirs, name)
        )


@pytest.mark.parametrize("nodes", [0, 3])
@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_no_edges(route, nodes, aggr):
    layer = GMMConv(dim=2, **route, aggr=aggr)
    x = torch.randn(nodes, layer.in_channels)
    y = layer(x, P3[:, :0], torch.empty(0, 2))
    y.sum().backward()
    torch.testing.assert_close(y, layer.root(x))
    assert not layer.mu.grad.any()


@pytest.mark.filterwarnings("ignore:.*(first derivatives only|plain torch)")
def test_second_and_forward_derivatives_equal_pyg(route):
    ours, theirs = twins(**route)
    x, edge_index, u = problem(ours)
    results, tangents = [], []
    for layer in ours.double(), theirs:

        def energy(u, layer=layer):  # the features depend on the coordinates too, as in a second layer
            return layer(x.double() * u.sum().cos(), edge_index, u).tanh().sum()

        position = leaf(u, torch.float64)
        results.append(
            (
                *torch.autograd.grad(energy(position), position, create_graph=True),
                [position, *layer.parameters()],
            )
        )
        tangents.append(torch.func.jvp(energy, (u.double(),), (u.double(),))[1])
    assert_same_with_gradients(*results[0], *results[1], 1e-11)
    assert_near(*tangents, 1e-11)


def test_explainer_masks_and_message_hooks_equal_pyg(route):
    ours, theirs = twins(**route)
    x, edge_index, u = problem(ours)
    mask, messages = leaf(torch.randn(len(u))), []
    for layer in ours, theirs:
        set_masks(layer, mask, edge_index)
        layer.register_message_forward_hook(lambda _, inputs, out: messages.append(out))
    assert_same_with_gradients(ours(x, edge_index, u), mask, theirs(x.double(), edge_index, u.double()), mask)
    assert_near(*messages, 1e-5)


@pytest.mark.parametrize("root_weight", [False, True])
def test_the_output_can_be_changed_in_place(route, root_weight):
    layer, _ = twins(**route, root_weight=root_weight, bias=False, aggr="mean" if root_weight else "add")
    x, *graph = problem(layer)
    x.requires_grad_()
    assert_same_with_gradients(layer(x, *graph).relu_(), x, layer(x, *graph).relu(), x)


def test_a_subclass_written_for_pyg_works(route):
    def doubled(base):
        class Doubled(base):
            def message(self, x_j, edge_attr):
                return 2 * super().message(x_j, edge_attr)

        return Doubled(dim=2, **route)

    ours, theirs = doubled(GMMConv), doubled(pyg.GMMConv).double()
    theirs.load_state_dict(ours.state_dict())
    check(ours, theirs)


def test_a_learned_aggregation_in_half_precision():
    layer = GMMConv(3, 2, 2, 5, aggr=pyg.AttentionalAggregation(torch.nn.Linear(2, 1)), decomposed_layers=2)
    x, edge_index, u = problem(layer)
    expected = layer(x, edge_index, u)
    assert_near(layer.bfloat16()(x.bfloat16(), edge_index, u), expected, 3e-2)


def test_autocast_leaves_a_bipartite_root_in_float32():
    layer = GMMConv(3, 2, 2, 5)
    x, *graph = problem(layer)
    assert_near(torch.autocast("cpu")(layer.forward)((x, x.clone()), *graph), layer(x, *graph), 1e-6)


def test_an_adjacency_must_hold_one_coordinate_for_each_edge():
    layer, x = GMMConv(1, 1, 1, 3), torch.ones(3, 1)
    with pytest.raises(ValueError, match="edge_attr is missing"):
        layer(x, torch.eye(3).to_sparse_csr())
    with pytest.raises(ValueError, match="repeats an edge"):
        layer(x, torch.sparse_coo_tensor(P3.repeat(1, 2), torch.rand(8)))


def test_the_meta_device_allocates_nothing():
    with torch.device("meta"):
        assert GMMConv(1, 1, 2, 10**12).mu.shape == (10**12, 2)


def test_signature_and_repr_are_pyg_s():
    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind != p.KEYWORD_ONLY]

    assert positional(GMMConv.__init__) == positional(pyg.GMMConv.__init__)
    assert positional(GMMConv.forward) == positional(pyg.GMMConv.forward)
    assert repr(GMMConv((3, 4), 5, 2, 6)) == repr(pyg.GMMConv((3, 4), 5, 2, 6))


def coverage(layer, u):
    """The best weight that each point gets, and the best that each kernel gives."""
    weights = torch.exp(-0.5 * ((u[:, None] - layer.mu) / layer.sigma).square().sum(2))
    return weights.amax(1).min(), weights.amax(0).min()


class TestWherePygFails:
    @pytest.mark.parametrize(
        ("dim", "kernels"), [(1, 1), (1, 8), (2, 3), (2, 25), (3, 10), (3, 125), (6, 16)]
    )
    def test_the_default_start_covers_the_unit_cube(self, dim, kernels):
        for _ in range(10):
            at_points, of_kernels = coverage(GMMConv(1, 1, dim, kernels), torch.rand(2000, dim))
            assert at_points > 0.02
            assert of_kernels > 0.5

    def test_a_start_from_the_data_s_range_survives_a_reset(self):
        u = torch.rand(2000, 3) * torch.tensor([100, 1e-3, 0]) + 10
        layer = copy.deepcopy(GMMConv(1, 1, 3, 25, coordinate_range=u.aminmax(dim=0)))
        layer.mu.data.zero_()
        layer.reset_parameters()
        at_points, of_kernels = coverage(layer, u)
        assert at_points > 0.1
        assert of_kernels > 0.8

    @pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 2e-3), (torch.bfloat16, 2e-2)])
    def test_half_precision(self, device, route, dtype, tolerance):
        ours, theirs = twins(**route)
        ours.sigma.data[..., 0, 0] = 1e-3
        theirs.load_state_dict(ours.to(dtype).state_dict())
        x, edge_index, u = problem(ours)
        check(ours, theirs, (x.to(dtype), edge_index, u.to(dtype)), device, dtype=dtype, tolerance=tolerance)

    @pytest.mark.parametrize("options", [{"separate_gaussians": True}, {"aggr": "max"}, {}], ids=str)
    def test_saves_nothing_of_edges_by_kernels_by_channels(self, options):
        layer, sizes = GMMConv(64, 64, 2, 25, **options), []
        x, edge_index, u = problem(layer, 200)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            layer(x.requires_grad_(), edge_index, u)
        parameter_sizes = {parameter.numel() for parameter in layer.parameters()}
        assert sum(size for size in sizes if size not in parameter_sizes) < len(u) * 25 * 64 / 4

    def test_periodic_coordinates(self, device, route):
        class Wrapped(pyg.GMMConv):
            def message(self, x_j, edge_attr):
                offset = edge_attr.view(-1, *[1] * (self.mu.dim() - 1), 2) - self.mu
                offset = torch.stack([offset[..., 0], torch.exp(1j * offset[..., 1]).angle()], dim=-1)
                w = torch.exp(-0.5 * (offset / self.sigma).square().sum(-1))
                if self.separate_gaussians:
                    return torch.einsum("ei,eiok,iok->eo", x_j, w, self.g.view(w.shape[1:]))
                return torch.einsum("ek,eko->eo", w, x_j.unflatten(1, (self.kernel_size, -1)))

        ours, theirs = GMMConv(dim=2, **route, period=(None, math.tau)), Wrapped(dim=2, **route).double()
        theirs.load_state_dict(ours.state_dict())
        assert ours.mu[..., 1].max() > math.pi
        x, edge_index, u = problem(ours)
        check(ours, theirs, (x, edge_index, u * torch.tensor([1, 30]) - torch.tensor([0, 15])), device)

    @pytest.mark.parametrize("in_channels", [-1, (-1, -1)])
    @pytest.mark.parametrize("separate", [False, True])
    def test_lazy_sizes_with_keywords_and_checkpoints(self, in_channels, separate):
        lazy, theirs = GMMConv(in_channels, 2, 2, 5, separate), pyg.GMMConv(3, 2, 2, 5, separate)
        lazy.load_state_dict(copy.deepcopy(lazy).state_dict())
        first, second = copy.deepcopy(lazy), copy.deepcopy(lazy)
        x, edge_index, u = problem(theirs)
        y = first(x=x, edge_index=edge_index, edge_attr=u)
        theirs.load_state_dict(first.state_dict())
        second.load_state_dict(theirs.state_dict())
        assert_near(y, theirs(x, edge_index, u), 1e-5)
        assert_near(second(x, edge_index, u), y, 1e-6)

    def test_one_coordinate_may_be_a_vector(self):
        layer, x, u = GMMConv(2, 2, 1, 3), torch.randn(3, 2), torch.rand(4)
        assert torch.equal(layer(x, P3, u), layer(x, P3, u[:, None]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edge_attr": None}, r"missing.*\[4, 2\]"),
        ({"edge_attr": torch.ones(4)}, r"\[4, 2\].*got \[4\]"),
        ({"edge_attr": torch.ones(4, 3)}, r"\[4, 2\].*got \[4, 3\]"),
        ({"edge_attr": torch.ones(5, 2)}, r"\[4, 2\].*got \[5, 2\]"),
        ({"edge_attr": torch.ones(4, 2).index_fill(0, torch.tensor(2), torch.nan)}, "got nan at edge 2"),
        ({"edge_attr": torch.full((4, 2), -torch.inf)}, "got -inf at edge 0"),
        ({"edge_index": torch.eye(3).to_sparse_csr()}, "misaligned"),
        ({"edge_index": P3 + 1}, "index 3, but there are 3 nodes"),
        ({"edge_index": P3 - 1}, "index -1"),
        ({"size": (3, 5)}, r"targets: \[3, 5\]"),
        ({"x": torch.ones(3, 4)}, "4 channels.*takes 1"),
        ({"x": (torch.ones(3, 1), torch.ones(3, 4))}, "4 channels.*takes 1"),
        ({"x": torch.ones(3)}, r"got \[3\]"),
    ],
)
@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_bad_input_is_named(arguments, message, aggr):
    with pytest.raises(ValueError, match=message):
        GMMConv(1, 1, 2, 3, aggr=aggr)(
            **{"x": torch.ones(3, 1), "edge_index": P3, "edge_attr": torch.ones(4, 2), **arguments}
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel_size": 0}, "kernel_size.*got 0"),
        ({"dim": 10**12}, "at most 10000"),
        ({"period": [1.0]}, r"each of 2 coordinates, got \[1.0\]"),
        ({"period": [None, -1]}, "got -1"),
        ({"coordinate_range": (1, 0)}, "rise"),
        ({"coordinate_range": ([0, 0, 0], 1)}, "1 or 2 numbers"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        GMMConv(**{"in_channels": 1, "out_channels": 1, "dim": 2, "kernel_size": 3, **options})
