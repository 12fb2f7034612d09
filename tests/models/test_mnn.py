import copy
import pickle

import pytest
import torch
from torch.nn.functional import gelu, silu
from torch.testing import assert_close

from benchmarks.conv_stacks import ConvStacks
from tests.box_oracles import by_position, cluster_boxes, grid_boxes, output_and_gradients, with_biases
from tgx._ops.dispatch import force_path
from tgx.graph import cluster_tree, periodic_grid
from tgx.models import MNN

both_forms = pytest.mark.parametrize("nested", [False, True])
both_trees = pytest.mark.parametrize("tree", ["grid", "points"])


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def small(tree="grid", **options):
    """A network on 24 points."""
    tree = periodic_grid((24,), 3) if tree == "grid" else cluster_tree(torch.rand(24, 2), 2)
    return with_biases(MNN(tree, 2, 2, **options))


@pytest.mark.parametrize(
    ("shape", "nested", "depth", "counts"),
    [
        ((320,), False, 3, [1451, 3299, 5939, 9371]),
        ((320,), False, 5, [1895, 4555, 8535, 13835]),
        ((320,), True, 5, [1225, 3493, 7209, 12373]),
        ((80, 80), False, 5, [33371, 42887, 57323, 76679]),
        ((80, 80), True, 5, [30951, 38675, 51447, 69267]),
    ],
)
def test_the_papers_parameter_counts(shape, nested, depth, counts):
    tree = periodic_grid(shape, 5)
    assert [count(MNN(tree, rank, depth, nested=nested)) for rank in (2, 4, 6, 8)] == counts


@both_forms
@pytest.mark.parametrize("sharing", ["local", "mixed"])
@pytest.mark.parametrize(("d", "L", "m"), [(1, 6, 5), (2, 3, 2)])
def test_locally_connected_parameter_counts(d, L, m, sharing, nested):
    r, K, N, leaf = 3, 2, (m << L) ** d, m**d

    def kernels(boxes, channels, half_band):
        return K * (boxes if sharing == "local" else 1) * (channels**2 * (2 * half_band + 1) ** d + channels)

    wanted = kernels(2 ** (L * d), leaf, 1)
    for level in range(2, L + 1):
        boxes = 2 ** (level * d)
        wanted += kernels(boxes, r, 2 if level == 2 else 3)
        width = boxes * 2**d * r if nested and level < L else N  # of what the level restricts and restores
        wanted += (width * r + boxes * r) + (width * r + width)
    assert count(MNN(periodic_grid((m << L,) * d, m), r, K, sharing, nested)) == wanted


def test_the_defaults_are_the_papers_network():
    net = with_biases(MNN(periodic_grid((320,), 5)))
    stacks, v = ConvStacks(net), torch.randn(2, 320)
    assert count(stacks) == 8535
    assert [conv.stride for conv in stacks.restrict] == [(80,), (40,), (20,), (10,), (5,)]
    assert [stack[0].kernel_size for stack in stacks.far] == [(5,), (7,), (7,), (7,), (7,)]
    assert [type(layer) for layer in stacks.far[0]] == [torch.nn.Conv1d, torch.nn.ReLU] * 5
    assert [type(layer) for layer in stacks.near] == ([torch.nn.Conv1d, torch.nn.ReLU] * 5)[:-1]
    assert_close(net(v), stacks(v), atol=1e-4, rtol=1e-4)


def assert_equals_the_stacks(net, v, **tolerance):
    """The gradients are laid out as convolutions' by the copying that lays out the weights."""
    y, grad_v, *grads = output_and_gradients(net, v)
    holder = copy.deepcopy(net)
    for parameter, grad in zip(holder.parameters(), grads, strict=True):
        parameter.detach().copy_(grad)
    stacks = ConvStacks(net).double()
    assert count(stacks) == count(net)
    got = y, grad_v, *ConvStacks(holder).parameters()
    assert_close(got, output_and_gradients(stacks, v.double()), check_dtype=False, **tolerance)


@both_forms
@pytest.mark.parametrize("boundary", ["periodic", "zero"])
@pytest.mark.parametrize(
    ("shape", "leaf", "channels", "bias"),
    [
        ((8,), 2, (1, 1), True),
        ((96,), 3, (2, 3), True),
        ((32,), 1, (3, 1), False),
        ((32, 48), (2, 3), (2, 2), True),
        ((4, 64), (1, 2), (1, 2), True),
        ((32, 8), 2, (1, 1), False),
    ],
)
def test_shared_weights_are_convolutions(shape, leaf, channels, bias, boundary, nested):
    tree, (before, after) = periodic_grid(shape, leaf, boundary=boundary), channels
    net = with_biases(MNN(tree, 3, 2, nested=nested, in_channels=before, out_channels=after, bias=bias))
    v = torch.randn(3, before, *shape).double()
    for path in "reference", "cpu":
        with force_path(path):
            assert_equals_the_stacks(net.double(), v, atol=1e-10, rtol=1e-10)


@pytest.mark.parametrize(("shape", "nested"), [((16,), False), ((8, 16), True)])
def test_each_path_equals_the_convolutions(shape, nested, device):
    net = with_biases(MNN(periodic_grid(shape, 2), 2, 1, nested=nested, act="tanh")).to(device)
    assert_equals_the_stacks(net, torch.randn(3, *shape, device=device), atol=1e-4, rtol=1e-4)


@both_forms
@pytest.mark.parametrize(("shape", "whole"), [((11, 14), (16, 16)), ((7, 5, 6), (8, 8, 8))])
def test_short_boxes_share_the_weights_of_whole_ones(shape, whole, nested):
    """A linear network between walls acts on a smaller grid as on the corner of a larger one."""
    options = {"nested": nested, "act": None, "bias": False}
    part, full = (
        MNN(periodic_grid(each, 1, boundary="zero"), 2, 1, **options).double() for each in (shape, whole)
    )
    v, corner = torch.zeros(2, *whole).double(), (..., *map(slice, shape))
    v[corner] = torch.randn(2, *shape).double()
    for name, weight in part.named_parameters():
        if name.startswith("far"):  # whose window is narrower where a level has fewer boxes
            for net in part, full:
                torch.nn.init.constant_(net.get_parameter(name), 0.1)
        else:
            weight.detach().copy_(full.get_parameter(name))
    assert_close(part(v[corner]), full(v)[corner])


def assert_equals_the_positions(net, boxes, act):
    net, v = with_biases(net).double(), torch.randn(2, net.in_channels, *net.tree.field_shape).double()
    wanted = output_and_gradients(net, v, lambda v: by_position(net, boxes, v, act))
    for path in "reference", "cpu":
        with force_path(path):
            assert_close(output_and_gradients(net, v), wanted, atol=1e-10, rtol=1e-10)


@both_forms
@pytest.mark.parametrize(("shape", "leaf"), [((48,), 3), ((8, 16), 2)])
@pytest.mark.parametrize(
    ("sharing", "boundary"), [("local", "periodic"), ("local", "zero"), ("mixed", "periodic")]
)
def test_unshared_weights_act_position_by_position(shape, leaf, sharing, boundary, nested):
    net = MNN(
        periodic_grid(shape, leaf, boundary=boundary), 2, 2, sharing, nested, in_channels=2, out_channels=3
    )
    assert_equals_the_positions(net, grid_boxes(shape, leaf, boundary), torch.relu)


@both_forms
@pytest.mark.parametrize(
    ("points", "name", "act"),
    [(1, None, torch.clone), (7, "tanh", torch.tanh), (29, "silu", silu), (53, "gelu", gelu)],
)
def test_scattered_points_act_position_by_position(points, name, act, nested):
    tree = cluster_tree(torch.rand(points, 2), 4)
    net = MNN(tree, 2, 2, nested=nested, in_channels=3, out_channels=2, act=name)
    assert_equals_the_positions(net, cluster_boxes(tree), act)


@both_forms
@pytest.mark.parametrize("shape", [(64,), (16, 16)])
def test_the_shared_network_commutes_with_quarter_turns_only(shape, nested):
    net = with_biases(MNN(periodic_grid(shape, 2), 3, 2, nested=nested)).double()
    v = torch.randn(2, *shape).double()
    for axis, size in enumerate(shape, 1):
        assert_close(net(v.roll(size // 4, axis)), net(v).roll(size // 4, axis))
        assert (net(v.roll(size // 8, axis)) - net(v).roll(size // 8, axis)).abs().max() > 1e-2


def test_the_channel_axis():
    net, v = small(), torch.randn(5, 24)
    u = net(v)
    assert u.shape == (5, 24)
    assert_close(net(v[:, None]), u[:, None])
    assert net(v[:0]).shape == (0, 24)
    assert small(out_channels=3)(v).shape == (5, 3, 24)
    net.channel_axis = True
    assert_close(net(v), u[:, None])
    net.channel_axis = False
    assert_close(net(v[:, None]), u)


def test_normalization_is_by_channel():
    net, v = small(in_channels=2, out_channels=3), torch.randn(4, 2, 24)
    x_mean, x_std, y_mean, y_std = (0.5 + torch.rand(size, 1) for size in (2, 2, 3, 3))
    wanted = y_mean + y_std * net((v - x_mean) / x_std)
    net.set_normalization(x_mean[:, 0], x_std[:, 0], y_mean[:, 0], y_std[:, 0])
    assert_close(net(v), wanted)
    with pytest.raises(ValueError, match=r"y_mean must have shape \[3\]"):
        net.set_normalization(*torch.ones(4, 2))
    with pytest.raises(ValueError, match="y_std"):
        net.set_normalization(*torch.ones(2, 2), *torch.zeros(2, 3))
    assert_close(net(v), wanted)


def test_a_float32_network_keeps_the_digits_of_its_means():
    net, v = small(), torch.randn(4, 24).double()
    wanted, (one, mean) = net(v), torch.tensor([1, 1.7e9 + 37.3], dtype=torch.float64)
    net.set_normalization(mean, one, -mean, one)
    twin = small()
    twin.load_state_dict(net.float().state_dict())
    assert_close(twin(v + mean) + mean, wanted, atol=1e-4, rtol=0)


@both_trees
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_copies_are_equal_and_separate(tree, clone):
    net, v = small(tree, nested=True), torch.randn(2, 24)
    wanted, twin = net(v), clone(net)
    net.reset_parameters()
    assert torch.equal(twin(v), wanted)
    assert not torch.allclose(net(v), wanted)


@both_forms
def test_reset_parameters_renews_every_parameter(nested):
    net = small(nested=nested)
    for parameter in net.parameters():
        parameter.detach().fill_(torch.nan)
    net.reset_parameters()
    assert all(parameter.isfinite().all() for parameter in net.parameters())


@both_trees
def test_moving_the_network_or_its_tree_leaves_the_other(tree):
    tree = small(tree).tree
    net = MNN(tree, 2, 1, nested=True)
    assert {value.device.type for value in copy.deepcopy(net).to("meta").buffers()} == {"meta"}
    config = net.to_config()
    tree.to("meta")
    assert net.to_config() == config
    assert net.tree.edge_index.device.type == "cpu"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision(dtype, autocast, device):
    net, v = small(nested=True, act="tanh").to(device), torch.randn(4, 24, device=device)
    wanted = output_and_gradients(net, v)
    if not autocast:
        net, v = net.to(dtype), v.to(dtype)
    got = output_and_gradients(net, v, torch.autocast(device.type, dtype, enabled=autocast)(net.forward))
    assert {value.dtype for value in got} == {v.dtype}
    for part in slice(1), slice(1, 2), slice(2, None):
        value, exact = (torch.cat([value.flatten() for value in values[part]]) for values in (got, wanted))
        assert (value - exact).norm() < 6 * torch.finfo(dtype).eps * exact.norm()


def test_training_after_inference_mode():
    net, v = small(nested=True), torch.randn(2, 24)
    wanted = output_and_gradients(copy.deepcopy(net), v)
    with torch.inference_mode():
        assert_close(net(v), wanted[0])
    assert_close(output_and_gradients(net, v), wanted)


def test_training_on_a_tree_made_in_inference_mode():
    with torch.inference_mode():
        tree = periodic_grid((24,), 3)
    net, plain, v = MNN(tree, 2, 2), small(), torch.randn(2, 24)
    net.load_state_dict(plain.state_dict())
    assert_close(output_and_gradients(net, v), output_and_gradients(plain, v))


def test_editing_a_configuration_leaves_its_network():
    net = small()
    config = net.to_config()
    config["arguments"]["rank"] = 3
    assert count(MNN.from_config(config)) > count(MNN.from_config(net.to_config())) == count(net)


def test_torch_func_gives_the_true_jacobian():
    net, v = small(act="tanh"), torch.randn(1, 24)
    with pytest.warns(UserWarning, match="plain torch"):
        jacobian = torch.func.jacfwd(net)(v)
    assert_close(jacobian, torch.autograd.functional.jacobian(net, v))


@pytest.mark.parametrize(("tree", "nested"), [("grid", False), ("points", True)])
def test_compiles_to_one_graph(tree, nested):
    torch.compiler.reset()
    net, v = small(tree, nested=nested), torch.randn(3, 24)
    compiled = torch.compile(net, fullgraph=True, backend="aot_eager")
    assert_close(output_and_gradients(net, v, compiled), output_and_gradients(net, v))


@pytest.mark.parametrize(("tree", "nested"), [("grid", True), ("points", False)])
def test_exports_for_any_batch(tree, nested):
    net, v = small(tree, nested=nested), torch.randn(7, 24)
    program = torch.export.export(net, (torch.randn(3, 24),), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    assert_close(program.module()(v), net(v))


def test_wrong_inputs_are_named():
    net = small()
    for v in (
        torch.ones(24),
        torch.ones(2, 25),
        torch.ones(2, 24, 1),
        torch.ones(2, 2, 24),
        torch.ones(2, 24).int(),
    ):
        with pytest.raises(ValueError, match=r"\[batch, 24\] or \[batch, 1, 24\]") as error:
            net(v)
        assert f"{list(v.shape)} of {v.dtype}" in str(error.value)
    with pytest.raises(ValueError, match=r"must be \[batch, 2, 24\]"):
        small(in_channels=2)(torch.ones(2, 24))
    with pytest.raises(TypeError, match="ndarray"):
        net(torch.ones(2, 24).numpy())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 0}, "rank"),
        ({"depth": 0}, "depth"),
        ({"depth": 10**9}, "depth"),
        ({"out_channels": 0}, "out_channels"),
        ({"act": "ReLU"}, "'relu'.*'ReLU'"),
        ({"sharing": "cnn"}, "'cnn'"),
        ({"sharing": "conv"}, "cannot share"),
        ({"sharing": "mixed"}, "cannot share"),
    ],
)
def test_wrong_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        MNN(cluster_tree(torch.rand(9, 1), 2), **options)


def test_one_kernel_layer_may_change_the_number_of_channels():
    net = MNN(periodic_grid((16,), leaf=4), 2, 1, out_channels=2).double()
    assert torch.autograd.gradcheck(net, torch.randn(2, 1, 16, dtype=torch.float64, requires_grad=True))
