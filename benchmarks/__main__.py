"""Print tgx's speed and memory as ratios to baselines that are measured in the same run."""

import warnings
from importlib import import_module
from typing import Literal, get_args

import torch
import torch_geometric
import tyro

Suite = Literal["layers", "spectral", "filters", "patches", "multiscale", "meshes", "temporal"]


def main(suites: tuple[Suite, ...] = get_args(Suite), device: str | None = None, rounds: int = 9) -> None:
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    name = (
        torch.cuda.get_device_name(device)
        if device.startswith("cuda")
        else f"{torch.get_num_threads()} threads"
    )
    print(f"{device} ({name}), torch {torch.__version__}, PyG {torch_geometric.__version__}")
    warnings.filterwarnings("ignore", "Sparse")
    for suite in suites:
        torch.manual_seed(0)
        import_module(f"benchmarks.{suite}").run(device, rounds)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
