import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.oracles import assert_near, assert_same_with_gradients, dense_terms, leaf, random_graph
from tgx._ops.chebyshev import Operator
from tgx._ops.csr import Csr, compress
from tgx._ops.dispatch import force_path
from tgx._ops.series import operator as chebyshev
from tgx._ops.series import passes
from tgx._ops.series.operator import chebyshev_series
from tgx._ops.sparse.reference import PlainSteps

NODES = 9
COEFFICIENTS = {"shared": (1,), "per channel": (3,), "narrowing": (3, 2), "widening": (3, 7)}
each_kind = pytest.mark.parametrize("shape", COEFFICIENTS.values(), ids=COEFFICIENTS)


def operator_of(index, value, nodes=NODES, dtype=torch.int32):
    def rows(row, col):
        rowptr, col, entries = compress(row, col, value, nodes, nodes)
        return Csr(rowptr.to(dtype), col.to(dtype), entries)

    index = index.to(value.device)
    return Operator(rows(*index), rows(*index.flip(0)), torch.tensor(True))


def dense_series(index, value, x, coef):
    matrix = value.new_zeros(NODES, NODES).index_put(tuple(index.to(value.device)), value, accumulate=True)
    terms = torch.einsum("kij,j...->ki...", dense_terms(matrix, len(coef)), x)
    return torch.einsum("k...c,kcd->...d" if coef.dim() == 3 else "k...c,kc->...c", terms, coef)


def problem(shape, K, batch=()):
    index, value = random_graph(NODES, 20, directed=True)
    inputs = value / 3, torch.randn(NODES, *batch, 3), torch.randn(K + 1, *shape)
    return index, [leaf(tensor, torch.float64) for tensor in inputs]


@each_kind
@pytest.mark.parametrize(("K", "batch"), [(0, ()), (1, (2,)), (2, ()), (5, (2, 2))])
@pytest.mark.parametrize(
    ("dtype", "index_dtype", "tolerance"),
    [(torch.float32, torch.int32, 1e-5), (torch.float64, torch.int64, 1e-12)],
)
def test_series_and_gradients_match_dense(device, shape, K, batch, dtype, index_dtype, tolerance):
    index, exact = problem(shape, K, batch)
    value, x, coef = ours = [leaf(tensor, dtype, device) for tensor in exact]
    y = chebyshev_series(operator_of(index, value, dtype=index_dtype), x, coef)
    used = slice(0 if K else 1, None)
    assert_same_with_gradients(y, ours[used], dense_series(index, *exact), exact[used], tolerance)


def test_more_entries_than_a_dense_matrix_has(device):
    index, value = random_graph(NODES, 3 * NODES**2, directed=True)
    exact = [leaf(tensor, torch.float64) for tensor in (value / 30, torch.randn(NODES, 2), torch.randn(3, 1))]
    value, x, coef = ours = [leaf(tensor, torch.float32, device) for tensor in exact]
    y = chebyshev_series(operator_of(index, value), x, coef)
    assert_same_with_gradients(y, ours, dense_series(index, *exact), exact)


@each_kind
def test_gradient_penalty_matches_dense(device, shape):
    def penalty(y, x, coef):
        grads = torch.autograd.grad(y.tanh().sum(), (x, coef), create_graph=True)
        return sum(grad.square().sum() for grad in grads)

    index, exact = problem(shape, 3)
    value, x, coef = ours = [leaf(tensor, device=device) for tensor in exact]
    got = penalty(chebyshev_series(operator_of(index, value), x, coef), x, coef)
    assert_same_with_gradients(got, ours, penalty(dense_series(index, *exact), *exact[1:]), exact, 1e-11)


@each_kind
def test_the_weights_gradient_can_be_differentiated_again(device, shape):
    index, inputs = problem(shape, 2)

    def series_of(value, x, coef):
        return chebyshev_series(operator_of(index, value), x, coef)

    assert torch.autograd.gradgradcheck(
        series_of, [leaf(each, device=device) for each in inputs], fast_mode=True, nondet_tol=1e-12
    )


@each_kind
def test_inputs_are_left_alone_whatever_their_strides(device, shape):
    index, (value, x, coef) = problem(shape, 3)
    value, x, coef = value.to(device), x.to(device), coef.to(device)
    strided = x.detach().T.contiguous().T.requires_grad_()
    y = chebyshev_series(operator_of(index, value), strided, coef)
    grad = torch.ones_like(y)
    y.backward(grad)
    assert torch.equal(strided, x)
    assert torch.equal(grad, torch.ones_like(y))
    assert_near(strided.grad, torch.autograd.grad(dense_series(index, value, x, coef).sum(), x)[0], 1e-12)


@each_kind
def test_opcheck(shape):
    index, (value, x, coef) = problem(shape, 2, (2,))
    matrix, transpose, bounded = operator_of(index, value.detach())
    operator = (*matrix._replace(value=leaf(matrix.value)), *transpose)
    grad = torch.randn(NODES, 2, shape[-1] if len(shape) == 2 else 3, dtype=torch.float64)
    torch.library.opcheck(chebyshev._series, (x, coef, *operator, bounded))
    torch.library.opcheck(chebyshev._backward, (grad, x, coef, *operator, True))


@pytest.mark.parametrize("shape", [(1,), (3,), (3, 3)])
@force_path("reference")
def test_K_products_forward_and_K_backward(shape, monkeypatch):
    products = []
    product = PlainSteps.product
    monkeypatch.setattr(PlainSteps, "product", lambda *args: products.append(1) or product(*args))
    index, (value, x, coef) = problem(shape, 7)
    y = chebyshev_series(operator_of(index, value.detach()), x.float(), coef)
    assert len(products) == 7
    y.sum().backward()
    assert len(products) == 14


@each_kind
def test_nothing_of_size_edges_by_channels_is_allocated(device, shape, monkeypatch):
    for name in "HELD_ON_CPU", "HELD_ON_GPU":
        monkeypatch.setattr(f"tgx._ops.sparse.reference.{name}", 0)

    class Largest(TorchDispatchMode):
        numel = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            out = func(*args, **(kwargs or {}))
            if isinstance(out, torch.Tensor) and out.layout == torch.strided and out.is_floating_point():
                self.numel = max(self.numel, out.numel())
            return out

    index, value = random_graph(NODES, 60)
    operator = operator_of(index, value.to(device))
    x, coef = torch.randn(NODES, 4, 3, device=device), torch.randn(3, *shape, device=device)
    with Largest() as largest:  # below the custom ops, which would hide their allocations
        y = passes.forward(operator, x, coef)
        passes.backward(operator, y, x, coef, True)
        passes.value_gradient(*operator[:2], y, x, coef)
    assert y.numel() <= largest.numel < len(value) * x[0].numel() / 2
