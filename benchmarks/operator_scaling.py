"""The time and memory of a training step of the MultiscaleOperator as the grid grows. It needs Linux."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
import tyro

from benchmarks.timing import median_times, resident_mib, restart_peak
from tgx.graph import periodic_grid
from tgx.models import MultiscaleOperator

GRIDS = [(side, side) for side in (64, 128, 256, 512, 1024)] + [(side,) * 3 for side in (16, 32, 64, 96)]


def measure(grid: tuple[int, ...], batch: int, leaf: int, rounds: int) -> tuple[float, float]:
    """Milliseconds, and the peak MiB above the built network."""
    net, x = MultiscaleOperator(periodic_grid(grid, leaf, boundary="zero")), torch.randn(batch, 1, *grid)
    optimizer, before = torch.optim.Adam(net.parameters(), fused=True), restart_peak()

    def step() -> None:
        optimizer.zero_grad()
        (net(x) - x).square().mean().backward()
        optimizer.step()

    return median_times({"step": step}, "cpu", rounds)["step"], resident_mib("VmHWM") - before


def main(batch: int = 2, leaf: int = 4, rounds: int = 3) -> None:
    print(f"{'grid':>14}{'ms':>9}{'ns a point':>12}{'MiB':>7}{'bytes a point':>15}")
    for grid in GRIDS:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # or freed memory would be used again
            time, memory = fresh.submit(measure, grid, batch, leaf, rounds).result()
        points, name = batch * torch.Size(grid).numel(), " × ".join(map(str, grid))
        print(f"{name:>14}{time:9.0f}{1e6 * time / points:12.0f}{memory:7.0f}{2**20 * memory / points:15.0f}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
