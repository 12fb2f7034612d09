import itertools

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp, kstest

from tgx.datasets.fields.potentials import (
    kohn_sham_potentials,
    kohn_sham_wells,
    schrodinger_potentials,
    schrodinger_wells,
)


def assert_uniform(values, low, high):
    assert low <= values.min() <= values.max() <= high
    assert kstest(values.flatten().numpy(), "uniform", (low, high - low)).pvalue > 1e-3


def closest(centres, box):
    offsets = (centres[:, :, None] - centres[:, None]).abs()
    i, j = torch.triu_indices(centres.size(1), centres.size(1), 1)
    return torch.minimum(offsets, box - offsets).norm(dim=-1)[:, i, j].amin(1)


def by_formula(wells, box, n):
    dim = wells.centres.size(-1)
    x = np.moveaxis(np.indices((n,) * dim), 0, -1) * box / n
    v = np.zeros((len(wells.depths), *x.shape[:-1]))
    for out, centres, depths, variance in zip(v, *(part.numpy() for part in wells), strict=True):
        for image in itertools.product([-box, 0, box], repeat=dim):
            for centre, depth in zip(centres, depths, strict=True):
                out -= depth * np.exp(-((x - centre - image) ** 2).sum(-1) / (2 * variance))
    return v


@pytest.mark.parametrize(("dim", "low", "high"), [(1, 10, 40), (2, 1, 6)])
def test_schrodinger_distribution(dim, low, high):
    centres, depths, variances = schrodinger_wells(dim, 0, range(600))
    assert_uniform(variances, 2e-3, 4e-3)
    assert_uniform(depths * (2 * np.pi * variances[:, None]).sqrt(), low, high)
    assert_uniform(centres[:, 0], 0, 1)
    assert 0.05 <= closest(centres, 1).min() < 0.07


@pytest.mark.parametrize(
    ("dim", "count", "box", "gap", "sigma"), [(1, 2, 80, 8, 2), (1, 8, 80, 8, 2), (2, 2, 16, 6, 1)]
)
def test_kohn_sham_distribution(dim, count, box, gap, sigma):
    centres, depths, variances = kohn_sham_wells(dim, count, 0, range(600))
    assert variances.eq(sigma**2).all()
    assert_uniform(depths, 0.8, 1.2)
    assert_uniform(centres[:, -1], 0, box)
    assert gap <= closest(centres, box).min() < gap + 0.3


def test_1d_centres_have_the_law_of_rejection_sampling():
    rejection = closest(80 * torch.rand(10000, 4, 1, dtype=torch.float64), 80)
    ours = closest(kohn_sham_wells(1, 4, 0, range(1000)).centres, 80)
    assert ks_2samp(ours.numpy(), rejection[rejection >= 8].numpy()).pvalue > 1e-3


@pytest.mark.parametrize(("dim", "n"), [(1, 320), (2, 80)])
def test_schrodinger_formula(dim, n):
    expected = by_formula(schrodinger_wells(dim, 0, range(10)), 1, n)
    expected += 1 - expected.min(tuple(range(1, dim + 1)), keepdims=True)
    np.testing.assert_allclose(schrodinger_potentials(dim, 0, range(10)), expected, rtol=1e-11)


@pytest.mark.parametrize(("dim", "count", "box", "n"), [(1, 8, 80, 320), (2, 2, 16, 64)])
def test_kohn_sham_formula(dim, count, box, n):
    expected = by_formula(kohn_sham_wells(dim, count, 0, range(10)), box, n)
    np.testing.assert_allclose(kohn_sham_potentials(dim, count, 0, range(10)), expected, atol=1e-14)
