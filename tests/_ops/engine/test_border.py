"""Nothing that Python passes can make a kernel read or write out of bounds."""

import pickle
import random

import pytest
import torch

from tests.oracles import random_graph
from tgx._ops.engine import call as border
from tgx.filters import Chebyshev
from tgx.graph import Laplacian, periodic_grid
from tgx.nn import BoxConv, ChebConv, GMMConv, PolyFilter

pytestmark = [
    pytest.mark.usefixtures("each_engine"),
    pytest.mark.filterwarnings("ignore:the graph is directed"),
]


@pytest.mark.parametrize(
    "layer", [PolyFilter(Chebyshev(2)), ChebConv(3, 2, 3)], ids=["filter", "convolution"]
)
@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("col", 4, 12),
        ("col", 0, -1),
        ("rowptr", 3, 10**6),
        ("rowptr", 0, -5),
        ("rowptr", -1, 10**6),
        ("rowptr", 5, 0),
    ],
)
def test_an_unpickled_laplacian_with_a_bad_index_is_refused(layer, name, place, value):
    laplacian = Laplacian(*random_graph(12, 30), 12)
    getattr(laplacian._operator.matrix, name)[place] = value
    with pytest.raises(ValueError, match="faulty input"):
        layer(torch.ones(12, 3), pickle.loads(pickle.dumps(laplacian)))


def test_a_box_layer_with_a_bad_index_is_refused():
    for name in "by_target_first", "by_target_second", "by_target_rowptr", "bias_kind":
        layer = BoxConv(tree := periodic_grid((16,), 2), 2, 2)
        layer.get_buffer(name)[1] = 10**6
        with pytest.raises(ValueError, match="faulty input"):
            layer(torch.ones(5, tree.num_nodes, 2))


def spoiled(argument, rng):
    if isinstance(argument, torch.Tensor):
        changed = argument.clone().flatten()
        if len(changed) and not changed.is_floating_point():
            changed[rng.randrange(len(changed))] = rng.choice([-1, 0, 13, 2**31 - 1, -(2**31)])
        return rng.choice(
            [changed, changed, changed[1:], changed.repeat(2), changed.half(), changed.long(), None]
        )
    if argument is None:
        return rng.choice([torch.zeros(size) for size in (0, 2, 3, 6, 36)])
    return rng.choice([0, 1, 2, -1, argument + 1, 10**4, 2**40]) if type(argument) is int else argument


def test_spoiled_arguments_are_refused_or_harmless(monkeypatch):
    """Only a crash can show the second kind, or the sanitizers, under which CI runs this too."""
    calls, rng = [], random.Random(0)
    for module in "csr", "series.compiled", "patches.compiled", "blocks.compiled", "sparse.compiled":
        monkeypatch.setattr(
            f"tgx._ops.{module}.call", lambda *given: calls.append(given) or border.call(*given)
        )
    (edges, weight), x = random_graph(12, 30, directed=True), torch.ones(12, 3, requires_grad=True)
    batch, u = torch.zeros(12, dtype=torch.int64), torch.rand(len(weight), 2, requires_grad=True)
    outputs = [
        ChebConv(3, 9, 3, None)(x, edges, weight, batch),
        ChebConv(3, 2, 3)(x, edges, weight, batch, torch.tensor([2.0, 2.0])),
        PolyFilter(Chebyshev(2))(x, edges, weight.clone().requires_grad_()),
        GMMConv(3, 2, 2, 3)(x, edges, u),
        GMMConv(3, 2, 2, 3)(x.detach().to_sparse(), edges, u),
        *(BoxConv(periodic_grid((16,), 2), 3, 2)(x.expand(count, -1, -1)) for count in (2, 5)),
    ]
    sum(y.sum() for y in outputs).backward()
    assert len({name for name, *_ in calls}) == 13  # every kernel

    refusals = 0
    for name, dtype, *arguments in calls * 60:
        arguments = [each.detach().clone() if isinstance(each, torch.Tensor) else each for each in arguments]
        for place in rng.sample(range(len(arguments)), rng.choice([1, 1, 2])):
            arguments[place] = spoiled(arguments[place], rng)
        try:
            border.call(name, dtype, *arguments)
        except ValueError:
            refusals += 1
    assert refusals > 30 * len(calls)
