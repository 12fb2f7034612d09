"""Compress a smooth kernel's matrix into a linear multiscale network, and plot the error against the rank.

After Fan, Lin, Ying and Zepeda-Núñez, "A multiscale neural network based on hierarchical matrices" (2018).
"""

from pathlib import Path

import torch
import tyro
from matplotlib.figure import Figure

from tgx.graph import cluster_tree, periodic_grid
from tgx.models import MNN


def main(out: Path = Path("h_matrix.png"), ranks: tuple[int, ...] = (1, 2, 4, 6, 8, 12, 16)) -> None:
    torch.manual_seed(0)
    steps = torch.arange(32, dtype=torch.float64) / 32
    angle = torch.arange(1024, dtype=torch.float64) * 2 * torch.pi / 1024
    circle, scattered = torch.stack([angle.cos(), angle.sin()], 1), torch.rand(1024, 2, dtype=torch.float64)
    cases = {
        "periodic grid of 1024": (circle, periodic_grid((1024,), leaf=16)),
        "grid of 32 × 32": (torch.cartesian_prod(steps, steps), periodic_grid((32, 32), 4, boundary="zero")),
        "1024 scattered points": (scattered, cluster_tree(scattered, leaf=16)),
    }

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for name, (pos, tree) in cases.items():
        A = 1 / (0.01 + torch.cdist(pos, pos))  # smooth away from the diagonal
        v = torch.randn(64, len(pos), dtype=torch.float64)
        exact, errors = v @ A.T, []
        for rank in ranks:
            net = MNN.from_matrix(A, tree, rank).requires_grad_(False)
            u = net(v.view(-1, *tree.field_shape)).flatten(1)
            errors.append(float((u - exact).norm() / exact.norm()))
            size = sum(weight.numel() for weight in net.parameters()) / A.numel()
            print(f"{name}, rank {rank:2}: error {errors[-1]:.1e} with {size:.0%} as many numbers as A")
        axes.semilogy(ranks, errors, "o-", label=name)
    axes.set(xlabel="rank", ylabel="relative error of A v", title="A = 1 / (0.01 + |x - y|) as an H-matrix")
    axes.legend()
    figure.savefig(out, dpi=150)
    print(f"Saved {out}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
