"""Memory on a large graph: in mini-batches on one machine, and split among ranks. For Linux, on the CPU."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Literal
from unittest.mock import patch

import numpy as np
import torch
import torch.distributed as dist
import tyro
from safetensors.torch import load_file, save_file
from torch_geometric.data import Data

from benchmarks.timing import resident_mib, restart_peak
from tgx.datasets.nodes.generated import block_graph
from tgx.distributed import PartitionedLaplacian, partition
from tgx.distributed.ranks import Ranks
from tgx.graph import Laplacian
from tgx.models import BernNet
from tgx.tasks import classify

FEATURES, CLASSES, STEPS = 64, 16, 3
PROJECTED_NODES, PROJECTED_RANKS = 100_000_000, 64

Train = Callable[[Path, Ranks], None]


def write_block_graph(file: Path, nodes: int, edges: int) -> int:
    data = block_graph(nodes, 0.7, degree=edges / nodes, num_features=FEATURES)
    np.savez(file, **data.to_dict())
    return data.num_edges


def mini_batches(folder: Path, nodes: int, edges: int) -> None:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # a child's peak would include this process's
        edges = pool.submit(write_block_graph, folder / "graph.npz", nodes, edges).result()
    print(f"tgx classify, {STEPS} epochs on {nodes:,} nodes, {edges:,} edges and {FEATURES} features")
    for flags in "--precompute --K 10", "--terms-file terms.npy --K 10", "--precompute --K 0":
        line = f"-m tgx classify --graph graph.npz --device cpu --epochs {STEPS} --json {flags}"
        start = time.perf_counter()
        with subprocess.Popen([sys.executable, *line.split()], cwd=folder, stdout=subprocess.PIPE) as process:
            report = json.loads(process.stdout.read())
            peak_gib = os.wait4(process.pid, 0)[2].ru_maxrss / 2**20
        seconds = time.perf_counter() - start
        print(f"  {flags:32}accuracy {report['accuracy']:.2%} {seconds:6.0f} s {peak_gib:6.1f} GiB at most")


def write_mesh(folder: Path, side: int, count: int) -> None:
    """A triangulated square with shuffled node numbers: whole, and as each rank's nodes and their edges."""
    at = torch.randperm(side * side).view(side, side)
    pairs = (at[1:], at[:-1]), (at[:, 1:], at[:, :-1]), (at[1:, 1:], at[:-1, :-1])
    edges = torch.cat([torch.stack(pair).flatten(1) for pair in pairs], 1)
    edges = torch.cat([edges, edges.flip(0)], 1)
    x, y = torch.randn(side * side, FEATURES), torch.randint(CLASSES, (side * side,))
    save_file({"x": x, "y": y, "edge_index": edges}, folder / "whole")
    owner = partition(edges, count)
    for rank in range(count):
        nodes, incoming = (owner == rank).nonzero().flatten(), edges[:, owner[edges[1]] == rank].contiguous()
        save_file(
            {"x": x[nodes], "y": y[nodes], "edge_index": incoming, "nodes": nodes}, folder / f"part{rank}"
        )


def train_own_part(folder: Path, ranks: Ranks) -> None:
    part = load_file(folder / (f"part{ranks.rank}" if ranks.count > 1 else "whole"))
    edges = part.pop("edge_index")
    graph = PartitionedLaplacian(edges, part["nodes"]) if ranks.count > 1 else Laplacian(edges)
    model = ranks.replicate(BernNet(FEATURES, CLASSES))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(STEPS):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(part["x"], graph), part["y"]).backward()
        optimizer.step()


def train_by_classify(folder: Path, ranks: Ranks) -> None:
    classify(Data(**load_file(folder / "whole")), epochs=STEPS, device="cpu", distributed=ranks.count > 1)


def measure_rank(train: Train, folder: Path, rank: int, count: int) -> tuple[float, int]:
    """The peak MiB above the idle level, and the bytes of features received in a step."""
    torch.set_num_threads(1)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    store = folder / f"store-{train.__name__}-{count}"
    dist.init_process_group("gloo", f"file://{store}", world_size=count, rank=rank)
    torch.optim.Adam([torch.zeros(1)])  # loads the modules that any training needs
    exchange, received = dist.all_to_all_single, []

    def counted(out, *args, **kwargs):
        received.append(out.nbytes * (out.dim() == 2))
        return exchange(out, *args, **kwargs)

    idle = restart_peak()
    with patch.object(dist, "all_to_all_single", counted):
        train(folder, Ranks(True))
    dist.barrier()
    dist.destroy_process_group()
    return resident_mib("VmHWM") - idle, sum(received) // STEPS


def on_ranks(train: Train, folder: Path, count: int) -> list[float]:
    """The largest figures of any rank."""
    with ProcessPoolExecutor(count, get_context("spawn")) as pool:
        jobs = [pool.submit(measure_rank, train, folder, rank, count) for rank in range(count)]
        return [max(figures) for figures in zip(*(job.result() for job in jobs), strict=True)]


def partitions(folder: Path, side: int, count: int = 4) -> None:
    write_mesh(folder, side, count)
    print(
        f"BernNet, K = 10, {FEATURES} → {CLASSES} channels, on a mesh of {side**2:,} nodes: memory above idle"
    )
    for train in train_by_classify, train_own_part:
        (alone, _), (shared, halo) = on_ranks(train, folder, 1), on_ranks(train, folder, count)
        print(
            f"  {train.__name__:20}alone {alone:5.0f} MiB, the largest of {count} ranks "
            f"{shared:5.0f} MiB: {shared / alone:.0%}"
        )
    print(f"  The rank with the largest halo receives {halo:,} bytes in a training step")
    # A part of a surface has a boundary that grows as √nodes. A quarter has two inner sides, most parts four.
    growth = PROJECTED_NODES / PROJECTED_RANKS / (side**2 / count)
    print(
        f"  Projected, not measured: {PROJECTED_NODES:,} nodes on {PROJECTED_RANKS} ranks would take "
        f"{shared * growth / 1024:.1f} GiB a rank, and {2 * halo * math.sqrt(growth) / 1e6:.1f} MB a step"
    )


def main(
    cases: tuple[Literal["mini-batches", "partitions"], ...] = ("mini-batches", "partitions"),
    nodes: int = 2_000_000,
    edges: int = 40_000_000,
    side: int = 1000,
) -> None:
    """Train on generated graphs, in a temporary folder that needs 7 GB.

    Args:
        cases: Which to run.
        nodes: Of the graph for mini-batches.
        edges: Its edges, with each direction counted.
        side: The nodes along a side of the mesh that is partitioned.
    """
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        if "mini-batches" in cases:
            mini_batches(Path(folder), nodes, edges)
        if "partitions" in cases:
            partitions(Path(folder), side)


if __name__ == "__main__":
    tyro.cli(main)
