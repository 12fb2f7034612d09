import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.data import Data

from tgx.graph import Neighborhoods
from tgx.nn import GMMConv, PatchConv


def random_edges(sources=7, targets=7, count=20):
    edge_index = torch.stack([torch.randint(sources, (count,)), torch.randint(targets, (count,))])
    return edge_index, torch.rand(count, 2, dtype=torch.float64)


def with_gradients(layer, x, u, *graph):
    y = layer(x, *graph)
    leaves = [*(x if isinstance(x, tuple) else [x]), u, layer.g, layer.mu, layer.sigma]
    return y, torch.autograd.grad(y.square().sum(), leaves)


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize(
    ("widths", "options", "sizes", "size"),
    [
        ((3, 4), {}, (9, 9), None),  # the last nodes have no edges
        ((3, 4), {"aggr": "add"}, (7, 9), (7, 9)),
        ((40, 1), {}, (8, 7), (None, 7)),
        ((3, 2), {"aggr": "max"}, (7, 7), None),
        ((3, 2), {"separate_gaussians": True}, (8, 8), None),
    ],
)
def test_gmmconv_equals_pygs(device, flow, widths, options, sizes, size):
    ours, theirs = (
        each(*widths, 2, 3, flow=flow, **options).double().to(device) for each in (GMMConv, pyg.GMMConv)
    )
    theirs.load_state_dict(ours.state_dict())
    edge_index, u = (each.to(device) for each in random_edges())
    step = 1 if flow == "source_to_target" else -1
    x = tuple(u.new_empty(count, widths[0]).normal_().requires_grad_() for count in sizes[::step])
    found = with_gradients(ours, x, u.requires_grad_(), Neighborhoods(edge_index, u, size))
    theirs.flow = "source_to_target"  # PyG's layer takes the pair in this order only
    torch.testing.assert_close(
        found, with_gradients(theirs, x, u, edge_index if step == 1 else edge_index.flip(0), u)
    )


def test_patchconv_and_many_signals_take_it_too(device):
    layer, (edge_index, u) = PatchConv(3, 2, torch.nn.Linear(2, 4), 4).double().to(device), random_edges()
    for x in torch.randn(7, 3).to(device, u.dtype), torch.randn(2, 8, 3).to(device, u.dtype):
        expected = layer(x, edge_index.to(device), u.to(device))
        torch.testing.assert_close(layer(x, Neighborhoods(edge_index, u).to(device)), expected)


def test_it_is_a_snapshot_that_can_be_stored_and_moved():
    layer, x, (edge_index, u) = GMMConv(3, 2, 2, 3).double(), torch.randn(7, 3).double(), random_edges()
    expected, graph = layer(x, edge_index, u), Neighborhoods(edge_index, u)
    edge_index.fill_(99), u.fill_(torch.nan)
    for each in graph, pickle.loads(pickle.dumps(graph)), Data(graph=graph).clone().graph:
        torch.testing.assert_close(layer(x, each), expected)
    moved = Data(graph=graph).to("meta").graph
    assert moved.device.type == moved._groups[1].order.device.type == "meta"


def test_an_exported_or_compiled_layer_serves_other_graphs():
    layer, x = GMMConv(3, 2, 2, 3).double(), torch.randn(9, 3).double()
    first, second = random_edges(), random_edges()
    for edge_index, _ in first, second:
        edge_index[:, 0] = 6
    exported = torch.export.export(layer, (x, Neighborhoods(*first))).module()
    for run in exported, torch.compile(layer, backend="aot_eager", fullgraph=True):
        torch.testing.assert_close(run(x, Neighborhoods(*second)), layer(x, *second))


def test_an_exported_layer_keeps_the_number_of_targets():
    layer, x = GMMConv(3, 2, 2, 3).double(), torch.randn(9, 3).double()
    first = (x, None), Neighborhoods(*random_edges(), (9, 7))
    second = (x[:8], None), Neighborhoods(*random_edges(count=15), (8, 11))
    free = torch.export.Dim.AUTO
    shapes = ({0: free}, None), [{1: free}, *[{0: free}] * 7]
    exported = torch.export.export(layer, first, dynamic_shapes=shapes, strict=False).module()
    for inputs in first, second:
        torch.testing.assert_close(exported(*inputs), layer(*inputs))


def test_a_compiled_model_can_build_it():
    layer, x, (edge_index, u) = GMMConv(3, 2, 2, 3).double(), torch.randn(7, 3).double(), random_edges()
    run = torch.compile(lambda *graph: layer(x, Neighborhoods(*graph)), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(run(edge_index, u), layer(x, edge_index, u))
    with pytest.raises(ValueError, match="but there are 7 nodes"):
        run(edge_index + 7, u)


@pytest.mark.parametrize(
    ("edge_index", "u", "size", "fault"),
    [
        ([[0], [-1]], [[0.0]], None, r"edge_index\[1\] holds the index -1"),
        ([[5], [0]], [[0.0]], (5, 5), r"edge_index\[0\] holds the index 5"),
        ([[5], [0]], [[]], (5, 5), r"edge_index\[0\] holds the index 5"),
        ([[0], [1]], [[torch.nan]], None, "must be finite, got nan at edge 0"),
        ([[0], [1]], [[0.0], [1.0]], None, "a row for each edge"),
        ([[0], [1]], [[0.0]], (-1, 2), "size must be from 0"),
    ],
)
def test_values_are_checked_when_it_is_built(device, edge_index, u, size, fault):
    with pytest.raises(ValueError, match=fault):
        Neighborhoods(torch.tensor(edge_index, device=device), torch.tensor(u, device=device), size)


def test_a_layer_refuses_one_that_does_not_fit():
    layer, edge_index, u = GMMConv(3, 2, 2, 3), torch.tensor([[0], [4]]), torch.ones(1, 2)
    with pytest.raises(ValueError, match="holds the index 4, but there are 3 nodes"):
        layer(torch.ones(3, 3), Neighborhoods(edge_index, u))
    with pytest.raises(ValueError, match="disagree on the number of sources"):
        layer(torch.ones(6, 3), Neighborhoods(edge_index, u, (5, 5)))
    with pytest.raises(ValueError, match="already built"):
        layer(torch.ones(5, 3), Neighborhoods(edge_index, u), u)
    with pytest.raises(ValueError, match=r"edge_attr must be \[1, 2\]"):
        layer(torch.ones(5, 3), Neighborhoods(edge_index, torch.ones(1, 3)))
