import copy
import pickle
from functools import reduce

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import MessagePassing

from tests.box_oracles import cells, output_and_gradients
from tgx.graph import cluster_tree, periodic_grid
from tgx.models import MultiscaleOperator, load, save

GRIDS = [((37,), 2), ((3,), 4), ((13, 7), (1, 2)), ((21, 2), 2), ((9, 5, 11), (1, 2, 2)), ((10, 1, 3), 1)]
TREES = {
    "walls": lambda: periodic_grid((13, 10), 2, boundary="zero"),
    "periodic": lambda: periodic_grid((9, 5, 6), (1, 2, 2)),
    "points": lambda: cluster_tree(torch.rand(150, 2), 4),
}
every_tree = pytest.mark.parametrize("tree", TREES)
both_boundaries = pytest.mark.parametrize("boundary", ["periodic", "zero"])


def small(tree, **options):
    net = MultiscaleOperator(tree, 2, 3, width=4, depth=2, **options).double()
    return net, torch.randn(2, 2, *tree.field_shape).double()


def axis_matrices(count, periodic):
    """The shifts, the restriction and the interpolation of one axis, as dense matrices."""
    coarse, steps = (count + 1) // 2, [-1, 0, 1] if count > 1 else [0]
    shifts = [np.roll(np.eye(count), step, 1) if periodic else np.eye(count, k=step) for step in steps]
    children = np.arange(count) // 2 == np.arange(coarse)[:, None]
    centres = (np.arange(count) - 0.5) / 2
    hats = [
        np.interp(centres, range(coarse), unit, period=coarse if periodic else None)
        for unit in np.eye(coarse)
    ]
    return shifts, children / children.sum(1, keepdims=True), np.stack(hats, 1)


def dense_h_matrix(kernel, far_kernels, counts, periodic, width):
    """K (I + P H R) with Kronecker products, and the constant that the biases add."""
    shifts, restrictions, interpolations = zip(*(axis_matrices(n, periodic) for n in counts), strict=True)
    blocks = kernel.weight.split(width, 1)
    places = [[each[i] for each, i in zip(shifts, place, strict=True)] for place in cells(map(len, shifts))]
    K = sum(
        torch.kron(torch.tensor(reduce(np.kron, place)).contiguous(), block.contiguous())
        for place, block in zip(places, blocks, strict=True)
    )
    bias = kernel.bias.repeat(int(np.prod(counts)))
    if max(counts) <= 4:
        return K, bias
    R, P = (torch.tensor(reduce(np.kron, [*each, np.eye(width)])) for each in (restrictions, interpolations))
    coarser = [(n + 1) // 2 for n in counts]
    (far,) = (each for each in far_kernels if each.in_features == width * 3 ** sum(n > 1 for n in coarser))
    H, constant = dense_h_matrix(far, far_kernels, coarser, periodic, width)
    return K + K @ P @ H @ R, bias + K @ P @ constant


def by_dense_matrices(net, v, leaf):
    shape, periodic = v.shape[2:], net.tree.boundary == "periodic"
    leaf = np.minimum(leaf, shape)
    counts = -(-np.array(shape) // leaf)
    points = np.array(cells(counts))[:, None] * leaf + np.array(cells(leaf))
    x = v[(..., *np.minimum(points, np.array(shape) - 1).transpose(2, 0, 1))].permute(0, 2, 3, 1).flatten(2)
    where = torch.tensor(2 * (points[:, 0] + leaf / 2) / shape - 1)
    where = torch.cat([(torch.pi * where).sin(), (torch.pi * where).cos()], 1) if periodic else where
    x = net.lift(x) + net.locate(where)
    for block in net.blocks:
        H, constant = dense_h_matrix(
            block.kernels[0], block.kernels[1:], counts.tolist(), periodic, x.size(2)
        )
        x = x + block.mlp((x.flatten(1) @ H.T + constant).view_as(x))
    y, inside = net.head(x).unflatten(2, (-1, net.out_channels)), (points < shape).all(2)
    order = np.ravel_multi_index(points[inside].T, shape).argsort()
    return y[:, inside][:, order].mT.unflatten(2, shape)


@both_boundaries
@pytest.mark.parametrize("act", [None, "gelu"])
@pytest.mark.parametrize(("shape", "leaf"), GRIDS)
def test_its_blocks_are_dense_h_matrices(shape, leaf, boundary, act):
    net, v = small(periodic_grid(shape, leaf, boundary=boundary), act=act)
    wanted = output_and_gradients(net, v, lambda v: by_dense_matrices(net, v, leaf))
    assert_close(output_and_gradients(net, v), wanted, atol=1e-6, rtol=1e-6)  # the coordinates are float32


def assert_equals_message_passing(net, v, **tolerance):
    fast, stages, seen = output_and_gradients(net, v), set(), set()
    for stage in (each for each in net.modules() if isinstance(each, MessagePassing)):
        stages.add(stage)
        stage.register_message_forward_hook(lambda stage, *_: seen.add(stage))
    assert_close(output_and_gradients(net, v), fast, **tolerance)
    assert seen == stages != set()


@both_boundaries
@pytest.mark.parametrize(("shape", "leaf"), GRIDS)
def test_convolutions_equal_message_passing(shape, leaf, boundary):
    assert_equals_message_passing(
        *small(periodic_grid(shape, leaf, boundary=boundary)), atol=1e-11, rtol=1e-11
    )


def test_sparse_products_equal_message_passing(device):
    net, v = small(cluster_tree(torch.rand(40, 2), 4))
    assert_equals_message_passing(net.to(device), v.to(device), atol=1e-10, rtol=1e-10)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_stencils_and_interpolation_on_points_are_right_for_a_linear_field(axes):
    net = MultiscaleOperator(cluster_tree(torch.rand(4096, axes), 4), width=1, depth=1)
    level, x = net.levels[0], net.coordinates[None]
    inner = (x[0].abs() < 0.6).all(1)
    assert (level.interpolate(level.restrict(x)) - x)[0, inner].abs().mean() < 1e-3
    steps = (level.gathering(x).view(-1, *x.shape[1:]) - x)[:, inner]
    directions = torch.cat([torch.zeros(1, axes), torch.eye(axes), -torch.eye(axes)])
    assert (steps / steps[1, :, 0].median() - directions[:, None]).abs().mean() < 0.02


@pytest.mark.parametrize(
    "pos",
    [torch.ones(1, 2), torch.zeros(30, 3), torch.arange(50.0)[:, None].expand(-1, 2), 1e7 + torch.eye(3)],
)
def test_few_equal_or_collinear_points(pos):
    net, v = small(cluster_tree(pos, 2))
    assert all(each.abs().max() < 1e3 for each in output_and_gradients(net, v))


def test_the_points_order_does_not_matter():
    pos, order = torch.rand(64, 2), torch.randperm(64)
    (net, v), (twin, _) = small(cluster_tree(pos, 4)), small(cluster_tree(pos[order], 4))
    twin.load_state_dict(net.state_dict())
    assert_close(twin(v[..., order]), net(v)[..., order])


@every_tree
def test_every_point_reaches_every_other_but_no_batch_mate(tree):
    net, v = small(TREES[tree]())
    (grad,) = torch.autograd.grad(net(v.requires_grad_()).flatten(1)[0, 0], v)
    assert grad[0].all()
    assert not grad[1].any()


@every_tree
def test_files_and_copies(tree, tmp_path):
    net, v = small(TREES[tree]())
    net, v = net.float(), v.float()
    wanted = net(v)
    save(net, tmp_path / "m")
    twins = load(tmp_path / "m"), copy.deepcopy(net), pickle.loads(pickle.dumps(net))
    before = copy.deepcopy(list(net.parameters()))
    with torch.no_grad():
        for parameter in net.parameters():
            parameter.fill_(7)
    net.reset_parameters()
    assert all(parameter.abs().max() < 2 for parameter in net.parameters())
    for twin in twins:
        assert_close(list(twin.parameters()), before)
        assert torch.equal(twin(v), wanted)
    assert net(v[:0]).shape == (0, *wanted.shape[1:])


@every_tree
def test_it_exports(tree):
    net, v = small(TREES[tree]())
    assert_close(torch.export.export(net, (v,)).module()(v), net(v))


def test_it_trains_after_a_call_in_inference_mode():
    net, v = small(TREES["points"]())
    with torch.inference_mode():
        wanted = net(v)
    assert_close(output_and_gradients(net, v)[0], wanted)


def test_a_residual_network_adds_its_input():
    tree, v = TREES["walls"](), torch.randn(2, 13, 10)
    plain, residual = MultiscaleOperator(tree), MultiscaleOperator(tree, residual=True)
    residual.load_state_dict(plain.state_dict())
    assert_close(residual(v), v + plain(v))
    with pytest.raises(ValueError, match="as many channels"):
        MultiscaleOperator(tree, 1, 2, residual=True)
