"""The choice among a kernel's three paths."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Literal
from warnings import warn

import torch

from tgx._internals import is_transforming

Path = Literal["reference", "cpu", "triton"]

_HAS_TRITON = find_spec("triton") is not None
_forced: Path | None = None  # not thread-local: CUDA runs backward passes on other threads


def choose_path(device: torch.device) -> Path:
    if _forced is not None:
        return _forced
    if device.type == "cpu":
        return "cpu"
    if device.type == "cuda" and _HAS_TRITON:
        return "triton"
    warn(
        f"tgx runs its slow reference kernels on {device}: its GPU kernels need CUDA and Triton", stacklevel=2
    )
    return "reference"


def needs_plain_torch() -> bool:
    """Whether ``torch.func`` or forward-mode AD is at work. Custom ops would give them zero tangents."""
    if torch.compiler.is_compiling():
        return False
    if active := is_transforming():
        warn(
            "under torch.func and forward-mode AD, tgx runs plain torch instead of its kernels", stacklevel=1
        )
    return active


@contextmanager
def force_path(path: Path) -> Iterator[None]:
    """Run every kernel on one path, for tests and benchmarks."""
    global _forced
    before, _forced = _forced, path
    try:
        yield
    finally:
        _forced = before
