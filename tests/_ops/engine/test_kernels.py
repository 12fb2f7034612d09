"""Each compiled kernel against its formula in float64, on each instruction set that this machine can run."""

import pytest
import torch

from tests.oracles import assert_near, dense_laplacian, leaf, random_graph
from tgx._ops.blocks import compiled as blocks
from tgx._ops.blocks import reference as block_formula
from tgx._ops.blocks.plan import plan_blocks
from tgx._ops.csr import compress, group_edges
from tgx._ops.patches import compiled as patches
from tgx._ops.patches import reference as patch_formula
from tgx._ops.patches.edge_weights import Kernels
from tgx._ops.patches.gathering import Neighbours
from tgx._ops.series import compiled as series
from tgx._ops.series.reference import chebyshev_series

pytestmark = pytest.mark.usefixtures("each_engine")
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float32", "float64"])


def draw(*shape):
    return leaf(torch.randn(shape, dtype=torch.float64))


def check(run, formula, inputs, dtype):
    """``run`` gives the output and the gradients, and gives the same bits again."""
    expected = formula(*inputs)
    grad = torch.randn_like(expected)
    wanted = expected, *torch.autograd.grad(expected, inputs, grad)
    first, second = (run(*(each.detach().to(dtype) for each in (grad, *inputs))) for _ in range(2))
    for got, again, right in zip(first, second, wanted, strict=True):
        assert got.dtype == dtype
        assert torch.equal(got, again)
        assert_near(got, right, 3e-5 if dtype == torch.float32 else 1e-12)


def sparse_case(nodes, dtype):
    index, value = random_graph(nodes, 4 * nodes, directed=True)
    value = (value / torch.zeros(nodes).index_add(0, index[0], value)[index[0]]).double()
    dense = torch.zeros(nodes, nodes, dtype=torch.float64).index_put(tuple(index), value, accumulate=True)
    matrix, transpose = (compress(*ends, value.to(dtype), nodes, nodes) for ends in (index, index.flip(0)))
    return matrix, transpose, lambda x: torch.tensordot(dense, x, 1)


@DTYPES
@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(
    ("shape", "terms"),
    [
        ((3, 1), 1),
        ((9, 2), 2),
        ((700, 7), 5),
        ((51, 3, 5), 4),
        ((900, 88), 6),
        ((40, 200), 3),
        ((1500, 64), 3),
    ],
    ids=str,
)
def test_filters(shape, terms, shared, dtype):
    matrix, transpose, product = sparse_case(shape[0], dtype)

    def run(grad, x, coef):
        return series.apply_filter(matrix, x, coef)[0], *series.apply_filter(transpose, grad, coef, x)

    inputs = draw(*shape), draw(terms, 1 if shared else shape[-1])
    check(run, lambda x, coef: chebyshev_series(product, x, coef), inputs, dtype)


@DTYPES
@pytest.mark.parametrize("terms", [1, 2, 3, 6])
@pytest.mark.parametrize(
    ("shape", "out"),
    [
        ((3, 1), 1),
        ((101, 7), 3),
        ((60, 3), 50),
        ((55, 2, 8), 32),
        ((99, 20), 29),
        ((700, 64), 64),
        ((53, 300), 130),
    ],
    ids=str,
)
def test_convolutions(shape, out, terms, dtype):
    matrix, transpose, product = sparse_case(shape[0], dtype)

    def run(grad, x, weights, bias):
        grad_x, each, grad_bias = series.convolve_backward(matrix, transpose, grad, x, weights, True, True)
        alone = series.convolve_backward(matrix, transpose, grad, x, weights, False, False)[1]
        assert_near(torch.stack(alone), torch.stack(each), 1e-5)
        return series.convolve(matrix, x, weights, bias), grad_x, torch.stack(each), grad_bias

    inputs = draw(*shape), draw(terms, out, shape[-1]), draw(out)
    check(run, lambda x, weights, bias: chebyshev_series(product, x, weights.mT) + bias, inputs, dtype)


@DTYPES
@pytest.mark.parametrize("source_degrees", [True, False])
@pytest.mark.parametrize("normalization", ["sym", "rw", None])
@pytest.mark.parametrize(
    ("nodes", "edges", "directed"), [(3, 2, False), (40, 90, True), (300, 9000, False), (400, 50_000, True)]
)
def test_prepared_graphs(nodes, edges, directed, normalization, source_degrees, dtype):
    index, weight = random_graph(nodes, edges, directed)
    matrix = dense_laplacian(index, weight, nodes, normalization, in_degrees=directed and not source_degrees)
    for bound in None, torch.tensor([2.5]):
        operator, is_undirected = series.scaled_laplacian(
            index, weight, nodes, normalization, source_degrees, bound, None, dtype
        )
        largest = 2.5 if bound else 2 if normalization else 2 * matrix.diagonal().max()
        expected = 2 * matrix / largest - torch.eye(nodes)
        for own, right in (operator.matrix, expected), (operator.transpose, expected.T):
            dense = torch.zeros(nodes, nodes, dtype=dtype).index_put(
                (own.rows(), own.col), own.value, accumulate=True
            )
            assert_near(dense, right, 1e-6 if dtype == torch.float32 else 1e-14)
        assert (is_undirected, operator.is_bounded) == (not directed, not directed and bound is None)


@pytest.mark.parametrize("edges", [0, 31, 50_000])
def test_grouped_edges(edges):
    row, col = torch.randint(700, (2, edges))
    rowptr, columns, order = group_edges(row, col, 700, 700)
    expected = row.argsort(stable=True)
    assert (order.tolist(), columns.tolist()) == (expected.tolist(), col[expected].tolist())
    assert rowptr.tolist() == [0, *row.bincount(minlength=700).cumsum(0).tolist()]


@DTYPES
@pytest.mark.parametrize("mixes_first", [False, True])
@pytest.mark.parametrize(
    ("nodes", "edges", "width", "count", "out", "period"),
    [
        (3, 2, 1, 1, 1, [0.0]),
        (70, 90, 7, 3, 5, [0.0, 0.7]),
        (130, 1500, 33, 25, 20, [0.0, 0.0, 1.5]),
        (300, 700, 64, 9, 64, [0.0, 0.0]),
        (50, 24000, 70, 2, 72, [0.0]),  # several rounds of messages
        (30, 60, 290, 2, 3, [0.0]),
    ],
    ids=str,
)
def test_patches(nodes, edges, width, count, out, period, mixes_first, dtype):
    target, source = random_graph(nodes, edges, directed=True)[0]
    degree = target.bincount(minlength=nodes).clamp(min=1)[:, None]
    graph = Neighbours(*group_edges(*((source, target) if mixes_first else (target, source)), nodes, nodes))

    def formula(x, u, mu, sigma, *mixing):
        mixed = (x @ mixing[0]).unflatten(1, (count, out)) if mixing else x
        weights = patch_formula.gaussian_weights(u, mu, sigma, period)
        y = patch_formula.sum_at(target, patch_formula.messages(mixed, weights, source), nodes) / degree
        return y + x @ mixing[1].T + mixing[2] if mixing else y

    def run(grad, x, u, mu, sigma, g=None, root=None, bias=None):
        kernels, needs = (
            Kernels(u, mu, sigma, period),
            [True, g is not None, True, True, True, *[g is not None] * 2],
        )
        grad_x, grad_g, *rest = patches.convolve_backward(graph, kernels, x, g, grad, needs, True, root)
        y = patches.convolve(graph, kernels, x, g, nodes, True, root, bias)
        return [each for each in (y, grad_x, *rest[:3], grad_g, *rest[3:]) if each is not None]

    dim = len(period)
    u, mu, sigma = (leaf(torch.rand(rows, dim).double() + 0.4) for rows in (len(source), count, count))
    mixing = () if mixes_first else (draw(width, count * out), draw(out, width), draw(out))
    check(
        run,
        formula,
        (draw(nodes, count, out) if mixes_first else draw(nodes, width), u, mu, sigma, *mixing),
        dtype,
    )


@DTYPES
@pytest.mark.parametrize(
    ("width", "out", "batch"),
    [(1, 1, 1), (25, 6, 1), (6, 25, 3), (5, 7, 4), (6, 6, 13), (13, 9, 32), (6, 6, 51), (9, 2, 300)],
    ids=str,
)
@pytest.mark.parametrize("kinds", [5, 900])
def test_blocks(kinds, width, out, batch, dtype):
    source, target, kind = (torch.randperm(900) % count for count in (31, 47, kinds))
    plan, rows = plan_blocks(torch.stack([source, target]), kind), torch.randint(4, (47, 2))

    def formula(x, weight, bias):
        return block_formula.product(plan.by_target, weight, x) + bias[rows].sum(1)[..., None]

    def run(grad, x, weight, bias):
        y, grad_bias = blocks.product(plan.by_target, weight, x, (bias, rows)), torch.empty_like(bias)
        grad_weight = blocks.weight_gradient(plan.by_kind, x, grad, (grad_bias, rows))
        return y, blocks.product(plan.by_source, weight.mT, grad), grad_weight, grad_bias

    check(run, formula, (draw(31, width, batch), draw(kinds, out, width), draw(4, out)), dtype)
