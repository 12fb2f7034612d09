import math

import pytest
import torch

from tgx.mesh.signatures import heat_signature, wave_signature
from tgx.mesh.spectrum import Spectrum

STIFFNESS = torch.tensor([[1, -1, 0], [-1, 3, -2], [0, -2, 2]], dtype=torch.float64)
MASS = torch.tensor([0.5, 1, 2], dtype=torch.float64)


@pytest.fixture
def path():
    values, vectors = torch.linalg.eigh(STIFFNESS / MASS.outer(MASS).sqrt())
    values[0] = 0
    return Spectrum(values, vectors / MASS[:, None].sqrt(), MASS)


def test_heat_signature_is_the_heat_kernels_diagonal(path):
    times = [0, 0.3, 40]
    expected = [torch.linalg.matrix_exp(-t * STIFFNESS / MASS[:, None]).diagonal() / MASS for t in times]
    torch.testing.assert_close(heat_signature(path, times), torch.stack(expected, 1))


def test_wave_signature_is_a_weighted_mean_without_the_constant(path):
    low, high = path.values[1:].log().tolist()
    first, second = path.vectors.T[1:] ** 2
    weight = math.exp(-((high - low) ** 2) / (2 * 0.7**2))
    expected = [(first + weight * second) / (1 + weight), (first + second) / 2, second]
    torch.testing.assert_close(
        wave_signature(path, [low, (low + high) / 2, 500], 0.7), torch.stack(expected, 1)
    )
    constant = Spectrum(path.values[:1], path.vectors[:, :1], MASS)
    assert wave_signature(constant, [1], 1).tolist() == [[0]] * 3


def test_bad_samples(path):
    with pytest.raises(ValueError, match="times must not be negative, got -1"):
        heat_signature(path, [-1])
    with pytest.raises(ValueError, match=r"energies must be .* got \[nan\]"):
        wave_signature(path, [math.nan], 1)
    with pytest.raises(ValueError, match=r"sigma must be .* got 0"):
        wave_signature(path, [1], 0)
