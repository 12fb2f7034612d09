import numpy as np
import pytest
import torch
from scipy.sparse import lil_matrix
from scipy.sparse.linalg import spsolve

from tgx.datasets import darcy2d
from tgx.datasets.fields.darcy import solve_darcy


def by_a_direct_solver(a):
    (n, m), matrix, source = a.shape, lil_matrix((a.size, a.size)), np.zeros(a.shape)
    matrix.setdiag(1)
    for i in range(1, n - 1):
        for j in range(1, m - 1):
            matrix[i * m + j, i * m + j], source[i, j] = 0, 1
            for k, l, cells in (i - 1, j, n - 1), (i + 1, j, n - 1), (i, j - 1, m - 1), (i, j + 1, m - 1):  # noqa: E741
                conductance = 2 * a[i, j] * a[k, l] / (a[i, j] + a[k, l]) * cells**2
                matrix[i * m + j, i * m + j] += conductance
                matrix[i * m + j, k * m + l] -= conductance
    return spsolve(matrix.tocsr(), source.ravel()).reshape(a.shape)


@pytest.mark.parametrize("shape", [(3, 3), (17, 17), (12, 25)])
def test_the_solver_equals_a_direct_one(shape):
    a = torch.cat([3 + 9 * torch.rand(2, *shape).round(), torch.ones(1, *shape)]).double()
    for own, u in zip(a.numpy(), solve_darcy(a), strict=True):
        np.testing.assert_allclose(u, by_a_direct_solver(own), atol=1e-10)


def test_an_even_medium_has_the_series_solution():
    odd = np.arange(1, 400, 2)
    signs = (-1.0) ** (odd // 2) / odd
    centre = 16 / np.pi**4 * (signs[:, None] * signs / (odd[:, None] ** 2 + odd**2)).sum()
    assert solve_darcy(torch.full((1, 129, 129), 3.0))[0, 64, 64] == pytest.approx(centre / 3, rel=1e-4)


def test_a_sample_is_the_same_medium_at_each_resolution(tmp_path):
    (a, u), (finer_a, finer_u) = (
        darcy2d(n, resolution=side, root=tmp_path) for n, side in ((3, 43), (4, 85))
    )
    assert a.unique().tolist() == [3, 12]
    assert torch.equal(finer_a[:3, ::2, ::2], a)
    assert (finer_u[:3, ::2, ::2] - u).norm() < 0.03 * u.norm()
    np.testing.assert_allclose(u[2], by_a_direct_solver(a[2].double().numpy()), atol=1e-8)
    assert not torch.equal(a, darcy2d(3, resolution=43, seed=1)[0])


def test_bad_sizes_and_media():
    with pytest.raises(ValueError, match="resolution"):
        darcy2d(3, resolution=2)
    with pytest.raises(ValueError, match="positive"):
        solve_darcy(torch.zeros(1, 5, 5))
