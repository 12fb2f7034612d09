"""The contracts. Each takes a case, and its docstring is its line in the manual."""

import copy
import io
import os
import pickle
from contextlib import contextmanager
from functools import cache

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.parameter import is_lazy
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_geometric.explain import CaptumExplainer, Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.loader import DataLoader
from torch_geometric.nn import Sequential, to_hetero

from tests.contracts.cases import CASES, LAPLACIANS, STACKED, WIDTH
from tests.oracles import assert_near, assert_same_with_gradients, leaf
from tgx.graph import Laplacian

BACKEND = os.environ.get("TGX_COMPILE_BACKEND", "aot_eager")
CONTRACTS = {}


def contract(name):
    return lambda check: CONTRACTS.setdefault(name, check)


@contextmanager
def refusal(limit):
    with pytest.raises((ValueError, TypeError)) as error:
        yield
    assert limit.words in str(error.value)


def is_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def differentiable(case, size=0):
    """A box layer's graph is fixed, so its sizes differ in the number of samples."""
    inputs = case.inputs(case.data(size))
    if case.rows:
        inputs = (torch.randn(7 + 4 * size, case.rows, WIDTH),)
    if "batch" in case.arguments:  # each end of an edge may be in any graph: only the bounds depend on it
        inputs = (*inputs[:-1], torch.arange(len(inputs[0])) % (2 + size))
    return tuple(leaf(value) if is_float(value) else value for value in inputs)


def assert_same(twin, layer, inputs, tolerance=1e-5):
    """Outputs, and the gradients of the inputs and of the parameters, which are matched by name."""
    floats, names = list(filter(is_float, inputs)), [name for name, _ in layer.named_parameters()]
    ours, theirs = ([*floats, *map(module.get_parameter, names)] for module in (twin, layer))
    assert_same_with_gradients(twin(*inputs), ours, layer(*inputs), theirs, tolerance)


@contract("compile")
def compiles(case, backend=BACKEND):
    """`fullgraph=True, dynamic=True` gives eager's outputs and gradients, and a second size of graph does not
    recompile. For a box layer the second size is another number of samples."""
    torch.compiler.reset()
    layer, counter = case.layer(), CompileCounterWithBackend(backend)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=counter)
    for size in 0, 1:
        assert_same(compiled, layer, differentiable(case, size))
    assert counter.frame_count == 1, f"it compiled {counter.frame_count} times"


@cache
def exported(case):
    layer, inputs = case.layer(), differentiable(case)
    shapes = torch.export.ShapesCollection()
    for tensor in tree_leaves(inputs):
        shapes[tensor] = [torch.export.Dim.AUTO] * tensor.dim()
    return layer, torch.export.export(layer, inputs, dynamic_shapes=shapes, strict=False)


@contract("export")
def exports(case):
    """With dynamic shapes, the program gives the layer's outputs and gradients on a denser graph and on a
    much sparser one."""
    layer, program = exported(case)
    module = program.module()
    for size in 1, 2:
        assert_same(module, layer, differentiable(case, size))


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.first = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "tgx":
            self.first.setdefault(op, args)
        return op(*args, **kwargs or {})


@contract("opcheck")
def passes_opcheck(case):
    """Each custom op in the exported layer's forward and backward passes, on the arguments that it gets
    there. The eigenbasis layers call none."""
    module, inputs = exported(case)[1].module(), differentiable(case)
    with Calls() as forward:
        y = module(*inputs)
    with Calls() as backward:
        torch.autograd.grad(y, [*filter(is_float, inputs), *module.parameters()], torch.randn_like(y))
    assert {op.name().removeprefix("tgx::") for op in forward.first | backward.first} == case.ops
    for op, args in (forward.first | backward.first).items():
        args = tree_map_only(torch.Tensor, lambda t: t.detach().requires_grad_(t.requires_grad), args)
        if op in backward.first:
            args = tree_map_only(torch.Tensor, torch.Tensor.detach, args)
        # Tracing is slow, so it is left to the first case with this op; `compile` traces the others' calls.
        first = next(other for other in CASES if op.name().removeprefix("tgx::") in other.ops)
        traced = ["test_aot_dispatch_dynamic"] * (case is first)
        torch.library.opcheck(
            op, args, test_utils=["test_schema", "test_autograd_registration", "test_faketensor", *traced]
        )


@contract("autocast")
def autocasts(case):
    """Under bfloat16 the output keeps the dtype of `x`, float32 or bfloat16, and outputs and gradients stay
    near float32's."""
    layer, (x, *graph) = case.layer(), differentiable(case)
    x = leaf(x.bfloat16().float())
    for given in x, x.bfloat16():
        with torch.autocast("cpu", torch.bfloat16):
            y = layer(given, *graph)
        assert y.dtype == given.dtype
        tolerance = 1e-2 if case.autocasts or given is not x else 1e-6
        leaves = [x, *filter(is_float, graph), *layer.parameters()]
        assert_same_with_gradients(y, leaves, layer(x, *graph), leaves, tolerance)


def survives(case, clone):
    layer, inputs = case.layer(), case.inputs(case.data())
    y = layer(*inputs)  # which fills any cache
    twin = clone(layer)
    assert torch.equal(twin(*clone(inputs)), y)
    assert_same(twin, layer, differentiable(case, 1))
    for parameter in twin.parameters():
        parameter.data.zero_()
    assert torch.equal(layer(*inputs), y)


@contract("deepcopy")
def copies(case):
    """A copy of a used layer computes the same, and shares no parameter with it."""
    survives(case, copy.deepcopy)


@contract("pickle")
def pickles(case):
    """The same for `pickle` and `torch.save`, of the layer and of its graph."""

    def reloaded(value):
        torch.save(pickle.loads(pickle.dumps(value)), file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()), weights_only=False)

    survives(case, reloaded)


@contract("lazy")
def takes_lazy_sizes(case):
    """With a width of -1 the layer copies, resets and saves. It takes its size from a `state_dict` or from
    its first input, in inference mode too, and then trains. A shared filter has no width."""
    lazy, known, inputs = case.make(-1), case.layer(), differentiable(case)
    lazy.reset_parameters()
    loaded = pickle.loads(pickle.dumps(copy.deepcopy(lazy)))
    loaded.load_state_dict(lazy.state_dict())
    loaded.load_state_dict(known.state_dict())
    assert_same(loaded, known, inputs)

    before = list(lazy.parameters())  # as an optimiser would hold them
    with torch.inference_mode():
        lazy(*inputs)
    assert not any(map(is_lazy, before))
    assert_started(case, lazy)
    lazy.load_state_dict(known.state_dict())
    assert_same(lazy, known, inputs)


def assert_started(case, layer):
    """Equal to a new layer where that has a fixed start, and of its size elsewhere."""
    starts = [case.make(WIDTH).parameters() for _ in range(2)]
    for ours, one, other in zip(layer.parameters(), *starts, strict=True):
        assert ours.shape == one.shape
        if torch.equal(one, other):
            assert torch.equal(ours, one)
        else:
            assert 0.1 < ours.norm() / one.norm() < 10


@contract("reset")
def resets(case):
    """`reset_parameters` draws each random parameter again, and restores each fixed start, such as `init`."""
    layer = case.layer()
    for parameter in layer.parameters():
        parameter.data.fill_(torch.nan)
    layer.reset_parameters()
    assert_started(case, layer)


@contract("Sequential")
def runs_in_sequential(case):
    """The layer runs inside `torch_geometric.nn.Sequential`, between other modules."""
    layer, (x, *graph), names = case.layer(), differentiable(case), ", ".join(case.arguments)
    model = Sequential(names, [(torch.nn.Tanh(), "x -> x"), (layer, f"{names} -> x"), torch.nn.Softsign()])
    leaves = [x, *layer.parameters()]
    assert_same_with_gradients(model(x, *graph), leaves, model[2](layer(x.tanh(), *graph)), leaves)


@contract("DataLoader")
def batches(case):
    """A batch of graphs of different sizes gives the outputs and gradients of its graphs one at a time."""
    layer, graphs, limit = case.layer(), [case.data(size) for size in range(3)], case.limits.get("DataLoader")
    (batch,) = DataLoader(graphs, batch_size=3)
    inputs = case.inputs(batch.to("cpu"))
    if limit:
        with refusal(limit):
            layer(*inputs)
    if limit is STACKED:
        inputs = (batch.x.view(3, -1, WIDTH),)
    if limit is LAPLACIANS:
        inputs = (
            batch.x,
            Laplacian(batch.edge_index, batch.edge_weight, normalization="rw", batch=batch.batch),
        )
    alone, leaves = torch.cat([layer(*case.inputs(data)) for data in graphs]), list(layer.parameters())
    assert_same_with_gradients(layer(*inputs).flatten(0, -2), leaves, alone, leaves)


# to_hetero reads a signature, and takes the arguments with "edge" in their names for each relation.
FORWARDS = [
    lambda self, x: self.layer(x),
    lambda self, x, edges: self.layer(x, edges),
    lambda self, x, edges, edge_values: self.layer(x, edges, edge_values),
    lambda self, x, edges, edge_values, edge_batch: self.layer(x, edges, edge_values, edge_batch),
]


@contract("to_hetero")
def converts_to_hetero(case):
    """Each relation gets parameters of its own, and a node type gets the sum over its relations."""
    x, *graph = case.inputs(case.data())
    model = type("Model", (torch.nn.Module,), {"forward": FORWARDS[len(graph)]})()
    model.layer = case.layer()
    xs = {"a": x, "b": torch.randn_like(x) if case.rows else torch.randn(len(x) + 2, WIDTH)}

    def convert(relations):
        hetero = to_hetero(model, (sorted({a for a, _, _ in relations}), relations))
        return hetero, hetero(xs, *(dict.fromkeys(relations, value) for value in graph))

    hetero, y = convert([("a", "one", "a"), ("a", "two", "a")])
    one, two = hetero.layer.values()
    assert not {*map(id, one.parameters())} & {*map(id, two.parameters())}
    assert_near(y["a"], one(x, *graph) + two(x, *graph), 1e-6)

    across = [("a", "to", "b"), ("b", "to", "a")]
    if limit := case.limits.get("to_hetero"):
        with refusal(limit):
            convert(across)
        return
    hetero, y = convert(across)
    for (source, _, target), layer in zip(across, hetero.layer.values(), strict=True):
        # The same relation as one graph, with the targets after the sources.
        edge_index = graph[0] + torch.tensor([[0], [len(xs[source])]])
        joined = layer(torch.cat([xs[source], xs[target]]), edge_index, *graph[1:])
        assert_near(y[target], joined[len(xs[source]) :], 1e-5)


def message_edges(case, layer, data):
    if case.rows:
        return layer.edge_index
    return data.basis.pair_index if "basis" in case.arguments else data.edge_index


@contextmanager
def scaled_messages(layer, scale):
    with layer.register_message_forward_hook(lambda _, inputs, messages: messages * scale[:, None]):
        yield


@contract("hooks")
def runs_hooks(case):
    """`propagate`, `message` and `aggregate` hooks run and change nothing by watching. They see the edges in
    the caller's order, and what a message hook returns is used."""
    layer, data = case.layer(), case.data()
    inputs, edges = case.inputs(data), message_edges(case, layer, data)
    leaves, fused = list(layer.parameters()), layer(*inputs)
    for stage in "propagate", "message", "aggregate":
        for hook in "forward_pre_hook", "forward_hook":
            seen = []
            with getattr(layer, f"register_{stage}_{hook}")(lambda _, *args, seen=seen: seen.append(args[0])):
                y = layer(*inputs)
            assert_same_with_gradients(y, leaves, layer(*inputs), leaves)
            assert seen
            assert stage != "propagate" or torch.equal(seen[0][0], edges)
    scale = torch.rand(edges.size(1))
    with scaled_messages(layer, scale):
        scaled = layer(*inputs)
    assert not torch.allclose(scaled, fused, rtol=1e-3)
    set_masks(layer, scale, edges, apply_sigmoid=False)
    assert_near(scaled, layer(*inputs), 1e-5)


class Explained(torch.nn.Module):
    """A number for each node, with the signature that explainers call."""

    def __init__(self, case):
        super().__init__()
        self.layer, self.data = case.layer(), case.data()
        self.graph, self.edges = case.inputs(self.data)[1:], message_edges(case, self.layer, self.data)

    def forward(self, x, edge_index):
        return self.layer(x, *self.graph).sum(1, keepdim=True)

    def gradients(self):
        """Of the first node's number, for x and for a factor on each message."""
        x, scale = leaf(self.data.x), leaf(torch.ones(self.edges.size(1)))
        with scaled_messages(self.layer, scale):
            return torch.autograd.grad(self(x, None)[0], [x, scale])


def explain(case, name, algorithm):
    model, config = Explained(case), {"mode": "regression", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model, algorithm, "model", config, "attributes", "object")
    x, keys = model.data.x, list(model.state_dict())
    before, gradients = model(x, None), model.gradients()
    explanation = explainer(x, model.edges, index=0)
    assert torch.equal(model(x, None), before)
    assert list(model.state_dict()) == keys
    if limit := case.limits.get(name):
        as_many = torch.stack([model.edges[0], model.edges[0] + (model.edges[0] == model.edges[1])])
        for edges in model.edges[:, 1:], as_many:
            with refusal(limit):
                explainer(x, edges, index=0)
            clear_masks(model)
    return explanation, gradients


@contract("GNNExplainer")
def works_with_gnn_explainer(case):
    """It learns masks on exactly the features and edges that reach the explained node, and leaves the layer
    as it was."""
    explanation, (of_x, of_edges) = explain(case, "GNNExplainer", GNNExplainer(epochs=2))
    assert of_edges.any()
    if "max" not in case.label:  # where a mask changes which message wins
        assert torch.equal(explanation.node_mask > 0, of_x != 0)
        assert torch.equal(explanation.edge_mask > 0, of_edges != 0)
    assert explanation.edge_mask.any()


@contract("Captum")
def works_with_captum(case):
    """`CaptumExplainer`'s saliency is the gradient of each feature and of each edge's messages."""
    pytest.importorskip("captum")
    explanation, (of_x, of_edges) = explain(case, "Captum", CaptumExplainer("Saliency", abs=False))
    assert of_edges.any()
    assert_near(explanation.node_mask, of_x, 1e-5)
    assert_near(explanation.edge_mask, of_edges, 1e-5)
