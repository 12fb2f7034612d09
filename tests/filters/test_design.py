import math

import numpy as np
import pytest
import torch
from scipy.linalg import expm
from scipy.optimize import lsq_linear

from tests.oracles import assert_near, basis_values, dense_laplacian, random_graph
from tgx import filters
from tgx.filters import Bernstein, Chebyshev, ChebyshevNodes, Jacobi, degree_for, from_energy, heat, pagerank
from tgx.nn import BernConv, PolyFilter

LAM = torch.linspace(0, 2, 401, dtype=torch.float64)


@pytest.mark.parametrize(
    ("h", "formula"),
    [
        (filters.low_pass(), lambda x: np.exp(-10 * x**2)),
        (filters.high_pass(), lambda x: 1 - np.exp(-10 * x**2)),
        (filters.band_pass(), lambda x: np.exp(-10 * (x - 1) ** 2)),
        (filters.band_reject(), lambda x: 1 - np.exp(-10 * (x - 1) ** 2)),
        (filters.comb(), lambda x: abs(np.sin(np.pi * x))),
        (filters.low_pass(3), lambda x: np.exp(-3 * x**2)),
        (filters.high_pass(3), lambda x: 1 - np.exp(-3 * x**2)),
        (filters.band_reject(0.5, 4), lambda x: 1 - np.exp(-4 * (x - 0.5) ** 2)),
        (filters.comb(0.5), lambda x: abs(np.sin(2 * np.pi * x))),
        (from_energy(lambda lam: (3 * lam).expm1(), 0.5), lambda x: np.exp(-3 * x)),
        (from_energy(lambda lam: 3, 0.5), lambda x: 0.25),
    ],
)
def test_responses_are_their_formulas(h, formula):
    np.testing.assert_allclose(h(LAM), formula(LAM.numpy()), atol=1e-14)


def through_a_fixed_layer(h, basis):
    edge_index, weight = random_graph(25, 80)
    x = torch.randn(25, 3, dtype=torch.float64)
    layer = PolyFilter(basis(degree_for(h, 1e-11)))
    layer.double().requires_grad_(False).theta.copy_(layer.basis.fit(h))
    return layer(x, edge_index, weight), x, dense_laplacian(edge_index, weight, 25)


@pytest.mark.parametrize("basis", [Chebyshev, ChebyshevNodes, Bernstein, lambda K: Jacobi(K, 1, 1)])
def test_heat_is_the_matrix_exponential(basis):
    y, x, laplacian = through_a_fixed_layer(heat(2.5), basis)
    assert_near(y, torch.from_numpy(expm(-2.5 * laplacian.numpy())) @ x, 1e-9)


def test_pagerank_is_a_linear_solve():
    y, x, laplacian = through_a_fixed_layer(pagerank(0.1), Chebyshev)
    eye = torch.eye(25, dtype=torch.float64)
    assert_near(y, 0.1 * torch.linalg.solve(eye - 0.9 * (eye - laplacian), x), 1e-9)


def test_the_filter_of_an_energy_minimises_it():
    z, x, laplacian = through_a_fixed_layer(from_energy(lambda lam: lam**2, 0.3), Chebyshev)
    z.requires_grad_()
    (0.7 * (laplacian @ z).square().sum() + 0.3 * (z - x).square().sum()).backward()
    assert z.grad.abs().max() < 1e-9


def test_a_design_keeps_its_digits_in_a_float64_layer():
    layer = PolyFilter(Chebyshev(20), init=Chebyshev(20).fit(heat(1))).double()
    layer.reset_parameters()
    assert_near(layer.response(LAM), (-LAM).exp(), 1e-11)


def test_sampling_converges_and_keeps_the_range():
    for K in 1, 10, 100, 1000:  # the Bernstein polynomial of λ² is known
        assert_near(
            Bernstein(K).response(Bernstein(K).sample(torch.square), LAM), LAM**2 + LAM * (2 - LAM) / K, 1e-12
        )
    h = filters.comb()
    curves = torch.stack([Bernstein(K).response(Bernstein(K).sample(h), LAM) for K in (10, 100, 1000)])
    errors = (curves - h(LAM)).abs().amax(1)
    assert (errors[1:] < errors[:-1] / 2).all()
    assert 0 <= curves.min() <= curves.max() <= 1
    assert Bernstein(0).sample(heat(1)).tolist() == [pytest.approx(1 / math.e)]


def test_the_table_has_the_papers_responses():
    expected = {
        "linear_low": 1 - LAM / 2,
        "linear_high": LAM / 2,
        "impulse_low": (1 - LAM / 2) ** 6,
        "impulse_high": (LAM / 2) ** 6,
        "impulse_band": 20 * (LAM / 2 * (1 - LAM / 2)) ** 3,
    }
    for name, curve in expected.items():
        assert_near(Bernstein(6).response(Bernstein(6).table(name), LAM), curve, 1e-14)


@pytest.mark.parametrize("basis", [Bernstein, Chebyshev])
def test_nonnegative_fit_is_bounded_least_squares(basis):
    fine, h = (torch.arange(4000, dtype=torch.float64) + 0.5) / 2000, filters.band_reject()
    best = lsq_linear(basis_values(basis.__name__, 10, fine), h(fine), (0, np.inf), method="bvls").x
    theta = basis(10).fit(h, nonnegative=True)
    assert theta.min() == 0
    assert_near(theta, torch.from_numpy(best), 1e-4)


@pytest.mark.parametrize(("h", "error"), [(heat(5), 1e-6), (pagerank(0.02), 1e-7), (filters.comb(), 0.1)])
def test_degree_is_the_lowest_that_reaches_the_error(h, error):
    K = degree_for(h, error)
    errors = [
        (Chebyshev(k).response(Chebyshev(k).fit(h), LAM) - h(LAM)).abs().max() for k in (K - 2, K - 1, K)
    ]
    assert errors[2] <= error < min(errors[:2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: heat(-1), "t must be .* got -1"),
        (lambda: heat(math.inf), "got inf"),
        (lambda: pagerank(0), r"alpha must be in \(0, 1\], got 0"),
        (lambda: pagerank(1.5), "got 1.5"),
        (lambda: filters.low_pass(math.nan), "sharpness .* got nan"),
        (lambda: filters.band_pass(3), "center .* got 3"),
        (lambda: filters.comb(0), "period .* got 0"),
        (lambda: from_energy(2.0, 0.5), "gamma must be a function of λ, got 2.0"),
        (lambda: from_energy(torch.neg, 0.5)(torch.tensor([0, 1.5])), "gamma is -1.5 at λ = 1.5"),
        (lambda: Chebyshev(3).fit(heat), "t must be a number"),
        (lambda: Chebyshev(3).fit([1, 2]), r"function of λ, got \[1, 2\]"),
        (lambda: Bernstein(4).sample(torch.reciprocal), "got inf at λ = 0"),
        (lambda: Bernstein(4).fit(lambda lam: lam / 0, nonnegative=True), "got inf at λ"),
        (lambda: Bernstein(5).table("impulse_band"), "even, got 5"),
        (lambda: Bernstein(4).table("notch"), "got 'notch'"),
        (lambda: degree_for(torch.log, 0.1), "got -inf at λ = 0"),
        (lambda: degree_for(heat(1), 0), "error .* got 0"),
        (lambda: degree_for(lambda lam: lam < 1, 0.01), "no degree up to 1000 reaches an error of 0.01"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("pole", [0, 1, 2])
def test_a_pole_between_the_quadrature_nodes_is_refused(pole):
    with pytest.raises(ValueError, match=f"got inf at λ = {pole}"):
        Chebyshev(10).fit(lambda lam: 1 / (lam - pole))


def test_a_complex_response_is_refused():
    with pytest.raises(ValueError, match="must be real"):
        Chebyshev(3).fit(lambda lam: torch.exp(1j * lam))


def test_a_non_negative_fit_converges_at_high_degree():
    basis, h, lam = Bernstein(200), filters.low_pass(), torch.linspace(0, 2, 99, dtype=torch.float64)
    theta = basis.fit(h, nonnegative=True)
    assert theta.min() >= 0
    assert_near(basis.response(theta, lam), h(lam), 1e-5)


def test_bern_conv_starts_from_a_design():
    lam = torch.linspace(0, 2, 9)
    assert_near(BernConv(2, 2, K=4, init=Bernstein(4).table("linear_low")).response(lam), 1 - lam / 2, 1e-6)
    with pytest.raises(TypeError, match=r"basis\.fit\(h\)"):
        BernConv(2, 2, init=heat(1))
