"""The device and the random state of a job."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from tgx._checks import check_count

Device = str | torch.device | None


def choose_device(device: Device) -> torch.device:
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device)
    except RuntimeError:
        chosen = None
    accelerator = torch.accelerator.current_accelerator()
    if chosen is None or chosen.type not in ("cpu", "cuda", "mps", accelerator and accelerator.type):
        raise ValueError(f"unknown device {str(device)!r}: use cpu, cuda, cuda:N or mps")
    if chosen.type != "cpu" and not 0 <= (chosen.index or 0) < (count := _module(chosen).device_count()):
        kind = chosen.type.upper()
        raise ValueError(f"cannot use {device}: PyTorch finds {count or 'no'} {kind} device(s)")
    return chosen


def check_seed(seed: int) -> None:
    check_count("seed", seed, 0, 2**32 - 1)


@contextmanager
def seeded(seed: int, run: int, device: torch.device) -> Iterator[None]:
    """Give a run a random stream of its own, and put back the caller's afterwards."""
    state = int(np.random.SeedSequence([seed, run]).generate_state(1)[0])
    before = random_state(device)
    try:
        _seed(state, device)
        yield
    finally:
        restore_random_state(before, device)


def part_streams(rank: int, count: int, device: torch.device) -> None:
    """Ranks start from one stream, for equal weights. After this each draws numbers of its own."""
    if count > 1:
        _seed(int(torch.randint(2**32, (count,))[rank]), device)


def random_state(device: torch.device) -> dict[str, torch.Tensor]:
    on_gpu = {} if device.type == "cpu" else {device.type: _module(device).get_rng_state(device)}
    return {"cpu": torch.get_rng_state(), **on_gpu}


def restore_random_state(state: dict[str, torch.Tensor], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        _module(device).set_rng_state(state[device.type], device)


def _seed(state: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(state)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(state)
    elif device.type != "cpu":
        _module(device).manual_seed(state)


def _module(device: torch.device) -> Any:
    return torch.get_device_module(device)
