"""GeodesicPolar against potpourri3d's log map, on irregular spheres with about 35 neighbours a patch."""

import math
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import ConvexHull
from torch_geometric.data import Data

from benchmarks.timing import median_times, resident_mib, restart_peak
from tgx._checks import require
from tgx.mesh.surface import wind_consistently
from tgx.transforms.geodesic_polar import GeodesicPolar

SIZES = (10_000, 30_000, 100_000)
SOURCES = 50


def make_case(vertices: int, device: str) -> tuple[Data, GeodesicPolar]:
    """Random points, stretched by a bumpy height so that many of them are saddles, as on a scan."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(vertices, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    face = torch.from_numpy(ConvexHull(points).simplices.T).long()
    pos = torch.from_numpy(points * (1 + 0.2 * np.sin(5 * points).prod(1, keepdims=True)))
    mesh = Data(pos=pos.float(), face=wind_consistently(pos, face, outward=True)).to(device)
    return mesh, GeodesicPolar(math.sqrt(4.3 * 35 / vertices))


def log_map_ms(mesh: Data, patches: Data, radius: float) -> tuple[float, float]:
    """The time for all vertices, scaled from a sample, and the median relative difference in rho."""
    pos, face = mesh.pos.double().cpu().numpy(), mesh.face.T.cpu().numpy()
    solver = require("potpourri3d").MeshVectorHeatSolver(pos, face)
    solver.compute_log_map(0, "AffineLocal")  # factorises
    start = time.perf_counter()
    maps = [solver.compute_log_map(source, "AffineLocal") for source in range(SOURCES)]
    elapsed = time.perf_counter() - start
    source, target = patches.edge_index.cpu().numpy()
    mine = target < SOURCES
    theirs = np.linalg.norm(np.stack(maps)[target[mine], source[mine]], axis=1)
    ours = radius * patches.edge_attr[:, 0].cpu().numpy()[mine]
    return 1e3 * elapsed * len(pos) / SOURCES, float(np.median(abs(theirs / ours - 1)))


def measure_peak(mesh: Data, transform: GeodesicPolar, device: str) -> float:
    small, warm_up = make_case(100, device)
    warm_up(small)
    mesh = mesh.to(device)
    if device.startswith("cuda"):
        before = torch.cuda.memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)
        transform(mesh)
        return (torch.cuda.max_memory_allocated(device) - before) / 2**20
    before = restart_peak()
    transform(mesh)
    return resident_mib("VmHWM") - before


def peak_mib(mesh: Data, transform: GeodesicPolar, device: str) -> float:
    """In a new process, whose heap has no free memory to hide the work in."""
    if not device.startswith("cuda") and not Path("/proc/self/clear_refs").exists():
        return math.nan
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure_peak, mesh.clone().cpu(), transform, device).result()


def report(vertices: int, device: str, rounds: int) -> None:
    mesh, transform = make_case(vertices, device)
    patches = transform(mesh)
    ours = median_times({"tgx": lambda: transform(mesh)}, device, max(1, rounds // 3))["tgx"]
    peak = peak_mib(mesh, transform, device)
    print(
        f"  {vertices:6} vertices, {patches.num_edges / vertices:.0f} a patch{ours:7.0f} ms{peak:6.0f} MiB"
        f"   a vertex:{1e3 * ours / vertices:4.0f} µs{1024 * peak / vertices:5.1f} KiB"
    )
    if vertices == SIZES[0]:
        theirs, difference = log_map_ms(mesh, patches, transform.radius)
        print(
            f"    potpourri3d's AffineLocal on the CPU, scaled from {SOURCES} sources, set-up left out: "
            f"{theirs / 1e3:.0f} s, {theirs / ours:.0f}×; median difference in rho {difference:.1%}"
        )


def run(device: str, rounds: int) -> None:
    print("GeodesicPolar on a bumpy sphere of random points: time and peak memory")
    for vertices in SIZES:
        report(vertices, device, rounds)
