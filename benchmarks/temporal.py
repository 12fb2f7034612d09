"""``tgx.accelerate`` on three models of PyTorch Geometric Temporal: a training step on a traffic network."""

import copy
import runpy
import warnings
from collections.abc import Callable
from functools import partial
from importlib.metadata import distribution

import torch
from torch import Tensor
from torch.nn import Module

import tgx
from benchmarks.timing import median_times, report_ratios

NODES, EDGES, STEPS = 207, 1722, 12  # as in METR-LA
MODELS = {
    "GConvGRU": ("recurrent/gconv_gru", (2, 32, 3)),
    "GConvLSTM": ("recurrent/gconv_lstm", (2, 32, 3)),
    "STConv": ("attention/stgcn", (NODES, 2, 32, 32, 3, 3)),
}


def build(name: str) -> Module:
    """From the model's own file, as the package's other models need torch-sparse to be imported."""
    module, arguments = MODELS[name]
    file = distribution("torch-geometric-temporal").locate_file(f"torch_geometric_temporal/nn/{module}.py")
    return runpy.run_path(str(file))[name](*arguments)


def traffic(device: str) -> tuple[Tensor, Tensor, Tensor]:
    """Readings ``[batch, time, nodes, 2]``, and directed edges with weights."""
    x, edges = torch.randn(4, STEPS, NODES, 2), torch.randint(NODES, (2, EDGES))
    return x.to(device), edges.to(device), torch.rand(EDGES, device=device) + 0.1


def forecast(model: Module, x: Tensor, *graph: Tensor) -> Tensor:
    if type(model).__name__ == "STConv":
        return model(x, *graph)
    state: tuple[Tensor, ...] = ()
    for readings in x[0]:
        result = model(readings, *graph, *state)
        state = result if isinstance(result, tuple) else (result,)
    return state[0]


def training_step(model: Module, inputs: tuple[Tensor, ...]) -> Callable[[], None]:
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)

    def step() -> None:
        optimizer.zero_grad()
        forecast(model, *inputs).square().mean().backward()
        optimizer.step()

    return step


def _times(jobs: dict[str, Callable], device: str, rounds: int) -> tuple[float, ...]:
    return tuple(median_times(jobs, device, rounds).values())


def run(device: str, rounds: int) -> None:
    warnings.filterwarnings("ignore", "the graph is directed")
    print(f"A training step's time before tgx.accelerate over its time after, on {NODES} nodes")
    for name in MODELS:
        theirs, inputs = build(name).to(device), traffic(device)
        ours = tgx.accelerate(copy.deepcopy(theirs))
        torch.testing.assert_close(forecast(ours, *inputs), forecast(theirs, *inputs), atol=1e-4, rtol=1e-4)
        jobs = {"PyG": training_step(theirs, inputs), "tgx": training_step(ours, inputs)}
        report_ratios(name, partial(_times, jobs, device, rounds), device)
