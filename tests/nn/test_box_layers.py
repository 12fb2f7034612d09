import pytest
import torch
from torch.testing import assert_close
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

from tests.box_oracles import members, output_and_gradients, with_biases
from tgx._ops.dispatch import force_path
from tgx.graph import cluster_tree, periodic_grid
from tgx.nn import BoxConv, BoxPool, BoxUnpool

TREES = {
    "line": lambda: periodic_grid((16,), 2),
    "rectangle": lambda: periodic_grid((4, 16), (1, 2), boundary="zero"),
    "points": lambda: cluster_tree(torch.rand(29, 2), 4),
}
STAGES = ["pool", "nested pool", "conv", "near", "unpool", "nested unpool"]
every_stage, every_tree = pytest.mark.parametrize("name", STAGES), pytest.mark.parametrize("tree", TREES)


def stage(name, tree="line"):
    """A layer from 2 channels to 3, with the nodes of its input and of its output."""
    tree = TREES[tree]()
    points, boxes, leaves = len(tree.point_slot), tree.num_nodes, len(tree.leaf_points)
    if name.endswith("unpool"):
        layer, nodes = BoxUnpool(tree, 2, 3, nested="nested" in name), (boxes, points)
    elif name.endswith("pool"):
        layer, nodes = BoxPool(tree, 2, 3, nested="nested" in name), (points, boxes)
    else:
        layer, nodes = BoxConv(tree, 2, 3, near=name == "near"), [leaves if name == "near" else boxes] * 2
    return with_biases(layer), *nodes


@every_stage
@every_tree
def test_any_leading_dimensions(name, tree):
    layer, before, after = stage(name, tree)
    x = torch.randn(2, 3, before, 2)
    with force_path("reference"):
        wanted = torch.stack([layer(sample) for sample in x.flatten(0, 1)]).view(2, 3, after, 3)
        assert_close(layer(x), wanted)
    for index in (), 1, (1, 2), (slice(None), 0), None, slice(0), (0, slice(0)):
        assert_close(layer(x[index]), wanted[index])


@every_stage
@pytest.mark.parametrize("tree", ["line", "points"])
def test_each_path_equals_the_messages(name, tree, device):
    layer, before, _ = stage(name, tree)
    layer, x = layer.to(device), torch.randn(3, before, 2, device=device)
    got = output_and_gradients(layer, x)
    with force_path("reference"):
        wanted = output_and_gradients(layer.double(), x.double())
    assert_close(got, wanted, check_dtype=False, atol=1e-4, rtol=1e-4)


@every_tree
@pytest.mark.parametrize("nested", [False, True])
def test_a_box_reads_and_writes_its_own_points_alone(tree, nested):
    tree = TREES[tree]()
    inside = members(tree)
    pool, unpool = (cls(tree, 1, 1, nested=nested, bias=False) for cls in (BoxPool, BoxUnpool))
    assert torch.equal(pool(torch.eye(inside.size(1))[..., None])[..., 0].T != 0, inside)
    assert torch.equal(unpool(torch.eye(len(inside))[..., None])[..., 0] != 0, inside)


@every_tree
def test_a_nan_stays_in_its_sample(tree, device):
    layer, before, _ = stage("conv", tree)
    x = torch.randn(3, before, 2, device=device)
    x[1, 0] = torch.nan
    assert layer.to(device)(x).isnan().flatten(1).any(1).tolist() == [False, True, False]


@pytest.mark.parametrize("name", ["conv", "nested pool"])
def test_second_derivatives(name):
    layer, before, _ = stage(name)
    layer.double()

    def apply(x, weight):
        return torch.func.functional_call(layer, {"weight": weight}, x)

    inputs = torch.randn(2, before, 2).double().requires_grad_(), layer.weight.detach().requires_grad_()
    assert torch.autograd.gradgradcheck(apply, inputs, fast_mode=True)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(("few", "many"), [((16,), (512,)), ((16, 4), (128, 4))])
def test_the_number_of_ops_does_not_grow_with_the_levels(few, many, shared):
    def ops(shape):
        tree = periodic_grid(shape, 1)
        layer, x = BoxConv(tree, 2, 2, shared=shared), torch.randn(3, tree.num_nodes, 2, requires_grad=True)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            layer(x).sum().backward()
        return sum(map(is_outermost, profile.events()))

    def is_outermost(event):
        """Inside an op of its own, torch picks its steps by the sizes."""
        parent = event.cpu_parent
        return event.name.startswith("aten::") and not (parent and parent.name.startswith("aten::"))

    assert 0 < ops(many) <= ops(few)


@every_stage
def test_a_message_hook_sees_and_changes_each_edge(name):
    layer, before, _ = stage(name, "points")
    x, seen = torch.randn(4, before, 2), []
    plain = layer(x)
    with layer.register_message_forward_hook(lambda _, inputs, output: seen.append(output.shape[:2])):
        assert_close(layer(x), plain)
    assert seen == [(4, layer.edge_index.size(1))]
    with layer.register_message_forward_hook(lambda _, inputs, output: 2 * output):
        doubled = layer(x)
    layer.weight.detach().mul_(2)
    assert_close(doubled, layer(x))


def test_an_explainers_mask_follows_the_trees_edges():
    tree = TREES["points"]()
    layer, x, mask = BoxConv(tree, 2, 3), torch.randn(tree.num_nodes, 2), torch.rand(tree.num_edges)
    set_masks(layer, mask, tree.edge_index, apply_sigmoid=False)
    masked = layer(x)
    clear_masks(layer)
    source, target = tree.edge_index
    messages = mask[:, None] * (layer.weight @ x[source, :, None])[..., 0]
    assert_close(masked, torch.zeros(tree.num_nodes, 3).index_add(0, target, messages))


@every_stage
def test_the_output_can_be_changed_in_place(name):
    layer, before, _ = stage(name)
    layer.bias, x = None, torch.randn(3, before, 2)
    wanted = output_and_gradients(layer, x, lambda x: layer(x).relu())
    assert_close(output_and_gradients(layer, x, lambda x: layer(x).relu_()), wanted)


@every_stage
def test_wrong_inputs_are_named(name):
    layer, before, _ = stage(name)
    for x in (
        torch.ones(before + 1, 2),
        torch.ones(before, 3),
        torch.ones(before),
        torch.ones(before, 2).int(),
    ):
        with pytest.raises(ValueError, match=rf"\[\.\.\., {before}, 2\].*got \[{x.size(0)}"):
            layer(x)
    with pytest.raises(TypeError, match="ndarray"):
        layer(torch.ones(before, 2).numpy())


@pytest.mark.parametrize("cls", [BoxPool, BoxConv, BoxUnpool])
def test_wrong_arguments_are_named(cls):
    with pytest.raises(TypeError, match="periodic_grid or cluster_tree"):
        cls((16,), 2, 3)
    with pytest.raises(ValueError, match="cannot share"):
        cls(TREES["points"](), 2, 3, shared=True)
    with pytest.raises(ValueError, match=r"in_channels must be at least 1, .* got -2"):
        cls(TREES["line"](), -2, 3)
    with pytest.raises(ValueError, match="out_channels must be at least 1, got -1"):
        cls(TREES["line"](), 2, -1)
