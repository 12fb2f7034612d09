"""What the table's cells do not hold: PyG's own explanations, whole models, and batches of structure."""

import copy
import io
import os

import pytest
import torch
import torch.distributed as dist
import torch_geometric.nn as pyg
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.data import Batch
from torch_geometric.explain import CaptumExplainer, Explainer, GNNExplainer

from tests.contracts.cases import CASES, GRID, MODES, OUT, POINTS, WIDTH, graph
from tests.oracles import P3, assert_near
from tgx import nn
from tgx.graph import Eigenbasis
from tgx.graph.fourier import Blocks
from tgx.models import MNN
from tgx.models._parts.registry import MODELS

REGRESSION = {"mode": "regression", "task_level": "node", "return_type": "raw"}


@pytest.mark.parametrize("algorithm", ["GNNExplainer", "Captum"])
@pytest.mark.parametrize(
    ("name", "arguments", "values"),
    [
        ("ChebConv", (3,), "edge_weight"),
        ("ChebConv", (3, None), "edge_weight"),
        ("GMMConv", (2, 5), "edge_attr"),
        ("GMMConv", (2, 2, True), "edge_attr"),
    ],
)
def test_explanations_are_pyg_s_on_unsorted_edges_with_loops_and_duplicates(
    algorithm, name, arguments, values
):
    if algorithm == "Captum":
        pytest.importorskip("captum")
    data, ours, theirs = graph(13, 20), *(getattr(module, name)(WIDTH, 1, *arguments) for module in (nn, pyg))
    theirs.load_state_dict(ours.state_dict())

    class Model(torch.nn.ModuleList):
        def forward(self, x, edge_index):
            return self[0](x, edge_index, data[values])

    def explain(layer):
        torch.manual_seed(1)
        method = CaptumExplainer("Saliency", abs=False) if algorithm == "Captum" else GNNExplainer(epochs=3)
        explainer = Explainer(Model([layer]), method, "model", REGRESSION, "attributes", "object")
        return explainer(data.x, data.edge_index, index=0)

    got, expected = explain(ours), explain(theirs)
    assert expected.edge_mask.any()
    assert_near(got.edge_mask, expected.edge_mask, 1e-4)
    assert_near(got.node_mask, expected.node_mask, 1e-4)


@pytest.mark.parametrize(("tree", "nested"), [(GRID, True), (POINTS, False)])
def test_the_multiscale_network_masks_its_kernel_edges(tree, nested):
    class Model(MNN):
        def forward(self, v, edge_index=None):
            return super().forward(v)

    net = Model(tree, 2, 2, "local", nested, act="tanh")
    v = torch.randn(3, *tree.field_shape)
    explainer = Explainer(net, GNNExplainer(epochs=2), "model", REGRESSION, edge_mask_type="object")
    mask = explainer(v, tree.edge_index).edge_mask
    assert mask.shape == (tree.num_edges,)
    assert mask.all()

    scaled = copy.deepcopy(net)
    for layer in scaled.far:
        layer.weight.data.mul_(mask[layer.kind.argsort(), None, None])
    assert_near(explainer.get_masked_prediction(v, tree.edge_index, edge_mask=mask), scaled(v), 1e-5)


def test_joined_bases_equal_the_batch_s_own_and_compile_and_export():
    graphs = [graph(nodes, 30) for nodes in (13, 17, 9, 21, 12)]
    one, other = Batch.from_data_list(graphs[:3]), Batch.from_data_list(graphs)
    joined = Eigenbasis.concatenate([Eigenbasis.concatenate(one.basis), *other.basis[3:]])
    solved = Eigenbasis(other.edge_index, other.edge_weight, k=MODES, batch=other.batch)
    assert_near(joined.fourier(other.x), solved.fourier(other.x), 1e-6)
    assert torch.equal(joined.pair_index, solved.pair_index)

    layer, inputs = nn.SplineSpectralConv(WIDTH, OUT, 5), (one.x, Eigenbasis.concatenate(one.basis))
    torch.export.save(torch.export.export(layer, inputs, strict=False), file := io.BytesIO())
    with torch.serialization.safe_globals([Eigenbasis, Blocks]):  # the example inputs are saved too
        assert_near(torch.export.load(file).module()(*inputs), layer(*inputs), 1e-6)
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="eager")
    assert_near(compiled(*inputs), layer(*inputs), 1e-6)


def test_bases_that_cannot_be_joined_are_named():
    with pytest.raises(ValueError, match=r"k=\[2, 3\]"):
        Eigenbasis.concatenate([Eigenbasis(P3, k=2), Eigenbasis(P3, k=3)])
    with pytest.raises(TypeError, match="Tensor"):
        nn.SpectralConv(1, 1, 2)(torch.ones(3, 1), [P3])


@pytest.mark.parametrize("tree", [GRID, POINTS])
def test_a_batch_of_trees_numbers_its_leaves_and_gives_each_tree_back(tree):
    batch, leaves = Batch.from_data_list([tree, tree]), len(tree.leaf_points)
    assert batch.near_index.max() == batch.pool_index[0].max() == 2 * leaves - 1
    assert batch.pool_index[1].max() == batch.num_nodes - 1
    with pytest.raises(TypeError, match="one tree, got a batch of 2"):
        nn.BoxConv(batch, 1, 1)
    net, twin, v = MNN(tree, 2, 1), MNN(batch[1], 2, 1), torch.randn(2, *tree.field_shape)
    twin.load_state_dict(net.state_dict())
    assert torch.equal(twin(v), net(v))


@pytest.fixture(scope="module")
def process_group():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", os.environ.get("GLOO_SOCKET_IFNAME", "lo"))
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def wrapped(name):
    if name == "MNN":
        return MNN(GRID, 2, 2, nested=True), (torch.randn(3, 16),)
    if name in MODELS:
        data = graph(13, 20)
        return MODELS[name](WIDTH, OUT).eval(), (data.x, data.edge_index)
    (case,) = (case for case in CASES if case.label == name)
    return case.layer(), case.inputs(case.data())


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("name", [*(case.label for case in CASES), *MODELS, "MNN"])
def test_distributed_data_parallel(name):
    """The second step fails if a parameter went unused."""
    module, inputs = wrapped(name)
    parallel = DistributedDataParallel(copy.deepcopy(module))
    for model in module, parallel:
        for _ in range(2):
            model(*inputs).square().sum().backward()
    for ours, theirs in zip(parallel.parameters(), module.parameters(), strict=True):
        if theirs.requires_grad:
            assert_near(ours.grad, theirs.grad, 1e-5)
