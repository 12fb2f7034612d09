"""The Laplacian that a layer builds from a plain edge list, against the general one."""

import random

import pytest
import torch

from tests.oracles import P3, assert_near, cycle
from tgx.graph import Laplacian
from tgx.graph.laplacian import quick_laplacian
from tgx.nn import ChebConv

pytestmark = [
    pytest.mark.filterwarnings("ignore:the graph is directed"),
    pytest.mark.filterwarnings("ignore:invalid value encountered"),  # by the interpreter, on faulty input
    pytest.mark.parametrize("device", ["cpu", "triton"], indirect=True),
]


def dense(matrix):
    places, size = (matrix.rows().long(), matrix.col.long()), matrix.num_rows
    return matrix.value.new_zeros(size, size).index_put_(places, matrix.value, accumulate=True).cpu()


def moved(device, *arguments):
    return [each.to(device) if isinstance(each, torch.Tensor) else each for each in arguments]


def draw_graph(choose):
    """With loops, duplicates, zero weights and isolated nodes."""
    nodes, edges = choose([1, 2, 7, 20]), choose([1, 5, 30, 200])
    edge_index = torch.randint(choose(range(nodes)) + 1, (2, edges))
    weight = choose([None, torch.rand(edges), torch.rand(edges).double() * (torch.rand(edges) > 0.5)])
    if choose([False, True]):
        edge_index = torch.cat([edge_index, edge_index.flip(0)], dim=1)
        weight = None if weight is None else weight.repeat(2)
    batch = choose([None, torch.randint(3, (nodes,)).sort().values])
    bounds = [None, None, 2.5, torch.tensor(1.7), *([] if batch is None else [torch.rand(3) + 1] * 2)]
    return nodes, edge_index, weight, choose(["sym", "sym", "rw", None]), choose(bounds), batch


def test_it_equals_the_general_one(device):
    choose = random.Random(0).choice
    for _ in range(40):
        (nodes, *graph), source_degrees = draw_graph(choose), choose([False, True])
        x = torch.ones(nodes, 1, dtype=torch.float64, device=device)
        quick = quick_laplacian(x, nodes, 2, source_degrees, *moved(device, *graph))
        expected = Laplacian(*graph[:2], nodes, *graph[2:])._operator_of(source_degrees)
        assert_near(dense(quick._operator.matrix), dense(expected.matrix), 1e-12)
        assert_near(dense(quick._operator.transpose), dense(expected.transpose), 1e-12)


@pytest.mark.parametrize(
    ("edge_index", "weight", "batch", "lambda_max", "message"),
    [
        (P3 - 1, None, None, None, "index -1"),
        (P3 + 2**32, None, None, None, "but there are 3 nodes"),
        (P3, torch.tensor([1, torch.nan, 1, 1]), None, None, "edge_weight.*got nan"),
        (P3, -torch.ones(4), None, None, "edge_weight.*got -1"),
        (P3, None, None, 0.0, "lambda_max.*got 0"),
        (P3, None, None, torch.tensor([2.0, 3.0]), "needs batch"),
        (P3, None, torch.arange(3), torch.tensor([2.0, 3.0]), "index 2, but there are 2 values"),
    ],
)
def test_faults_get_the_usual_error(device, edge_index, weight, batch, lambda_max, message):
    with pytest.raises(ValueError, match=message):
        ChebConv(1, 1, 3).to(device)(*moved(device, torch.ones(3, 1), edge_index, weight, batch, lambda_max))


def test_the_default_device_changes_nothing(device):
    layer, inputs = ChebConv(2, 2, 3).to(device), moved(device, torch.randn(3, 2), P3)
    expected = layer(*inputs)
    with torch.device("meta"):
        found = layer(*inputs)
    assert torch.equal(found, expected)


def test_half_precision_is_guarded_at_the_precision_of_its_series(device):
    x = torch.ones(9, 1, dtype=torch.bfloat16, device=device)
    with pytest.raises(ValueError, match="unstable"):
        ChebConv(1, 1, 22).to(device)(x, cycle(9).to(device))
