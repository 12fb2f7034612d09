import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import eigsh, spsolve

from tgx.datasets.fields.potentials import schrodinger_potentials
from tgx.datasets.fields.schrodinger import solve_schrodinger


def minus_laplacian(grid):
    axes = [sp.diags([-1.0, -1, 2, -1, -1], [1 - n, -1, 0, 1, n - 1], (n, n)) * n**2 for n in grid]
    return axes[0] if len(grid) == 1 else sp.kronsum(axes[1], axes[0])


def gradient_flow(v):
    """The paper's normalised gradient flow."""
    matrix, u = minus_laplacian(v.shape) + sp.diags(1 + v.ravel()), np.ones(v.size)
    for _ in range(1000):
        last, u = u, spsolve((matrix + sp.diags(10 * u**2)).tocsc(), u)
        u /= np.sqrt(np.mean(u**2))
        if np.abs(u - last).max() < 1e-10:
            return u.reshape(v.shape)
    raise AssertionError("the reference did not converge")


@pytest.mark.parametrize(("dim", "samples"), [(1, 250), (2, 12)])
def test_residual_and_constraints(dim, samples):
    v = schrodinger_potentials(dim, 0, range(samples))
    u = solve_schrodinger(v).flatten(1).numpy()
    hu = u @ minus_laplacian(v.shape[1:]) + v.flatten(1).numpy() * u + 10 * u**3
    energy = (u * hu).mean(1, keepdims=True)
    assert np.sqrt(((hu / energy - u) ** 2).mean(1)).max() < 1.1e-9
    assert np.abs((u**2).mean(1) - 1).max() < 1e-12
    assert u.min() > 0


@pytest.mark.parametrize(("dim", "cut"), [(1, np.s_[:]), (2, np.s_[:2, ::4, ::5]), (2, np.s_[:1, :15, :9])])
def test_equals_gradient_flow(dim, cut):
    v = schrodinger_potentials(dim, 1, range(4))[cut]
    for potential, u in zip(v.numpy(), solve_schrodinger(v).numpy(), strict=True):
        assert np.linalg.norm(u - gradient_flow(potential)) < 1e-7 * np.linalg.norm(u)


def test_is_the_lowest_state_of_its_own_hamiltonian_on_the_full_2d_grid():
    v = schrodinger_potentials(2, 2, [0])
    u = solve_schrodinger(v).numpy().ravel()
    matrix = minus_laplacian((80, 80)) + sp.diags(v.numpy().ravel() + 10 * u**2)
    lowest = eigsh(matrix.tocsc(), 1, sigma=0, v0=np.ones(6400))[1][:, 0]
    assert np.abs(80 * np.abs(lowest) - u).max() < 1e-7


def test_flat_potential():
    assert solve_schrodinger(torch.full((2, 8), -10.0)).eq(1).all()


def test_raises_short_of_the_tolerance():
    with pytest.raises(RuntimeError, match="did not reach a residual of 1e-09 in 2 steps"):
        solve_schrodinger(schrodinger_potentials(1, 0, [0]), max_steps=2)


@pytest.mark.parametrize(
    ("v", "message"),
    [
        (torch.ones(8), "must have shape"),
        (torch.ones(0, 8), "must have shape"),
        (torch.ones(1, 8) * 1j, "must be real"),
        (torch.tensor([[1, 1], [1, torch.nan]]), "potential 1 has NaN"),
    ],
)
def test_bad_potentials(v, message):
    with pytest.raises(ValueError, match=message):
        solve_schrodinger(v)
