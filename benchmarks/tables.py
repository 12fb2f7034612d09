"""Time ``read_graph`` on large CSV files, and measure its peak memory. Each file is read in a new process."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import tyro
from pyarrow import csv

from benchmarks.timing import resident_mib, restart_peak
from tgx.datasets import read_graph

CASES = {"integer ids": ("", True), "text ids": ("user_", True), "integer ids, no features": ("", False)}


def write_graph(folder: Path, ends: np.ndarray, nodes: int, prefix: str, has_features: bool) -> None:
    random = np.random.default_rng(1)
    ids = pa.array([f"{prefix}{node}" for node in range(nodes)])
    tables = {
        "edges": {"source": ids.take(ends[0]), "target": ids.take(ends[1])},
        "labels": {"id": ids, "label": random.integers(5, size=nodes)},
    }
    if has_features:
        tables["features"] = {"id": ids} | {f"f{i}": random.normal(size=nodes).round(4) for i in range(4)}
    for name, columns in tables.items():
        csv.write_csv(pa.table(columns), folder / f"{name}.csv", csv.WriteOptions(quoting_style="none"))


def measure(folder: Path) -> tuple[float, float, int]:
    """Seconds, MiB, and the sum of the edges' ends."""
    before, start = restart_peak(), time.perf_counter()
    data = read_graph(folder)
    return time.perf_counter() - start, resident_mib("VmHWM") - before, int(data.edge_index.sum())


def main(edges: tuple[int, ...] = (2_500_000, 10_000_000), edges_per_node: int = 10) -> None:
    print("| Edges | Case | Files | Time | Peak memory |\n|---|---|---|---|---|")
    for count in edges:
        nodes = count // edges_per_node
        ends = np.random.default_rng(0).integers(nodes, size=(2, count))
        for case, options in CASES.items():
            with TemporaryDirectory() as name, ProcessPoolExecutor(1, get_context("spawn")) as process:
                write_graph(folder := Path(name), ends, nodes, *options)
                size = sum(file.stat().st_size for file in folder.iterdir()) / 2**20
                seconds, peak, total = process.submit(measure, folder).result()
            if total != ends.sum():
                raise AssertionError("the edges that were read are not those that were written")
            print(f"| {count:,} | {case} | {size:.0f} MiB | {seconds:.1f} s | {peak:.0f} MiB |", flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
