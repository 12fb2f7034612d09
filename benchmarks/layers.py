"""``ChebConv`` and ``GMMConv`` against PyG's, from molecules and sensor networks to meshes."""

import torch

from benchmarks.timing import report_ratios, skewed_graph
from benchmarks.versus import chebyshev_jobs, compare, gaussian_jobs, gru_jobs

CHEBYSHEV = [
    (20, 100, 32, 3),
    (207, 1722, 32, 3),
    (800, 1700, 64, 3),
    (2708, 10556, 64, 3),
    (19717, 88648, 64, 10),
]
GAUSSIAN = [(25, 2, 3), (800, 2, 3), (3200, 2, 3), (6890, 6, 25), (6890, 32, 25)]


def run(device: str, rounds: int) -> None:
    def report(title: str, jobs: dict) -> None:
        report_ratios(title, lambda: compare(jobs, device, rounds / 3), device)

    print("PyG's time over tgx's, forward and backward, from a new edge_index")
    for nodes, edges, channels, K in CHEBYSHEV:
        jobs = chebyshev_jobs(skewed_graph(nodes, edges, device), nodes, channels, K)
        report(f"ChebConv, {nodes} nodes, {channels} channels, K = {K}", jobs)
    for nodes, edges, channels, K in CHEBYSHEV[:2]:
        report(
            f"A graph GRU of six, {nodes} nodes",
            gru_jobs(skewed_graph(nodes, edges, device), nodes, channels, K),
        )
    for nodes, degree, kernels in GAUSSIAN:
        jobs = gaussian_jobs(torch.randint(nodes, (2, nodes * degree), device=device), nodes, 64, kernels)
        report(f"GMMConv, {nodes} nodes of degree {degree}, {kernels} kernels", jobs)
