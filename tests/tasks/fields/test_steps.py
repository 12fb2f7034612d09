"""A captured step never waits for the host, and its replays train as eager steps do."""

import os
from contextlib import contextmanager
from copy import deepcopy

import pytest
import torch

from tests.other_device import DEVICES, Calls, Graph, imitate_cuda_graphs, run_on
from tgx.graph import cluster_tree, periodic_grid
from tgx.models import MNN, MultiscaleOperator
from tgx.tasks.fields.samples import fit_normalization
from tgx.tasks.fields.settings import OperatorSettings, resolve
from tgx.tasks.fields.steps import GraphedStep, Step
from tgx.tasks.fields.trajectories import Rollout, normalize_trajectories


def both_steps(device, tree, periodic=True, **given):
    if device.type != "cuda":
        imitate_cuda_graphs()
    x = torch.randn(12, 1, *tree.field_shape)
    data = fit_normalization(x, x.tanh()).apply(x, x.tanh()).to(device)
    model = MNN(tree, 2, 1, act="gelu").to(device)
    settings = resolve("tuned", "1d", OperatorSettings(**given), symmetric=False)
    return [kind(deepcopy(model), data, settings, periodic) for kind in (Step, GraphedStep)]


def check_replays(device):
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # which deterministic mode asks for
    grid, points = periodic_grid((16,), 2), cluster_tree(torch.rand(20, 2), 4)
    # SOAP goes past the capture of each of its parts, and past a renewal of its bases after those.
    for optimizer, loss, tree, rounds in (
        ("soap", None, grid, 6),
        ("adam", None, points, 2),
        ("nadam", "mse", grid, 2),
    ):
        steps = both_steps(device, tree, optimizer=optimizer, loss=loss)
        with deterministic(tree is points):
            for lr in [1e-3, 0.0, 3e-4] * rounds:
                batch = torch.randperm(12, device=device)[:8]
                tolerance = 1e-2 if device.type == "cuda" else 1e-6
                torch.testing.assert_close(*(step(batch, lr) for step in steps), rtol=tolerance, atol=0)


@contextmanager
def deterministic(mode):
    torch.use_deterministic_algorithms(mode)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def check_augmentation(device):
    for shape, periodic in ((16,), True), ((8, 8), True), ((8, 8), False):
        step = both_steps(device, periodic_grid(shape, 2), periodic, augment=True)[1]
        batch = torch.arange(8, device=device)
        assert len({step(batch, 0.0).item() for _ in range(7)}) == 7  # each replay draws new moves


def check_deep_rollouts(device):
    """Also after the symmetries change, which needs a new capture."""
    if device.type != "cuda":
        imitate_cuda_graphs()
    settings = resolve("deep", "2d", OperatorSettings(weight_decay=0.1, optimizer="adam"), symmetric=False)
    for tree in periodic_grid((7, 5), 1), cluster_tree(torch.rand(20, 2), 4):
        (windows,) = normalize_trajectories(
            *torch.randn(4, 5, *tree.field_shape).split([1, 4], 1), [torch.arange(4)], 2
        )[2]
        model = Rollout(MultiscaleOperator(tree, width=4, depth=1, residual=True), 2, 4).to(device)
        steps = [kind(deepcopy(model), windows.to(device), settings, True) for kind in (Step, GraphedStep)]
        for _ in range(6):
            batch = torch.randperm(12, device=device)[:8]
            torch.testing.assert_close(*(step(batch, 1e-3) for step in steps), rtol=1e-2, atol=0)
        steps[1].augment_with(
            [{"kind": "mirror", "axis": 0, "keeps_first": True, "odd": {"x": [[0, 1, 0.1]]}}]
        )
        assert len({steps[1](batch, 0.0).item() for _ in range(8)}) > 4


def check_eager_calls(device):
    step, batch = both_steps(device, periodic_grid((64,), 2))[1], torch.arange(8, device=device)
    for _ in range(8):
        step(batch, 1e-3)
    Graph.replay = lambda _: None
    with Calls() as calls:
        step(batch, 1e-3)
    assert len(calls.names) <= 6  # the batch, the gradients, their order, the rate, and two profiler marks


def check_refusals(device):
    imitate_cuda_graphs()
    x = torch.ones(3, device=device)
    for wait in lambda: x[0].item(), x.nonzero, x.tolist, lambda: x[x > 0], lambda: x.new_tensor([1.0]):
        with pytest.raises(RuntimeError, match="captured graph"), torch.cuda.graph(torch.cuda.CUDAGraph()):
            wait()


@pytest.mark.parametrize("check", [check_replays, check_augmentation, check_deep_rollouts])
@pytest.mark.parametrize("kind", DEVICES[::2])
def test_a_replayed_step_equals_an_eager_one(kind, check):
    run_on(kind, check)


def test_a_replayed_step_with_soap_makes_six_eager_calls():
    run_on("simulated", check_eager_calls)


def test_the_simulated_capture_refuses_to_wait():
    run_on("simulated", check_refusals)
