"""Where an older CUDA would solve a batch one matrix at a time, the CPU solves it."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
import torch

from tests.other_device import run_on
from tgx._ops import devices
from tgx.datasets.fields.kohn_sham import solve_kohn_sham
from tgx.datasets.fields.potentials import kohn_sham_potentials
from tgx.tasks.soap import Soap


@contextmanager
def eigensolves():
    """The side of each stack that is solved, and whether that is on the CPU."""
    seen = set()
    with patch("torch.linalg.eigh", wraps=torch.linalg.eigh) as eigh:
        yield seen
    seen.update((call.args[0].size(-1), call.args[0].is_cpu) for call in eigh.call_args_list)


def check_places(device, largest):
    devices.LARGEST_BATCHED, has_float64 = largest, devices.float64_device(device) == device
    model = torch.nn.Sequential(torch.nn.Linear(32, 33), torch.nn.Linear(33, 257)).to(device)
    model(torch.randn(32, device=device)).sum().backward()
    with eigensolves() as solves:
        Soap(model, 0.1).step()
    assert solves == {
        (32, not has_float64),
        (33, bool(largest) or not has_float64),
        (257, not has_float64),
    }

    matrices = torch.randn(3, 40, 40)
    values, vectors = devices.batched_eigh((matrices + matrices.mT).to(device))
    assert values.device == vectors.device == device
    np.testing.assert_allclose(values.cpu(), np.linalg.eigvalsh(matrices + matrices.mT), atol=1e-5)
    np.testing.assert_allclose(
        (vectors * values[:, None] @ vectors.mT).cpu(), matrices + matrices.mT, atol=1e-5
    )

    if has_float64:
        potentials = kohn_sham_potentials(1, 2, 0, range(2))
        with eigensolves() as solves:
            densities = solve_kohn_sham(potentials.to(device), 2, 80)
        assert solves == {(49, bool(largest)), (3, False)}
        torch.testing.assert_close(densities.cpu(), solve_kohn_sham(potentials, 2, 80))


@pytest.mark.parametrize(
    ("kind", "largest"), [("simulated", 32), ("simulated", None), ("without_float64", None)]
)
def test_soap_and_the_kohn_sham_solver_solve_where_it_is_quick(kind, largest):
    run_on(kind, check_places, largest)
