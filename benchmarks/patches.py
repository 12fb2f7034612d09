"""GMMConv against PyG's: forward and backward, float32, from a plain ``edge_index``."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from benchmarks.timing import (
    check_agreement,
    median_times,
    resident_mib,
    restart_peak,
    skewed_graph,
    with_backward,
)
from tgx.nn import GMMConv


class Case(NamedTuple):
    nodes: int
    degree: float
    kernels: int = 25
    in_channels: int = 64
    out_channels: int = 64
    graphs: int = 1
    first_layer: bool = False  # its features need no gradient
    aggr: str = "mean"


CASES = {
    "6890 nodes, degree 6": Case(6890, 6),
    "6890 nodes, degree 32": Case(6890, 32),
    "6890 nodes, degree 6, max": Case(6890, 6, aggr="max"),
    "Cora's size, 3 kernels, 1433 → 16": Case(2708, 3.9, 3, 1433, 16, first_layer=True),
    "64 graphs of 75 nodes, 1 → 32": Case(75, 8, 25, 1, 32, graphs=64, first_layer=True),
    "64 graphs of 75 nodes, 32 → 64": Case(75, 8, 25, 32, 64, graphs=64),
}
LARGE = Case(200_000, 32)


def make_job(case: Case, layer_type: type, device: str) -> Callable[[], list[Tensor]]:
    torch.manual_seed(0)
    parts = [skewed_graph(case.nodes, int(case.nodes * case.degree), device) for _ in range(case.graphs)]
    edge_index = torch.cat([part + i * case.nodes for i, part in enumerate(parts)], dim=1)
    nodes, sizes = case.nodes * case.graphs, (case.in_channels, case.out_channels, 2, case.kernels)
    x = torch.randn(nodes, case.in_channels, device=device, requires_grad=not case.first_layer)
    u, grad = (
        torch.rand(edge_index.size(1), 2, device=device),
        torch.randn(nodes, case.out_channels, device=device),
    )
    start, layer = GMMConv(*sizes).state_dict(), layer_type(*sizes, aggr=case.aggr).to(device)
    layer.load_state_dict(start)
    leaves = [tensor for tensor in (x, *layer.parameters()) if tensor.requires_grad]
    return with_backward(lambda: layer(x, edge_index, u), leaves, grad)


def measure_peak(case: Case, layer_type: type, device: str) -> tuple[float, float]:
    """The MiB that one step adds at its peak, and that peak itself."""
    make_job(Case(100, 4), layer_type, device)()  # load the libraries first
    job = make_job(case, layer_type, device)
    if device.startswith("cuda"):
        before = torch.cuda.memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)
        job()
        return (torch.cuda.max_memory_allocated(device) - before) / 2**20, torch.cuda.max_memory_allocated(
            device
        ) / 2**20
    before = restart_peak()
    job()
    return resident_mib("VmHWM") - before, resident_mib("VmHWM")


def peak_mib(case: Case, layer_type: type, device: str) -> tuple[float, float]:
    """In a new process, whose heap has no free memory to hide the step in."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure_peak, case, layer_type, device).result()


def run(device: str, rounds: int) -> None:
    print("GMMConv, with 25 kernels and 64 → 64 channels unless stated")
    for name, case in CASES.items():
        jobs = {"PyG": make_job(case, pyg.GMMConv, device), "tgx": make_job(case, GMMConv, device)}
        check_agreement(jobs["tgx"], jobs["PyG"])
        times = median_times(jobs, device, max(1, rounds // 3) if case.nodes > 5000 else rounds)
        theirs, ours = times.values()
        print(f"  {name:36}PyG{theirs:8.1f} ms   tgx{ours:7.1f} ms {theirs / ours:6.1f}×")
    if not device.startswith("cuda") and not Path("/proc/self/clear_refs").exists():
        print("Peak memory is measured on Linux and on GPUs only")
        return
    print("Peak memory of a step")
    for name, case in list(CASES.items())[:2]:
        theirs, ours = (peak_mib(case, layer_type, device)[0] for layer_type in (pyg.GMMConv, GMMConv))
        print(f"  {name:36}PyG{theirs:7.0f} MiB   tgx{ours:6.0f} MiB   1/{theirs / ours:.0f}")
    step, total = peak_mib(LARGE, GMMConv, device)
    print(f"  {LARGE.nodes} nodes, degree {LARGE.degree}: {step:.0f} MiB, and {total:.0f} MiB in all")
