"""The spectral layers against their baselines: forward and backward, float32, K = 10."""

import math
from collections.abc import Callable

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.utils import add_self_loops, get_laplacian

from benchmarks.timing import check_agreement, median_times, report_ratios, skewed_graph, with_backward
from tgx.filters import Bernstein
from tgx.graph import Laplacian
from tgx.nn import PolyFilter

K = 10
SIZES = [(2708, 10556, 7), (19717, 88648, 64), (19717, 886480, 64), (169343, 2315598, 40)]
GPU_SIZES = [(169343, 2315598, 128), (2_000_000, 40_000_000, 64)]
MAX_MESSAGES = {"cpu": 10**7, "cuda": 3 * 10**8}  # edges × channels beyond which message passing is left out
COMPARISONS = [
    ("term by term", "filter"),
    ("term by term", "filter from edge_index"),
    ("CSR recurrence", "filter"),
    ("20 bare products", "filter"),
    ("20 bare products in place", "filter"),
]


def term_by_term(x: Tensor, theta: Tensor, edge_index: Tensor, product: pyg.SimpleConv) -> Tensor:
    """BernNet's formula as published, in K (K + 3) / 2 rounds of messages."""
    laplacian = get_laplacian(edge_index, normalization="sym", dtype=x.dtype, num_nodes=len(x))
    complement = add_self_loops(laplacian[0], -laplacian[1], fill_value=2.0, num_nodes=len(x))
    powers = [x]
    for _ in range(K):
        powers.append(product(powers[-1], *complement))
    terms = []
    for k, term in enumerate(reversed(powers)):
        for _ in range(k):
            term = product(term, *laplacian)
        terms.append(math.comb(K, k) / 2**K * theta[k] * term)
    return sum(terms[1:], terms[0])


def csr_recurrence(x: Tensor, coef: Tensor, matrix: Tensor) -> Tensor:
    terms = [x, matrix @ x]
    y = coef[0] * x + coef[1] * terms[1]
    for c in coef[2:]:
        terms.append(2 * (matrix @ terms[-1]) - terms[-2])
        y = y + c * terms[-1]
    return y


def shifted_csr(edge_index: Tensor, nodes: int) -> Tensor:
    """L - I, with the 32-bit indices that suit MKL and cuSPARSE."""
    scale = edge_index[0].bincount(minlength=nodes).rsqrt()
    csr = torch.sparse_coo_tensor(edge_index, -scale[edge_index].prod(0), (nodes, nodes)).to_sparse_csr()
    return torch.sparse_csr_tensor(csr.crow_indices().int(), csr.col_indices().int(), csr.values(), csr.shape)


def jobs_for(edge_index: Tensor, nodes: int, channels: int) -> dict[str, Callable]:
    device = edge_index.device
    x = torch.randn(nodes, channels, device=device, requires_grad=True)
    grad, out = torch.randn_like(x), torch.empty_like(x)
    layer = PolyFilter(Bernstein(K), init=torch.rand(K + 1)).to(device)
    laplacian, matrix = Laplacian(edge_index, num_nodes=nodes), shifted_csr(edge_index, nodes)
    change, leaves = Bernstein(K).to_chebyshev().float().to(device), [x, layer.theta]

    def repeat(product: Callable[[], Tensor]) -> None:
        for _ in range(2 * K):
            product()

    jobs = {
        "filter": with_backward(lambda: layer(x, laplacian), leaves, grad),
        "filter from edge_index": with_backward(lambda: layer(x, edge_index), leaves, grad),
        "CSR recurrence": with_backward(
            lambda: csr_recurrence(x, change @ layer.theta, matrix), leaves, grad
        ),
        "20 bare products": lambda: repeat(lambda: matrix @ grad),
        "20 bare products in place": lambda: repeat(lambda: torch.addmm(out, matrix, grad, beta=0, out=out)),
    }
    check_agreement(jobs["filter"], jobs["CSR recurrence"])
    messages = edge_index.size(1) * channels
    if messages < MAX_MESSAGES[device.type]:
        product = pyg.SimpleConv()
        jobs["term by term"] = with_backward(
            lambda: term_by_term(x, layer.theta, edge_index, product), leaves, grad
        )
        check_agreement(jobs["filter from edge_index"], jobs["term by term"])
    return jobs


def report_bandwidth(nodes: int, edges: int, channels: int, milliseconds: float, device: str) -> None:
    """The least traffic of the 2K steps, against what a large copy achieves."""
    block = 4 * nodes * channels
    traffic = K * (4 * block + 6 * block + 2 * 8 * edges)  # blocks a step: 4 forward, 6 backward
    source = torch.empty(2**27, device=device).fill_(1)
    target = torch.empty_like(source)
    copy = 2 * source.nbytes / median_times({"copy": lambda: target.copy_(source)}, device, 5)["copy"]
    print(
        f"  at least {traffic / milliseconds / 1e6:.0f} GB/s, {traffic / milliseconds / copy:.0%} of a copy's"
    )


def report_saved_memory(device: str) -> None:
    nodes, edges, channels = SIZES[1]
    laplacian = Laplacian(skewed_graph(nodes, edges, device), num_nodes=nodes)
    x, sizes = torch.randn(nodes, channels, device=device, requires_grad=True), []
    print(f"Saved for the backward pass, graph included, in units of x ({nodes} nodes, {channels} channels)")
    for degree in 2, 10, 100:
        sizes.clear()
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes) or t, lambda t: t):
            PolyFilter(Bernstein(degree)).to(device)(x, laplacian)
        print(f"  K = {degree}: {sum(sizes) / x.nbytes:.2f}")


def run(device: str, rounds: int) -> None:
    on_gpu, results = device.startswith("cuda"), []
    for nodes, edges, channels in SIZES + GPU_SIZES * on_gpu:
        edge_index = skewed_graph(nodes, edges, device)
        print(f"{nodes} nodes, {edge_index.size(1)} edges, {channels} channels")
        jobs = jobs_for(edge_index, nodes, channels)
        times = median_times(jobs, device, rounds if on_gpu or edges < 500_000 else max(1, rounds // 3))
        results.append(times)
        for baseline, ours in COMPARISONS:
            if baseline in times:
                ratio = times[baseline] / times[ours]
                print(
                    f"  {baseline:26}{times[baseline]:9.1f} ms   {ours:23}{times[ours]:8.1f} ms {ratio:6.1f}×"
                )
        if on_gpu:
            report_bandwidth(nodes, edge_index.size(1), channels, times["filter"], device)
    jobs = jobs_for(skewed_graph(*SIZES[1][:2], device), SIZES[1][0], SIZES[1][2])
    pair = {name: jobs[name] for name in ("20 bare products", "filter")}
    print("20 bare products' time over the prepared filter's")
    report_ratios(
        "19717 nodes, 64 channels", lambda: tuple(median_times(pair, device, 3 * rounds).values()), device
    )
    growth = {name: results[2][name] / results[1][name] for name in ("filter", "20 bare products in place")}
    ours, bare = growth.values()
    print(f"Ten times the edges: filter {ours:.1f}×, bare products {bare:.1f}×, ratio {ours / bare:.2f}")
    report_saved_memory(device)
