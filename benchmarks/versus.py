"""tgx's layers beside PyG's: forward and backward, in float32, from an edge_index that is new each call."""

import time
from collections.abc import Callable
from itertools import cycle

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from benchmarks.timing import check_agreement, median_times
from tgx import nn

Job = Callable[[], list[Tensor]]
GRAPHS = 3  # taken in turn, so that no call sees the graph of the call before


class GraphGRU(torch.nn.Module):
    """A recurrent cell of six ``ChebConv`` layers on one graph, as traffic models have."""

    def __init__(self, conv: type, channels: int, K: int) -> None:
        super().__init__()
        self.out_channels = channels
        self.convs = torch.nn.ModuleList(conv(channels, channels, K) for _ in range(6))

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        h, (xz, hz, xr, hr, xh, hh) = x.tanh(), self.convs
        update = torch.sigmoid(xz(x, edge_index) + hz(h, edge_index))
        reset = torch.sigmoid(xr(x, edge_index) + hr(h, edge_index))
        return update * h + (1 - update) * torch.tanh(xh(x, edge_index) + hh(h * reset, edge_index))


def jobs_of(make: Callable, edge_index: Tensor, nodes: int, channels: int, dim: int = 0) -> dict[str, Job]:
    """``make`` builds the layer from a module of layers. With ``dim``, it takes that many coordinates."""
    device = edge_index.device
    layers = {"PyG": make(pyg).to(device), "tgx": make(nn).to(device)}
    layers["PyG"].load_state_dict(layers["tgx"].state_dict())
    x = torch.randn(nodes, channels, device=device, requires_grad=True)
    grad = torch.randn(nodes, layers["tgx"].out_channels, device=device)
    graphs = [torch.randperm(nodes, device=device)[edge_index] for _ in range(GRAPHS)]
    if not dim:  # sorted, as PyG's data sets and transforms leave them
        graphs = [edges[:, (edges[0] * nodes + edges[1]).argsort()] for edges in graphs]
    u = [torch.rand(edge_index.size(1), dim, device=device)] if dim else []

    def job(layer: torch.nn.Module) -> Job:
        leaves, turns = [x, *layer.parameters()], cycle(graphs)

        def run() -> list[Tensor]:
            y = layer(x, next(turns), *u)
            return [y.detach(), *torch.autograd.grad(y, leaves, grad)]

        return run

    return {name: job(layer) for name, layer in layers.items()}


def chebyshev_jobs(edge_index: Tensor, nodes: int, channels: int, K: int) -> dict[str, Job]:
    return jobs_of(lambda module: module.ChebConv(channels, channels, K), edge_index, nodes, channels)


def gru_jobs(edge_index: Tensor, nodes: int, channels: int, K: int) -> dict[str, Job]:
    return jobs_of(lambda module: GraphGRU(module.ChebConv, channels, K), edge_index, nodes, channels)


def gaussian_jobs(edge_index: Tensor, nodes: int, channels: int, kernels: int) -> dict[str, Job]:
    return jobs_of(
        lambda module: module.GMMConv(channels, channels, 2, kernels), edge_index, nodes, channels, 2
    )


def compare(jobs: dict[str, Job], device: str, seconds: float) -> tuple[float, float]:
    """PyG's and tgx's milliseconds, from about ``seconds`` of runs, and at least one."""
    if device != "cpu":
        check_agreement(jobs["tgx"], jobs["PyG"])  # Triton compiles and tunes in the first call
    start = time.perf_counter()
    check_agreement(jobs["tgx"], jobs["PyG"])
    rounds = min(max(1, int(seconds / 2 / (time.perf_counter() - start))), 10_000)
    times = median_times(jobs, device, rounds)
    return times["PyG"], times["tgx"]
