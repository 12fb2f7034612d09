import pytest
import torch
from torch.testing import assert_close

from tests.box_oracles import with_biases
from tgx._ops.dispatch import force_path
from tgx.graph import periodic_grid
from tgx.models import MNN

TREES = {
    "line": lambda: periodic_grid((32,), 2),
    "plane": lambda: periodic_grid((8, 16), 2),
    "padded": lambda: periodic_grid((16, 8), (1, 2), boundary="zero"),
    "odd block": lambda: periodic_grid((9, 3, 5), (1, 2, 2)),
}


def network(tree="line", **options):
    net = with_biases(MNN(TREES[tree](), 3, 3, **options)).double()
    return net, torch.randn(3, *net.tree.field_shape).double().requires_grad_()


def on_both_paths(job):
    fused = job()
    with force_path("reference"):
        return fused, job()


@pytest.mark.parametrize("act", ["relu", "gelu", "silu", "tanh", None])
@pytest.mark.parametrize("sharing", ["conv", "local"])
@pytest.mark.parametrize("tree", TREES)
def test_the_engine_equals_the_formula(tree, sharing, act):
    net, v = network(tree, sharing=sharing, act=act)

    def job():
        u = net(v)
        return u, *torch.autograd.grad(u.sin().sum(), [v, *net.parameters()])

    assert_close(*on_both_paths(job))


@pytest.mark.parametrize("act", ["tanh", "gelu"])
def test_a_gradient_penalty_through_a_network_applied_twice(act):
    net, v = network("plane", act=act)

    def job():
        first = torch.autograd.grad(net(net(v)).square().sum(), [v, *net.parameters()], create_graph=True)
        return *first, *torch.autograd.grad(sum(g.square().sum() for g in first), [v, *net.parameters()])

    assert_close(*on_both_paths(job))


def test_frozen_weights_pass_the_gradient_on():
    net, v = network()
    net.requires_grad_(False)
    assert_close(*on_both_paths(lambda: torch.autograd.grad(net(v).square().sum(), v)))


@pytest.mark.parametrize(("name", "calls"), [("far.1", 1), ("near.0", 1), ("act", 5)])
def test_a_hook_sees_its_module(name, calls):
    (net, v), seen = network(), []
    expected = net(v)
    net.get_submodule(name).register_forward_hook(lambda *_: seen.append(1))
    assert_close(net(v), expected)
    assert len(seen) == calls
