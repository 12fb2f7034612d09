"""Run the kernels' tests, the three jobs and the speed tables on a GPU, and write one report.

It ends within eight minutes. A stage that runs out of time is stopped and fails, with its output so far.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import tyro

from tgx.datasets import creatures
from tgx.datasets.nodes.generated import block_graph

CHECKOUT = Path(__file__).parents[1]
CHECK_SECONDS, ALL_SECONDS = 230, 450
TESTS = "tests/_ops tests/nn tests/graph tests/models tests/tasks tests/datasets tests/test_devices.py"
SUITES = "layers", "spectral", "multiscale"
KEPT_LINES = 150


class Stage(NamedTuple):
    """``arguments`` are Python's. A job's ``is_good`` judges its JSON, by what a CPU reaches with ease."""

    title: str
    arguments: list[str]
    is_good: Callable[[dict], bool] | None = None


class Outcome(NamedTuple):
    stage: Stage
    verdict: str
    seconds: float
    output: str


def run_stage(stage: Stage, seconds: float, **environment: str) -> Outcome:
    start, pipe = time.monotonic(), subprocess.PIPE
    process = subprocess.Popen(
        [sys.executable, "-u", *stage.arguments],
        cwd=CHECKOUT,
        env=os.environ | environment,
        stdout=pipe,
        stderr=pipe,
        text=True,
        start_new_session=True,
    )
    try:
        out, errors = process.communicate(timeout=seconds)
        passed = process.returncode == 0 and (stage.is_good is None or stage.is_good(json.loads(out)))
        verdict = "passed" if passed else "FAILED"
    except subprocess.TimeoutExpired:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with the tests' workers
        (out, errors), verdict = process.communicate(), "OUT OF TIME"
    return Outcome(stage, verdict, time.monotonic() - start, out + errors)


def checks(device: str, folder: Path) -> list[Stage]:
    np.savez(folder / "graph.npz", **block_graph(2000, 0.9).to_dict())
    shapes = creatures(10)
    np.savez(folder / "shapes.npz", pos=torch.stack([shape.pos for shape in shapes]), face=shapes[0].face.T)

    def job(line: str, *paths: str | Path) -> list[str]:
        return ["-m", "tgx", *line.split(), *map(str, paths), "--device", device, "--json"]

    written = "--root", folder, "--out"
    workers = ["--numprocesses", str(min(12, os.cpu_count() or 1))] if find_spec("xdist") else []
    return [
        Stage("Kernel tests", ["-m", "pytest", "-q", "-m", "gpu", "--tb=short", *workers, *TESTS.split()]),
        Stage(
            "Classifying nodes",
            job("classify --epochs 100 --graph", folder / "graph.npz"),
            lambda result: result["accuracy"] > 0.85,
        ),
        Stage(
            "Learning a PDE map",
            job("operator train --problem nlse1d --samples 500 --steps 300", *written, folder / "operator"),
            lambda result: result["relative_error"] < 0.01,
        ),
        Stage(
            "Matching shapes",
            job("match train --steps 150", folder / "shapes.npz", *written, folder / "matcher"),
            lambda result: result["mean_error"] < 0.2,
        ),
    ]


def report_of(heading: str, outcomes: list[Outcome]) -> str:
    lines = [f"# {heading}", "", "| Stage | Result | Seconds |", "|---|---|---|"]
    lines += [f"| {each.stage.title} | {each.verdict} | {each.seconds:.0f} |" for each in outcomes]
    for each in outcomes:
        lines += ["", f"## {each.stage.title}", "", "```", *each.output.splitlines()[-KEPT_LINES:], "```"]
    return "\n".join(lines) + "\n"


def main(report: Path = Path("gpu-report.md"), device: str = "cuda") -> int:
    """``--device cpu`` rehearses the check where there is no GPU."""
    deadline = time.monotonic() + ALL_SECONDS
    if device != "cpu" and not torch.cuda.is_available():
        sys.exit(f"There is no GPU to check: torch {torch.__version__} finds no CUDA device.")
    name = "the CPU" if device == "cpu" else torch.cuda.get_device_name(device)
    heading = f"tgx on {name}, with torch {torch.__version__}"
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(4) as pool:
        side_by_side = partial(run_stage, seconds=CHECK_SECONDS, OMP_NUM_THREADS="1")
        outcomes = list(pool.map(side_by_side, checks(device, Path(folder))))
    for number, suite in enumerate(SUITES):  # one at a time, with nothing beside them
        report.write_text(report_of(heading, outcomes), encoding="utf-8")
        stage = Stage(
            f"Speed: {suite}", f"-m benchmarks --suites {suite} --device {device} --rounds 5".split()
        )
        outcomes.append(run_stage(stage, (deadline - time.monotonic()) / (len(SUITES) - number)))
    report.write_text(report_of(heading, outcomes), encoding="utf-8")
    print(
        *(f"{each.stage.title}: {each.verdict}" for each in outcomes), f"The report is in {report}", sep="\n"
    )
    return int(any(each.verdict != "passed" for each in outcomes))


if __name__ == "__main__":
    sys.exit(tyro.cli(main, description=__doc__))
