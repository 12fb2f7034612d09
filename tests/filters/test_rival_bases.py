import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy.interpolate import BarycentricInterpolator
from scipy.special import eval_jacobi

from tests.oracles import assert_near, assert_same_with_gradients, dense_laplacian, leaf, random_graph
from tgx.filters import Basis, Bernstein, Chebyshev, ChebyshevNodes, Jacobi, Monomial, heat
from tgx.nn import PolyFilter

pytestmark = pytest.mark.filterwarnings("error:.*(ill-conditioned|cancel badly)")

LAM = torch.linspace(0, 2, 101, dtype=torch.float64)
PAPERS = [(2, -0.25), (-0.5, -0.5), (0, 0), (0.5, 0.25)]
DEGENERATE = [(0.3, -0.3), (-0.25, -0.75), (-0.999, 1), (1, -0.999999), (-0.9999, -0.99999)]
THREE = [ChebyshevNodes(10), Jacobi(10, 2, -0.25), Monomial(10)]


def bases(K):
    return [ChebyshevNodes(K), Monomial(K), *(Jacobi(K, a, b) for a, b in PAPERS + DEGENERATE)]


def scipy_values(basis, lam):
    k, lam = np.arange(basis.K + 1), lam.numpy()
    if isinstance(basis, Jacobi):
        return torch.from_numpy(eval_jacobi(k, basis.a, basis.b, 1 - lam[:, None]))
    if isinstance(basis, Monomial):
        return torch.from_numpy(np.vander(1 - lam, len(k), increasing=True))
    if basis.K == 0:
        return torch.ones(len(lam), 1, dtype=torch.float64)
    nodes = 1 + np.cos((basis.K - k + 0.5) * np.pi / len(k))
    return torch.from_numpy(BarycentricInterpolator(nodes, np.eye(len(k)))(lam))


@pytest.mark.parametrize("K", [0, 1, 2, 10, 20])
def test_polynomials_and_change_of_basis_match_scipy(K):
    chebyshev = torch.from_numpy(np.polynomial.chebyshev.chebvander(LAM - 1, K))
    for basis in bases(K):
        expected = scipy_values(basis, LAM)
        torch.testing.assert_close(basis.evaluate(LAM), expected, rtol=0, atol=1e-9)
        torch.testing.assert_close(chebyshev @ basis.to_chebyshev(), expected, rtol=0, atol=1e-9)
        assert_near(expected @ basis.all_pass(), torch.ones_like(LAM), 1e-12)
        assert_near(expected @ basis.fit(lambda lam: (lam / 2) ** K), (LAM / 2) ** K, 1e-8)


@pytest.mark.parametrize(("a", "b"), [(-1 + 1e-9, 1), (-1 + 1e-9, -1 + 3e-9)])
def test_jacobi_is_exact_nearer_to_minus_one_than_scipy_is(a, b):
    def choose(top, count):
        return math.prod((Fraction(top) - j) / (j + 1) for j in range(count))

    half = Fraction(3, 16)
    weights = [choose(12 + Fraction(a), 12 - j) * choose(12 + Fraction(b), j) for j in range(13)]
    exact = sum(weight * (-half) ** j * (1 - half) ** (12 - j) for j, weight in enumerate(weights))
    assert Jacobi(12, a, b).response([0] * 12 + [1], 0.375).item() == pytest.approx(exact, abs=1e-14)


@pytest.mark.parametrize("basis", [ChebyshevNodes(200), Jacobi(200, 2, -0.25)], ids=repr)
def test_orthogonal_bases_hold_at_high_degree(basis):
    assert_near(basis.evaluate(LAM), scipy_values(basis, LAM), 1e-9)
    assert_near(basis.response(basis.fit(heat(3)), LAM), (-3 * LAM).exp(), 1e-8)


@pytest.mark.parametrize("channels", [None, 3])
@pytest.mark.parametrize("basis", bases(10), ids=repr)
def test_layer_is_the_dense_formula(basis, channels):
    edge_index, weight = random_graph(20, 60)
    lam, modes = torch.linalg.eigh(dense_laplacian(edge_index, weight, 20))
    layer, x = PolyFilter(basis, channels).double(), leaf(torch.randn(20, 3), torch.float64)
    assert_near(layer(x, edge_index, weight), x, 1e-12)
    theta = leaf(torch.nn.init.normal_(layer.theta))
    expected = modes @ (scipy_values(basis, lam) @ theta.view(11, -1) * (modes.T @ x))
    assert_same_with_gradients(layer(x, edge_index, weight), [x, layer.theta], expected, [x, theta], 1e-10)


@pytest.mark.parametrize("basis", THREE, ids=repr)
def test_evaluate_is_differentiable_and_stays_on_its_device(basis):
    assert torch.autograd.gradcheck(basis.evaluate, leaf(LAM[::50]))
    values = basis.evaluate(torch.empty(4, 5, dtype=torch.float64, device="meta"))
    assert (values.shape, values.device.type) == ((4, 5, 11), "meta")
    assert basis.response(torch.ones(11), 0.5).shape == ()
    with torch.device("meta"):
        assert basis.to_chebyshev().is_cpu
        assert basis.all_pass().is_cpu


@pytest.mark.parametrize(
    "basis", [Monomial(30), Jacobi(10, 20, 0), Jacobi(20, 0, 50), Jacobi(5, -1 + 1e-13, -1 + 1e-13)], ids=repr
)
def test_an_ill_conditioned_basis_warns_once(basis):
    for use in lambda: PolyFilter(basis), lambda: basis.fit(lambda lam: 1):
        with pytest.warns(UserWarning, match="ill-conditioned") as caught:
            use()
        assert [str(warning.message).startswith(repr(basis)) for warning in caught] == [True]


def test_bernstein_and_chebyshev_stay_silent_at_high_degree():
    for basis in Bernstein(300), Chebyshev(300):
        assert_near(PolyFilter(basis).response(LAM), torch.ones_like(LAM), 1e-9)


class Own(Basis):
    def __init__(self, K, function):
        super().__init__(K)
        self.function = function

    def evaluate(self, lam):
        return self.function(lam.unsqueeze(-1), torch.arange(self.K + 1))


def test_evaluate_alone_makes_a_basis():
    basis = Own(3, lambda lam, k: (lam - k) ** 3)  # none of these is constant
    edge_index, weight = random_graph(12, 30)
    x, layer = torch.randn(12, 2, dtype=torch.float64), PolyFilter(basis, init=[0, 0, 1, 0]).double()
    shifted = dense_laplacian(edge_index, weight, 12) - 2 * torch.eye(12)
    assert_near(layer(x, edge_index, weight), shifted.matrix_power(3) @ x, 1e-12)
    assert_near(basis.all_pass(), torch.tensor([1, -3, 3, -1], dtype=torch.float64) / 6, 1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Jacobi(3, -1, 0), "a must be finite and above -1, got -1"),
        (lambda: Jacobi(3, 0, -2.5), "b must be finite and above -1, got -2.5"),
        (lambda: Jacobi(3, math.nan, 0), "got nan"),
        (lambda: Jacobi(3, 0, math.inf), "got inf"),
        (lambda: Jacobi(3, None, 0), "got None"),
        (lambda: Jacobi(-2, 0, 0), "got -2"),
        (lambda: Monomial(-3), "got -3"),
        (lambda: ChebyshevNodes(-4), "got -4"),
        (lambda: PolyFilter(Jacobi(100, 1e6, 0)), r"Jacobi\(100, 1000000.0, 0.0\) overflows"),
        (lambda: Jacobi(3, 1e200, 0).fit(torch.exp), "overflows"),
        (lambda: PolyFilter(Own(3, lambda lam, k: (k * lam).cos())), "not made of polynomials of degree 3"),
        (lambda: PolyFilter(Own(3, lambda lam, k: lam ** k[1:])), r"of shape \[4, 3\]"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
