"""Traced, scripted and ONNX models are right on other graphs than their example, and need no tgx."""

import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
import torch_geometric.nn as pyg

from tests.oracles import assert_near, assert_same_with_gradients, in_form, leaf, random_graph
from tgx import models, nn
from tgx.filters import Jacobi
from tgx.graph import cluster_tree, periodic_grid
from tgx.models.preprocessing import Preprocessing

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:the graph is directed")


def trained_bernnet():
    model = models.BernNet(3, 2, K=4)
    model.preprocessing = Preprocessing(3, normalize="rows", undirected=True)
    return model


# Each module, and the names of its inputs.
CASES = {
    "ChebConv": (lambda: nn.ChebConv(3, 2, 4), "x edges"),
    "ChebConv, weighted": (lambda: nn.ChebConv(3, 2, 3, "rw", flow="target_to_source"), "x edges weight"),
    "ChebConv, a batch": (lambda: nn.ChebConv(3, 2, 3, None), "x edges weight batch"),
    "ChebConv, with bounds": (lambda: nn.ChebConv(3, 2, 3), "samples edges weight batch bounds"),
    "GMMConv": (lambda: nn.GMMConv(3, 2, 2, 4), "x edges u"),
    "GMMConv, periodic": (lambda: nn.GMMConv(3, 2, 2, 4, aggr="add", period=(None, 0.8)), "samples edges u"),
    "GMMConv, separate": (lambda: nn.GMMConv(3, 2, 2, 2, True, root_weight=False), "x edges u"),
    "PatchConv": (lambda: nn.PatchConv(3, 2, torch.nn.Linear(2, 4), 4), "x edges u"),
    "BernConv": (lambda: nn.BernConv(3, 5, cached=True), "x edges weight"),
    "PolyFilter": (lambda: nn.PolyFilter(Jacobi(3, 1, 1), 3), "x edges"),
    "FavardFilter": (lambda: nn.FavardFilter(2), "x edges"),
    "BernNet": (lambda: models.BernNet(3, 2), "x edges"),
    "BernNet, trained": (trained_bernnet, "x edges weight"),
    "GCN": (lambda: models.GCN(3, 2), "x edges"),
    "MoNet": (lambda: models.MoNet(3, 2), "x edges"),
    "MNN": (lambda: models.MNN(periodic_grid((8, 8), 2), 2, 2, nested=True, act="gelu"), "planes"),
    "MNN on points": (lambda: models.MNN(cluster_tree(torch.rand(30, 2), 4), 2, 1), "points"),
}
AXES = {"x": [0], "samples": [0, 1], "edges": [1]}  # that vary, where not just the first


def build(name):
    module = CASES[name][0]().eval()
    for parameter in module.parameters():
        parameter.data.add_(0.1 * torch.rand_like(parameter))
    return module


def inputs_of(name, nodes):
    edges, weight = random_graph(nodes, 3 * nodes, directed=nodes > 10)
    given = {
        "x": torch.randn(nodes, 3),
        "samples": torch.randn(nodes // 3, nodes, 3),
        "edges": edges,
        "weight": weight,
        "u": torch.rand(len(weight), 2),
        "batch": (torch.arange(nodes) == nodes - 1).long() * (nodes // 6),
        "bounds": torch.rand(nodes // 6 + 1) + 2,
        "planes": torch.randn(nodes // 3, 8, 8),
        "points": torch.randn(nodes // 3, 30),
    }
    return tuple(given[key] for key in CASES[name][1].split())


def assert_serves(served, module, inputs):
    x = leaf(inputs[0])
    ours, theirs = (
        [x, *(each for each in owner.parameters() if each.requires_grad)] for owner in (served, module)
    )
    assert_same_with_gradients(served(x, *inputs[1:]), ours, module(x, *inputs[1:]), theirs)


@pytest.mark.parametrize("name", CASES)
def test_a_trace_is_right_on_a_larger_graph(name):
    module = build(name)
    traced = torch.jit.trace(module, inputs_of(name, 9))
    assert "tgx::" not in str(traced.inlined_graph)
    assert "PythonOp" not in str(traced.inlined_graph)
    assert_serves(traced, module, inputs_of(name, 20))


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("ChebConv", "GMMConv"))])
def test_a_script_is_right(name):
    module = build(name)
    assert_serves(torch.jit.script(module), module, inputs_of(name, 20))


@pytest.mark.parametrize("aggr", ["max", "mean"])
def test_a_scripted_gmmconv_takes_what_pygs_takes(aggr):
    ours, theirs = nn.GMMConv((3, 4), 2, 2, 3, aggr=aggr), pyg.GMMConv((3, 4), 2, 2, 3, aggr=aggr)
    theirs.load_state_dict(ours.state_dict())
    scripted, x = torch.jit.script(ours), (torch.randn(5, 3), torch.randn(3, 4))
    edges, u = torch.tensor([[0, 4, 2, 1], [0, 0, 1, 1]]), torch.rand(4, 2)
    assert_near(scripted(x, edges, u), theirs(x, edges, u), 1e-6)
    assert_near(scripted((x[0], None), edges, u, (5, 3)), theirs((x[0], None), edges, u, (5, 3)), 1e-6)
    assert_near(scripted(x, *in_form("coo", edges, u, (5, 3))), theirs(x, edges, u), 1e-6)


class Both(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.ChebConv(3, 4, 3), nn.GMMConv(4, 2, 2, 3)

    def forward(self, x, edge_index, u):
        return self.second(self.first(x, edge_index).relu(), edge_index, u)


def test_a_saved_script_runs_without_tgx_and_leaves_the_model_as_it_was(tmp_path):
    model, inputs = Both(), inputs_of("GMMConv", 20)
    torch.jit.script(model).save(tmp_path / "model.pt")
    assert (type(model.first), type(model.second)) == (nn.ChebConv, nn.GMMConv)
    torch.save((inputs, model(*inputs).detach()), tmp_path / "case.pt")
    check = (
        "import sys; sys.modules['tgx'] = None; import torch; inputs, expected = torch.load('case.pt');"
        "torch.testing.assert_close(torch.jit.load('model.pt')(*inputs), expected)"
    )
    # Where PyG finds these two, its aggregations and sparse inputs name their operators in any script.
    check = (
        "".join(f"import {name};" for name in ("torch_scatter", "torch_sparse") if find_spec(name)) + check
    )
    subprocess.run([sys.executable, "-c", check], cwd=tmp_path, check=True)


def test_a_script_that_would_skip_an_override_is_refused_and_a_trace_keeps_it():
    class Doubled(nn.ChebConv):
        def message(self, x_j, norm):
            return 2 * super().message(x_j, norm)

    with pytest.raises(RuntimeError, match=r"use torch\.jit\.trace"):
        torch.jit.script(layer := Doubled(3, 2, 3))
    assert_serves(torch.jit.trace(layer, inputs_of("ChebConv", 9)), layer, inputs_of("ChebConv", 20))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_onnx_runtime_is_right_at_other_sizes(name, dynamo, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    module, keys, file = build(name), CASES[name][1].split(), str(tmp_path / "model.onnx")
    if dynamo:
        sizes = {
            "dynamic_shapes": [dict.fromkeys(AXES.get(key, [0]), torch.export.Dim.DYNAMIC) for key in keys]
        }
    else:
        sizes = {"dynamic_axes": {key: AXES.get(key, [0]) for key in keys}}
    torch.onnx.export(
        module, inputs_of(name, 9), file, input_names=keys, dynamo=dynamo, verbose=False, **sizes
    )
    inputs = inputs_of(name, 20)
    (y,) = runtime.InferenceSession(file).run(
        None, {key: each.numpy() for key, each in zip(keys, inputs, strict=True)}
    )
    assert_near(torch.from_numpy(y), module(*inputs), 1e-5)
