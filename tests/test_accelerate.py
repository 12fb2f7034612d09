import copy
import pickle
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

import tgx
import tgx.nn
from benchmarks import temporal
from tests.oracles import assert_near, random_graph


class Model(torch.nn.Module):
    def __init__(self, width=3):
        super().__init__()
        self.cells = torch.nn.ModuleDict(
            {"a": pyg.ChebConv(3, 3, 3, "rw"), "b": pyg.ChebConv(3, 3, 2, bias=False)}
        )
        self.cells["b"].lins[0].weight = self.cells["a"].lins[0].weight
        self.again = self.cells["a"]
        self.patch = pyg.GMMConv(width, 2, 2, 4, aggr="max", flow="target_to_source")

    def forward(self, x, edge_index, u):
        for conv in *self.cells.values(), self.again:
            x = conv(x, edge_index).tanh()
        return self.patch(x, edge_index, u)


@pytest.fixture
def inputs():
    edges = random_graph(9, 20)[0]
    return torch.randn(9, 3), edges, torch.rand(edges.size(1), 2)


def test_it_keeps_parameters_ties_hooks_mode_and_keys(inputs):
    model, seen = Model().eval(), []
    model.patch.train()
    handle = model.again.register_forward_hook(lambda *_: seen.append("forward"))
    model.patch.register_message_forward_hook(lambda _, __, messages: 2 * messages)
    parameters, keys, expected = list(model.parameters()), list(model.state_dict()), model(*inputs)
    random_state = torch.get_rng_state()
    assert tgx.accelerate(model) is model
    assert torch.equal(torch.get_rng_state(), random_state)
    assert [type(each) for each in (*model.cells.values(), model.patch)] == [
        *[tgx.nn.ChebConv] * 2,
        tgx.nn.GMMConv,
    ]
    assert [*map(id, model.parameters())] == [*map(id, parameters)]
    assert (list(model.state_dict()), model.again.training, model.patch.training) == (keys, False, True)
    assert_near(model(*inputs), expected, 1e-5)
    handle.remove()
    model(*inputs)
    assert len(seen) == 4


def test_an_earlier_optimiser_trains_it_as_it_would_have_trained_pygs(inputs):
    ours = copy.deepcopy(theirs := Model())
    optimizers = [torch.optim.SGD(model.parameters(), 0.1, momentum=0.9) for model in (ours, theirs)]
    for step in range(4):
        for model, optimizer in zip((ours, theirs), optimizers, strict=True):
            optimizer.zero_grad()
            model(*inputs).square().mean().backward()
            optimizer.step()
        if step == 0:
            tgx.accelerate(ours)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-5, rtol=1e-4)
    assert_near(pickle.loads(pickle.dumps(ours))(*inputs), theirs(*inputs), 1e-4)
    assert_near(torch.jit.script(ours.patch)(*inputs), theirs.patch(*inputs), 1e-4)


def test_a_lazy_layer_still_takes_its_size_and_resets(inputs):
    model = tgx.accelerate(Model(-1))
    assert model(*inputs).shape == (9, 2)
    model.patch.reset_parameters()
    Model().load_state_dict(model.state_dict())


@pytest.mark.parametrize("explained_before", [False, True])
def test_an_explainers_mask_acts_as_before(inputs, explained_before):
    ours, (x, edges, u) = copy.deepcopy(theirs := pyg.GMMConv(3, 2, 2, 4)), inputs
    mask = torch.rand(edges.size(1))
    set_masks(theirs, mask, edges)
    if not explained_before:
        set_masks(ours, mask, edges)
        clear_masks(ours)
        tgx.accelerate(ours)
    set_masks(ours, mask, edges)
    assert_near(tgx.accelerate(ours)(x, edges, u), theirs(x, edges, u), 1e-5)


def test_it_says_what_it_leaves_alone():
    class Own(pyg.ChebConv):
        pass

    model = torch.nn.ModuleList([Own(2, 2, 2), pyg.ChebConv(2, 2, 2, aggr="mean")])
    with pytest.warns(UserWarning, match="alone") as caught:
        tgx.accelerate(model)
    assert [type(layer) for layer in model] == [Own, pyg.ChebConv]
    assert "leaves 0 alone: Own is a subclass" in str(caught[0].message)
    assert "leaves 1 alone: aggr must be 'add'" in str(caught[1].message)


@pytest.mark.skipif(not find_spec("torch_geometric_temporal"), reason="it is not installed")
@pytest.mark.filterwarnings("ignore:the graph is directed")
@pytest.mark.parametrize("name", temporal.MODELS)
def test_pytorch_geometric_temporal_keeps_its_outputs(name):
    model, inputs = temporal.build(name).eval(), temporal.traffic("cpu")
    expected = temporal.forecast(model, *inputs)
    tgx.accelerate(model)
    assert {type(each) for each in model.modules() if isinstance(each, pyg.MessagePassing)} == {
        tgx.nn.ChebConv
    }
    assert_near(temporal.forecast(model, *inputs), expected, 1e-5)


def test_importing_tgx_loads_no_torch():
    check = "import sys, tgx; tgx.accelerate; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
