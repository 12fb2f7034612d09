"""Programs that work with PyG's layers give the same with tgx's."""

import random
import warnings

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn.modules import module as all_modules

from tests.oracles import assert_near, assert_same_with_gradients, in_form, leaf, random_graph
from tgx import nn
from tgx.graph import periodic_grid
from tgx.models import MNN, BernNet

pytestmark = pytest.mark.filterwarnings("ignore:the graph is directed", "ignore:tgx's patch kernels give")


def twins(name, *arguments, **options):
    ours, theirs = (getattr(module, name)(*arguments, **options).double() for module in (nn, pyg))
    for parameter in ours.parameters():
        parameter.data.add_(0.1 * torch.rand_like(parameter))
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


def compare(function, layers, leaves):
    ours, theirs = (
        [*leaves, *(dict(layer.named_parameters())[n] for n in layers[0].state_dict())] for layer in layers
    )
    assert_same_with_gradients(function(layers[0]), ours, function(layers[1]), theirs, 1e-9)


def chebyshev_program(rng):
    options = {"normalization": rng.choice(["sym", "rw", None]), "bias": rng.random() < 0.7}
    options["flow"] = rng.choice(["source_to_target", "target_to_source"])
    nodes, width, lead = rng.randint(3, 40), rng.randint(1, 9), rng.choice([(), (), (2,), (1, 3)])
    if not lead and rng.random() < 0.2:
        options["node_dim"] = 0
    layers = twins("ChebConv", width, rng.choice([1, 4, 19]), rng.randint(1, 5), **options)
    edges, weight = random_graph(nodes, rng.randint(6, 90), directed=rng.random() < 0.5)
    weight = rng.choice([None, weight.double(), weight.double() - rng.choice([0.15, 0.4])])
    edges, weight = in_form(rng.choice(["edge_index", "EdgeIndex"]), edges, weight, (nodes, nodes))
    bound, batch = rng.choice([None, None, 3.0, 4, torch.tensor(2.5), torch.tensor([3.5]).double()]), None
    if rng.random() < 0.3:
        batch, bound = torch.arange(nodes) % 2, torch.tensor([2.0, 3.0]).double()
    x = leaf(torch.randn(*lead, nodes, width).double())
    # PyG's gradient is NaN at a degree of 0.
    learns = weight is not None and len(layers[0].lins) > 1 and rng.random() < 0.5
    leaves = [x, weight.requires_grad_()] if learns else [x]
    return layers, lambda layer: layer(x, edges, weight, batch, bound), leaves


def gaussian_program(rng):
    flow, dim = rng.choice(["source_to_target", "target_to_source"]), rng.randint(1, 3)
    is_pair = flow == "source_to_target" and rng.random() < 0.4
    sizes = (rng.randint(1, 20), rng.randint(1, 20)) if is_pair else (rng.randint(1, 20),) * 2
    widths = (rng.randint(1, 9), rng.randint(1, 9)) if is_pair else (rng.randint(1, 9),) * 2
    options = {"aggr": rng.choice(["mean", "add", "sum", "max", "min", "softmax", "std"]), "flow": flow}
    options |= {"separate_gaussians": rng.random() < 0.2, "bias": rng.random() < 0.7}
    layers = twins(
        "GMMConv", widths if is_pair else widths[0], rng.choice([1, 5]), dim, rng.choice([1, 3, 9]), **options
    )
    count = rng.randint(2, 60)
    edges, u = (
        torch.stack([torch.randint(size, (count,)) for size in sizes]),
        leaf(torch.rand(count, dim).double()),
    )
    x = [leaf(torch.randn(size, width).double()) for size, width in zip(sizes, widths, strict=True)]
    features = rng.choice([tuple(x), (x[0], None)]) if is_pair else x[0]
    edges, _ = in_form(rng.choice(["edge_index", "EdgeIndex"]), edges, None, sizes)
    size = sizes if is_pair or rng.random() < 0.3 else None
    return layers, lambda layer: layer(features, edges, u, size), [x[0], u]


@pytest.mark.parametrize("program", [chebyshev_program, gaussian_program])
def test_wherever_pyg_is_finite_tgx_agrees(program):
    compared = 0
    for seed in range(250):
        torch.manual_seed(seed)
        layers, call, leaves = program(random.Random(seed))
        expected = call(layers[1])
        if not expected.isfinite().all():
            with pytest.raises(ValueError, match="degree"):
                call(layers[0])
        elif (
            len(layers[0].state_dict()) <= 2
            and program is chebyshev_program
            and not is_usable(call, layers[0])
        ):
            continue
        else:
            got, grad = call(layers[0]), torch.randn_like(expected)
            torch.testing.assert_close(
                got, expected, atol=1e-9, rtol=1e-7, msg=lambda text, s=seed: f"{s}: {text}"
            )
            ours, theirs = (
                torch.autograd.grad(
                    y,
                    [*leaves, *map(layer.get_parameter, layers[0].state_dict())],
                    grad,
                    materialize_grads=True,
                )
                for y, layer in zip((got, expected), layers, strict=True)
            )
            for own, other in zip(ours, theirs, strict=True):
                torch.testing.assert_close(own, other.where(other.isfinite(), own), atol=1e-8, rtol=1e-6)
            compared += 1
    assert compared > 220


def is_usable(call, layer):
    """With one term PyG never uses the graph, so it does not notice a negative degree."""
    try:
        call(layer)
    except ValueError as error:
        return "degree" not in str(error)
    return True


@pytest.mark.parametrize("name", ["ChebConv", "GMMConv"])
def test_a_loss_on_forces_has_pygs_gradients(name):
    layers = twins(name, 3, 2, 3) if name == "ChebConv" else twins(name, 3, 2, 1, 3)
    edges, x, pos = random_graph(8, 20)[0], torch.randn(8, 3).double(), leaf(torch.randn(8, 3).double())
    edges = edges[:, edges[0] != edges[1]]

    def energy(layer, pos):
        closeness = (pos[edges[0]] - pos[edges[1]]).square().sum(1).neg().exp()
        return layer(x, edges, closeness if name == "ChebConv" else closeness[:, None]).tanh().sum()

    compare(lambda layer: torch.autograd.grad(energy(layer, pos), pos, create_graph=True)[0], layers, [pos])
    assert torch.autograd.gradgradcheck(lambda pos: energy(layers[0], pos), pos)


@pytest.mark.parametrize(
    "make", [lambda: nn.BernConv(2, 2, 3, init=[1, 0.2, 0.5, 0]), lambda: nn.FavardFilter(2)]
)
def test_tgxs_own_filters_have_second_derivatives_in_the_weights(make):
    layer, (edges, weight) = make().double(), random_graph(6, 12, directed=True)
    layer.theta.data.add_(0.3)
    inputs = leaf(torch.randn(6, 2).double()), leaf(weight.double())
    assert torch.autograd.gradgradcheck(lambda x, weight: layer(x, edges, weight), inputs)


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("negative", [-0.1, -0.9])  # the second also raises PyG's lambda_max
def test_a_weight_below_zero_gives_pygs_result_while_the_degrees_are_positive(negative, compiles):
    edges = torch.tensor([[0, 1, 1, 2, 2, 0], [1, 0, 2, 1, 0, 2]])
    x, weight = (
        leaf(torch.randn(3, 3).double()),
        leaf(torch.tensor([negative, 1, 1.1]).double()),
    )
    ours, theirs = twins("ChebConv", 3, 2, 4)
    if compiles:
        ours.compile(fullgraph=True, backend="aot_eager")
    compare(lambda layer: layer(x, edges, weight.repeat_interleave(2)), (ours, theirs), [x, weight])


@pytest.mark.parametrize("options", [{}, {"aggr": "max"}, {"separate_gaussians": True}])
def test_gmmconv_takes_many_signals_on_one_graph(device, options):
    ours, theirs = (layer.to(device) for layer in twins("GMMConv", 3, 2, 2, 4, **options))
    edges = random_graph(7, 15, directed=True)[0].to(device)
    x, u = (
        leaf(each.double(), device=device) for each in (torch.randn(2, 3, 7, 3), torch.rand(edges.size(1), 2))
    )

    def call(layer):
        if layer is ours:
            return layer(x, edges, u)
        return torch.stack([layer(each, edges, u) for each in x.flatten(0, 1)]).unflatten(0, (2, 3))

    compare(call, (ours, theirs), [x, u])
    ours.register_message_forward_hook(lambda *_: None)
    compare(call, (ours, theirs), [x, u])


def hooked_programs():
    edges, x = random_graph(8, 20)[0], leaf(torch.randn(8, 3))
    u = torch.rand(edges.size(1), 2)
    return {
        "lins.1": (nn.ChebConv(3, 2, 3), (x, edges)),
        "root": (nn.GMMConv(3, 2, 2, 3), (x, edges, u)),
        "lin": (nn.BernConv(3, 5), (x, edges)),
        "lin1": (BernNet(3, 2).eval(), (x.detach().to_sparse(), edges)),
        "far.1": (MNN(periodic_grid((16,), 2), 2, 3), (leaf(torch.randn(5, 16)),)),
    }


@pytest.mark.filterwarnings("ignore:Full backward hook is firing")
@pytest.mark.parametrize("is_global", [False, True])
@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
@pytest.mark.parametrize("name", ["lins.1", "root", "lin", "lin1", "far.1"])
def test_hooks_on_inner_modules_fire(name, kind, is_global):
    (model, inputs), seen = hooked_programs()[name], []
    expected, inner = model(*inputs), model.get_submodule(name)
    register = (
        getattr(all_modules, f"register_module_{kind}_hook")
        if is_global
        else getattr(inner, f"register_{kind}_hook")
    )
    with register(lambda module, *_: seen.append(module)), warnings.catch_warnings(action="ignore"):
        y = model(*inputs)
        y.sum().backward()
    assert seen.count(inner) == 1
    assert_near(y, expected, 1e-5)


@pytest.mark.parametrize(
    ("name", "inner"), [("ChebConv", "lins.1"), ("GMMConv", "root"), ("GMMConv", "aggr_module")]
)
def test_what_hooks_change_is_what_they_change_in_pyg(name, inner):
    layers = twins(name, 3, 2, 3) if name == "ChebConv" else twins(name, 3, 2, 1, 3)
    for layer in layers:
        layer.get_submodule(inner).register_forward_hook(lambda _, __, y: y.sin())
        layer.get_submodule(inner).register_full_backward_hook(
            lambda _, grads, __: (3 * grads[0], *grads[1:])
        )
    (edges, weight), x = random_graph(8, 20), leaf(torch.randn(8, 3).double())
    compare(
        lambda layer: layer(x, edges, weight.double() if name == "ChebConv" else weight.double()[:, None]),
        layers,
        [x],
    )
