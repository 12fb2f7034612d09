"""Timing, memory and test graphs for the benchmarks."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric.utils import remove_self_loops, to_undirected


def median_times(jobs: dict[str, Callable[[], object]], device: str, rounds: int) -> dict[str, float]:
    """Milliseconds for each job. The jobs take turns, so that a drifting machine slows all alike."""
    wait = torch.cuda.synchronize if device.startswith("cuda") else lambda: None
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            job()  # bring back the caches and the heap that the other jobs disturbed
            wait()
            start = time.perf_counter()
            job()
            wait()
            times[name].append(1e3 * (time.perf_counter() - start))
    return {name: statistics.median(values) for name, values in times.items()}


def report_ratios(title: str, measure: Callable[[], tuple[float, float]], device: str) -> None:
    """Print the baseline's milliseconds over ours, on one thread and on all of them or, on a GPU, once."""
    most, cells = torch.get_num_threads(), []
    for threads in sorted({1, most}) if device == "cpu" else [most]:
        torch.set_num_threads(threads)
        theirs, ours = measure()
        where = f"{threads} thread{'s' * (threads > 1)}" if device == "cpu" else device
        cells.append(f"{where}: {theirs:8.2f} / {ours:7.2f} ms {theirs / ours:6.2f}×")
    print(f"  {title:52}", *cells, sep="   ")


def resident_mib(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def restart_peak() -> float:
    """Restart Linux's high-water mark, ``VmHWM``, and return the MiB that it starts from."""
    Path("/proc/self/clear_refs").write_text("5")
    return resident_mib("VmRSS")


def with_backward(
    forward: Callable[[], Tensor], leaves: list[Tensor], grad: Tensor
) -> Callable[[], list[Tensor]]:
    """A job that gives the output and the gradients of ``leaves``."""

    def job() -> list[Tensor]:
        y = forward()
        return [y.detach(), *torch.autograd.grad(y, leaves, grad)]

    return job


def check_agreement(ours: Callable[[], list[Tensor]], baseline: Callable[[], list[Tensor]]) -> None:
    """A ratio means something only if both sides compute the same."""
    for got, expected in zip(ours(), baseline(), strict=True):
        error = float((got - expected).norm() / expected.norm().clamp(min=1e-30))
        if not error < 1e-3:
            raise AssertionError(f"tgx and its baseline differ by {error:.1e}")


def skewed_graph(nodes: int, edges: int, device: str) -> Tensor:
    """An undirected graph with a heavy tail of degrees and no locality, the hard case for a cache."""
    ends = (torch.rand(2, edges // 2, dtype=torch.float64) ** 2 * nodes).long()
    return to_undirected(remove_self_loops(torch.randperm(nodes)[ends])[0], num_nodes=nodes).to(device)
