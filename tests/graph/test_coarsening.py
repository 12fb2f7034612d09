import math

import pytest
import torch
import torch.nn.functional as F
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data
from torch_geometric.utils import grid

from tests.oracles import FORMS, P3, in_form, random_graph
from tgx.graph import coarsen, coarsening

NO_EDGES = torch.empty(2, 0, dtype=torch.int64)


def adjacency(edge_index, weight, nodes):
    """Dense, in float64 and without loops."""
    matrix = torch.zeros(nodes, nodes, dtype=torch.float64)
    return matrix.index_put(tuple(edge_index), weight.double(), accumulate=True).fill_diagonal_(0)


def sequential_greedy(matrix):
    both = matrix + matrix.T
    score = both / both.sum(0) + both / both.sum(1, keepdim=True)
    first, taken = list(range(len(matrix))), set()
    for i, j in sorted(both.triu().nonzero().tolist(), key=lambda pair: -score[tuple(pair)]):
        if not taken & {i, j}:
            taken |= {i, j}
            first[j] = i
    return torch.tensor(first).unique(return_inverse=True)[1]


def assert_maximal_matching(coarse, edge_index):
    sizes = coarse.cluster.bincount(minlength=coarse.num_nodes)
    assert len(sizes) == coarse.num_nodes
    assert set(sizes.tolist()) <= {1, 2}
    source, target = coarse.cluster[edge_index[:, edge_index[0] != edge_index[1]]]
    assert source[source == target].unique().tolist() == (sizes == 2).nonzero().flatten().tolist()
    assert not ((sizes[source] == 1) & (sizes[target] == 1)).any()


def shaped_graph(shape, nodes):
    index = torch.arange(nodes)
    if shape == "grid":
        return grid(math.isqrt(nodes), math.isqrt(nodes))[0]
    if shape == "complete":
        return torch.triu_indices(4 * math.isqrt(nodes), 4 * math.isqrt(nodes), 1)
    return torch.stack([index[:-1] * (shape == "path"), index[1:]])


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_equals_the_dense_formulas(form, directed):
    edge_index, weight = random_graph(30, 70, directed)
    pos, matrix = torch.randn(30, 3), adjacency(edge_index, weight, 30)
    coarse = coarsen(*in_form(form, edge_index, weight, (30, 30)), pos=pos)
    assert torch.equal(coarse.cluster, sequential_greedy(matrix))
    assert_maximal_matching(coarse, edge_index)
    P = F.one_hot(coarse.cluster).double()
    expected = (P.T @ matrix @ P).fill_diagonal_(0)
    assert torch.equal(coarse.edge_index, expected.nonzero().T)
    torch.testing.assert_close(coarse.edge_weight, expected[expected > 0].float())
    torch.testing.assert_close(coarse.pos, (P / P.sum(0)).T.float() @ pos)
    assert coarse.batch is None


def test_the_cut_score_beats_the_heaviest_edge():
    path = torch.tensor([[0, 1, 2], [1, 2, 3]])
    assert coarsen(path, torch.tensor([1.0, 1.5, 1.0])).cluster.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("weights", ["equal", "rising", "falling", "random"])
@pytest.mark.parametrize("shape", ["path", "grid", "star", "complete"])
def test_few_rounds_reach_a_maximal_matching(shape, weights, monkeypatch):
    edge_index = shaped_graph(shape, 4096)
    ramp = torch.arange(1.0, edge_index.size(1) + 1)
    weight = {"equal": None, "rising": ramp, "falling": ramp.flip(0), "random": torch.rand_like(ramp) + 0.1}
    rounds, take = [], coarsening._take_leading
    monkeypatch.setattr(coarsening, "_take_leading", lambda *args: rounds.append(1) or take(*args))
    assert_maximal_matching(coarsen(edge_index, weight[weights]), edge_index)
    assert len(rounds) <= (0 if weights == "equal" else coarsening.GREEDY_ROUNDS) + 12


@pytest.mark.parametrize("interleaved", [False, True])
def test_a_graph_is_clustered_as_it_is_alone(interleaved):
    edges = [shaped_graph(shape, 100) for shape in ("grid", "path", "star", "complete", "grid")]
    graphs = [Data(edge_index=e, weight=torch.full((e.size(1),), 0.1), num_nodes=101) for e in edges]
    graphs[1].weight = torch.arange(1.0, 100) * 1e20  # outlasts the greedy rounds, at another scale
    data = Batch.from_data_list(graphs)
    edge_index, batch = data.edge_index, data.batch
    if interleaved:
        edge_index, batch = edge_index % 101 * 5 + edge_index // 101, torch.arange(505) % 5
    coarse = coarsen(edge_index, data.weight, batch=batch)
    assert torch.equal(coarse.batch[coarse.cluster], batch)
    assert interleaved or (coarse.batch.diff() >= 0).all()
    for i, graph in enumerate(graphs):
        alone = coarsen(graph.edge_index, graph.weight, 101)
        assert torch.equal(coarse.cluster[batch == i].unique(return_inverse=True)[1], alone.cluster)
        assert torch.equal(coarse.edge_weight[coarse.batch[coarse.edge_index[0]] == i], alone.edge_weight)


def test_neither_the_order_of_edges_nor_the_seed_changes_a_bit():
    edge_index = shaped_graph("grid", 900)
    weight = torch.tensor([0.1, 0.2, 0.3], dtype=torch.float64)[torch.randint(3, (edge_index.size(1),))]
    order, state = torch.randperm(len(weight)), torch.get_rng_state()
    one, other = coarsen(edge_index, weight), coarsen(edge_index[:, order], weight[order])
    assert torch.equal(one.cluster, other.cluster)
    assert torch.equal(one.edge_weight, other.edge_weight)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("scale", [1e-300, 1.0, 1e300])
def test_sums_keep_float64_precision(scale):
    edge_index, weight = random_graph(20, 200)
    weight = weight.double() * math.pi * scale
    coarse = coarsen(edge_index, weight)
    P = F.one_hot(coarse.cluster).double()
    expected = (P.T @ adjacency(edge_index, weight, 19) @ P)[tuple(coarse.edge_index)]
    torch.testing.assert_close(coarse.edge_weight, expected, rtol=1e-14, atol=0)


def test_gradients_reach_weights_and_positions():
    def coarse_values(weight, pos):
        coarse = coarsen(edge_index, weight, pos=pos)
        return coarse.edge_weight, coarse.pos

    edge_index, weight = random_graph(10, 16, directed=True)
    inputs = weight.double().requires_grad_(), torch.randn(10, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(coarse_values, inputs)


def test_a_zero_weight_merges_nothing_but_keeps_its_gradient():
    weight = torch.tensor([0.0, 0.0, 2.0, 2.0], requires_grad=True)
    coarse = coarsen(P3, weight)
    assert coarse.cluster.tolist() == [0, 1, 1]
    assert coarse.edge_weight.tolist() == [0, 0]
    assert torch.autograd.grad(coarse.edge_weight.sum(), weight)[0].tolist() == [1, 1, 0, 0]
    assert coarsen(P3, torch.zeros(4)).cluster.tolist() == [0, 1, 2]


@pytest.mark.parametrize("nodes", [0, 1, 4])
def test_nodes_without_neighbours_stay_as_they_are(nodes):
    pos, batch = torch.randn(nodes, 2), torch.arange(nodes)
    for edge_index in NO_EDGES, batch.expand(2, -1):
        coarse = coarsen(edge_index, pos=pos, batch=batch)
        assert (coarse.num_nodes, coarse.edge_index.shape, coarse.edge_weight.shape) == (nodes, (2, 0), (0,))
        assert coarse.cluster.tolist() == coarse.batch.tolist() == list(range(nodes))
        assert torch.equal(coarse.pos, pos)
    assert coarsen(NO_EDGES).num_nodes == 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64, torch.int64])
def test_floats_keep_their_dtype_and_integers_become_floats(dtype):
    weight, pos = torch.tensor([[3], [3], [1], [1]], dtype=dtype), torch.tensor([0, 1, 2], dtype=dtype)
    coarse = coarsen(P3, weight, pos=pos)
    assert coarse.edge_weight.dtype == coarse.pos.dtype == (dtype if dtype.is_floating_point else torch.float)
    assert (coarse.edge_weight.tolist(), coarse.pos.tolist()) == ([1, 1], [0.5, 2])


def test_to_moves_every_tensor():
    coarse = coarsen(P3, pos=torch.randn(3, 2), batch=torch.zeros(3, dtype=torch.int32))
    moved = coarse.to("meta")
    assert all(value.is_meta for name, value in vars(moved).items() if name != "num_nodes")
    assert (moved.num_nodes, coarse.cluster.is_meta, coarsen(P3).to("meta").pos) == (2, False, None)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_same_bits():
    edge_index = shaped_graph("grid", 10000)
    weight = torch.randint(1, 4, (edge_index.size(1),)) / 10
    batch = torch.zeros(10000, dtype=torch.int64)
    on_cpu = coarsen(edge_index, weight, batch=batch)
    on_gpu = coarsen(edge_index.cuda(), weight.cuda(), batch=batch.cuda()).to("cpu")
    assert torch.equal(on_cpu.cluster, on_gpu.cluster)
    assert torch.equal(on_cpu.edge_weight, on_gpu.edge_weight)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edge_weight": torch.tensor([1.0, 1, -2, 1])}, "non-negative, got -2"),
        ({"edge_weight": torch.tensor([1.0, 1, math.nan, 1])}, "got nan"),
        ({"edge_weight": torch.tensor([1.0, 1, math.inf, 1])}, "got inf"),
        ({"edge_weight": torch.ones(3)}, r"4 edges, got shape \[3\]"),
        ({"num_nodes": 2}, "index 2, but there are 2 nodes"),
        ({"num_nodes": -1}, "got -1"),
        ({"edge_index": -P3}, "index -2"),
        ({"edge_index": P3.T}, r"got \[4, 2\]"),
        ({"edge_index": EdgeIndex(P3, sparse_size=(3, 5))}, "'sources': 3, 'targets': 5"),
        ({"num_nodes": 3, "pos": torch.ones(4, 2)}, "'num_nodes': 3, 'pos': 4"),
        ({"batch": torch.zeros(3, 2, dtype=torch.int64)}, r"3 nodes, got shape \[3, 2\]"),
        ({"batch": torch.zeros(3)}, "integers, got torch.float32"),
        ({"batch": torch.full((3,), -1)}, "batch .* got -1"),
        ({"batch": torch.tensor([0, 0, 1])}, r"edge \[1, 2\] joins the graphs \[0, 1\]"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        coarsen(**{"edge_index": P3, **arguments})
