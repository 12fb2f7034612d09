"""PyG's time over tgx's across sizes, as a table of every cell and a heat map.

A cell is left out where PyG's layer would hold more memory than ``gigabytes``.
"""

import csv
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import torch
import tyro
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure
from torch import Tensor

from benchmarks.timing import skewed_graph
from benchmarks.versus import chebyshev_jobs, compare, gaussian_jobs

NODES = 10, 20, 200, 800, 3200, 20_000, 200_000, 1_000_000
DEGREES = "2", "10", "100", "power law"  # the last has a mean of 10
CHANNELS = 1, 7, 24, 50, 64, 128, 512
LAYERS = {"ChebConv": (chebyshev_jobs, "K", (1, 3, 20)), "GMMConv": (gaussian_jobs, "kernels", (1, 3, 25))}
FIELDS = "layer", "size", "nodes", "degree", "channels", "pyg_ms", "tgx_ms"


def graph_of(nodes: int, degree: str) -> Tensor:
    if degree == "power law":
        return skewed_graph(nodes, 10 * nodes, "cpu")
    edges = torch.randint(nodes, (2, nodes * int(degree) // 2))
    return torch.cat([edges, edges.flip(0)], 1)


def pyg_gigabytes(layer: str, size: int, nodes: int, edges: int, channels: int) -> float:
    """Measured, roughly: its messages and their gradients, its saved terms, and its copies of the edges."""
    values = 5 * edges * size if layer == "GMMConv" else 3 * edges * (size > 1) + (size + 6) * nodes
    return (4 * values * channels + (160 + 40 * size * (layer == "GMMConv")) * edges) / 2**30


def measure(table: Path, gigabytes: float, seconds: float) -> None:
    """Cells that the table already has are not measured again."""
    is_new = not table.exists()
    done = set() if is_new else {tuple(row[:5]) for row in csv.reader(table.read_text().splitlines())}
    with table.open("a", newline="", buffering=1) as file:
        writer = csv.writer(file)
        writer.writerows([FIELDS] * is_new)
        for nodes, degree, (layer, (jobs, _, sizes)) in product(NODES, DEGREES, LAYERS.items()):
            edges = nodes * int(degree.replace("power law", "10"))
            for cell in product([layer], sizes, [nodes], [degree], CHANNELS):
                _, size, _, _, channels = cell
                if (
                    tuple(map(str, cell)) not in done
                    and pyg_gigabytes(layer, size, nodes, edges, channels) < gigabytes
                ):
                    times = compare(jobs(graph_of(nodes, degree), nodes, channels, size), "cpu", seconds)
                    writer.writerow([*cell, *(f"{each:.4g}" for each in times)])


def draw(rows: list[dict], path: Path) -> None:
    """Each square is the median over the degrees."""
    figure = Figure(figsize=(11, 5.6), layout="constrained")
    for axes, (layer, (_, name, sizes)) in zip(
        figure.subplots(2, 3, sharex=True, sharey=True), LAYERS.items(), strict=True
    ):
        for ax, size in zip(axes, sizes, strict=True):
            ratios = np.full((len(CHANNELS), len(NODES)), np.nan)
            for (i, channels), (j, nodes) in product(enumerate(CHANNELS), enumerate(NODES)):
                key = layer, str(size), str(nodes), str(channels)
                if found := [
                    row["ratio"]
                    for row in rows
                    if (row["layer"], row["size"], row["nodes"], row["channels"]) == key
                ]:
                    ratios[i, j] = ratio = np.median(found)
                    text = f"{ratio:.0f}" if ratio >= 10 else f"{ratio:.1f}"
                    ax.text(
                        j, i, text, ha="center", va="center", size=8, color="white" if ratio > 9 else "black"
                    )
            ax.imshow(np.log2(ratios), "RdBu", TwoSlopeNorm(0, -2, 5.5), origin="lower", aspect="auto")
            ax.set_xticks(
                range(len(NODES)),
                [f"{n // 10**6}M" if n >= 10**6 else f"{n // 1000}k" if n > 9999 else n for n in NODES],
                size=8,
            )
            ax.set_yticks(range(len(CHANNELS)), CHANNELS, size=8)
            ax.set_title(f"{layer}, {name} = {size}", size=10)
    figure.supxlabel("nodes", size=10)
    figure.supylabel("channels", size=10)
    figure.suptitle("How many times quicker than PyG, forward and backward")
    figure.savefig(path, dpi=100)


def main(
    table: Path = Path("sweep.csv"),
    plot: Path = Path("sweep.png"),
    gigabytes: float = 8,
    seconds: float = 0.2,
) -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    measure(table, gigabytes, seconds)
    rows = [
        row | {"ratio": float(row["pyg_ms"]) / float(row["tgx_ms"])}
        for row in csv.DictReader(table.read_text().splitlines())
    ]
    draw(rows, plot)
    for layer in LAYERS:
        own = sorted((row for row in rows if row["layer"] == layer), key=lambda row: row["ratio"])
        print(f"{layer}: {len(own)} cells, median {own[len(own) // 2]['ratio']:.1f}×. The slowest:")
        for row in own[:8]:
            print("  " + ", ".join(f"{name} {row[name]}" for name in FIELDS[1:5]) + f": {row['ratio']:.2f}×")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
