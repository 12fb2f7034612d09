import numpy as np
import pytest
import torch

from tests.oracles import assert_near, basis_values
from tgx.filters import Bernstein, Chebyshev

LAM = torch.linspace(0, 2, 201, dtype=torch.float64)
each_basis = pytest.mark.parametrize("basis", [Bernstein, Chebyshev])


@each_basis
@pytest.mark.parametrize("K", [0, 1, 2, 10, 200, 1000])
def test_response_and_change_of_basis_match_scipy(basis, K):
    theta = torch.randn(K + 1, 3, dtype=torch.float64)
    expected = basis_values(basis.__name__, K, LAM) @ theta
    assert_near(basis(K).response(theta, LAM), expected, 1e-10)
    assert_near(basis_values("Chebyshev", K, LAM) @ basis(K).to_chebyshev() @ theta, expected, 1e-10)
    assert_near(basis(K).response(basis(K).all_pass(), LAM), torch.ones_like(LAM), 1e-12)


@each_basis
def test_response_keeps_shapes_and_dtypes_and_is_differentiable(basis):
    assert basis(2).response(torch.ones(3), 0.5).shape == ()
    assert basis(2).response(torch.ones(3, 1), torch.ones(4, 5)).shape == (4, 5, 1)
    assert basis(2).response(torch.ones(3), torch.arange(3)).dtype == torch.float32
    assert basis(2).response(torch.ones(3), LAM).dtype == torch.float64
    theta = torch.randn(4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(basis(3).response, (theta, LAM[::100].clone().requires_grad_()))


@each_basis
def test_fit_is_least_squares(basis):
    def comb(lam):
        return (torch.pi * lam).sin().abs()

    fine = (torch.arange(20000, dtype=torch.float64) + 0.5) / 10000
    best = np.polynomial.Legendre.fit(fine.numpy(), comb(fine).numpy(), 10)
    theta = basis(10).fit(comb)
    assert theta.dtype == torch.float64
    assert_near(basis(10).response(theta, LAM), torch.from_numpy(best(LAM.numpy())), 1e-4)


@each_basis
@pytest.mark.parametrize("K", [30, 200])
def test_fit_recovers_a_smooth_response_at_high_degree(basis, K):
    assert_near(basis(K).response(basis(K).fit(lambda lam: (-3 * lam).exp()), LAM), (-3 * LAM).exp(), 1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Bernstein(-1), "got -1"),
        (lambda: Chebyshev(2.5), "got 2.5"),
        (lambda: Bernstein(10**9), "0 to 1,000"),
        (lambda: Bernstein(2).response(torch.ones(4), LAM), r"3 coefficients.*\[4\]"),
        (lambda: Bernstein(2).fit(lambda lam: (lam - 1).log()), "got nan at λ"),
        (lambda: Bernstein(2).fit(lambda lam: lam[:3]), r"got shape \[3\]"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
