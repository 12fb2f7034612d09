import numpy as np
import pytest
import torch
from scipy.linalg import circulant, eigh
from scipy.sparse.linalg import LinearOperator, eigsh

from tgx.datasets.fields.kohn_sham import solve_kohn_sham
from tgx.datasets.fields.potentials import Wells, kohn_sham_potentials, sum_wells


def kinetic(n, box):
    return circulant(np.fft.ifft((2 * np.pi * np.fft.fftfreq(n, box / n)) ** 2 / 2).real)


def reference(v, states, box):
    if v.ndim == 1:
        psi = eigh(kinetic(len(v), box) + np.diag(v), subset_by_index=(0, states - 1))[1]
    else:
        rows, columns = (kinetic(n, box) for n in v.shape)

        def apply(x):
            x = x.reshape(v.shape)
            return rows @ x + x @ columns + v * x

        start = np.random.default_rng(0).normal(size=v.size)
        psi = eigsh(LinearOperator((v.size, v.size), apply), states, which="SA", v0=start, tol=1e-11)[1]
    return (psi**2).sum(1).reshape(v.shape) * v.size / box**v.ndim


def checked(v, states, box):
    rho = solve_kohn_sham(v, states, box).numpy()
    for potential, density in zip(v.numpy(), rho, strict=True):
        error = density - reference(potential, states, box)
        assert np.linalg.norm(error) < 1e-7 * np.linalg.norm(density)
        assert density.mean() * box**density.ndim == pytest.approx(states, rel=1e-12)
    return rho


def two_wells(centres, depths):
    return sum_wells(Wells(*(torch.tensor([x]).double() for x in (centres, depths, 4))), 80, 320)


@pytest.mark.parametrize("wells", [1, 2, 5, 8])
def test_equals_dense_solve_in_1d(wells):
    checked(kohn_sham_potentials(1, wells, 0, range(8)), wells, 80)


@pytest.mark.parametrize("cut", [np.s_[:], np.s_[:1, ::2, ::3]])
def test_equals_lanczos_in_2d(cut):
    checked(kohn_sham_potentials(2, 2, 0, range(2))[cut], 2, 16)


@pytest.mark.parametrize(("dim", "box"), [(1, 80), (2, 16)])
def test_residual_of_a_single_state(dim, box):
    v = kohn_sham_potentials(dim, 1, 0, range(3))
    matrix = kinetic(v.size(1), box)
    for potential, psi in zip(v.numpy(), solve_kohn_sham(v, 1, box).sqrt().numpy(), strict=True):
        psi = psi / np.linalg.norm(psi)
        h_psi = potential * psi + matrix @ psi + (psi @ matrix if dim == 2 else 0)
        assert np.linalg.norm(h_psi - (psi * h_psi).sum() * psi) < 1e-7


def test_degenerate_occupied_states():
    checked(two_wells([[20], [60]], [1, 1]), 2, 80)


def test_both_states_in_one_well():
    rho = checked(two_wells([[20], [60]], [1.2, 0.6]), 2, 80)
    assert rho[0, :160].sum() / 4 == pytest.approx(2, abs=1e-4)


def test_small_gap_above_the_occupied_states():
    checked(two_wells([[20], [53]], [1, 1.0001]), 1, 80)


def test_raises_short_of_the_tolerance():
    with pytest.raises(RuntimeError, match="did not reach a residual"):
        solve_kohn_sham(kohn_sham_potentials(1, 2, 0, [0]), 2, 80, max_steps=1)


def test_raises_where_the_wells_are_too_deep():
    with pytest.raises(RuntimeError, match="too deep"):
        solve_kohn_sham(1000 * kohn_sham_potentials(1, 2, 0, [0]), 2, 80)


@pytest.mark.parametrize(
    ("shape", "states", "box", "message"),
    [((8,), 1, 1, "shape"), ((1, 8), 0, 1, "states"), ((1, 8), 8, 1, "states"), ((1, 8), 1, 0, "box")],
)
def test_bad_arguments(shape, states, box, message):
    with pytest.raises(ValueError, match=message):
        solve_kohn_sham(torch.zeros(shape), states, box)
