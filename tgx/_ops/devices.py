"""Where work runs that not every device can do, or that must not follow torch's default device."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

CPU = torch.device("cpu")
# Before torch 2.12, CUDA solves a batch of larger matrices one at a time, at a millisecond or more each.
LARGEST_BATCHED = 32 if torch.__version__ < "2.12" else None
LARGEST_FOR_CPU = 256  # a GPU gains on a matrix above this size, even alone


def cpu_by_default(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Tensors that ``function`` makes with no device are on the CPU, whatever torch's default device is."""

    @wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if default_device() == CPU:  # the context slows every call of torch
            return function(*args, **kwargs)
        with CPU:
            return function(*args, **kwargs)

    return wrapped


def default_device() -> torch.device:
    """Older versions of ``torch.get_default_device`` overlook ``with torch.device(...)``."""
    return torch.empty(0).device


def float64_device(device: torch.device) -> torch.device:
    """``device``, or the CPU if it has no float64, as Apple's MPS has not."""
    return device if _has_float64(device.type) else CPU


def to_float64(tensor: Tensor) -> Tensor:
    """On its ``float64_device``."""
    return tensor.to(float64_device(tensor.device)).double()


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Rounded to float32 first, if it is float64 and the device has none."""
    if tensor.dtype == torch.float64 and float64_device(device) != device:
        tensor = tensor.float()
    return tensor.to(device)


def batched_eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """``torch.linalg.eigh`` of a stack in float64, wherever that is quick, in the stack's dtype and place."""
    is_looped = LARGEST_BATCHED is not None and LARGEST_BATCHED < matrices.size(-1) <= LARGEST_FOR_CPU
    values, vectors = torch.linalg.eigh(to_float64(matrices.cpu() if is_looped else matrices))
    return values.to(matrices.dtype).to(matrices.device), vectors.to(matrices.dtype).to(matrices.device)


def _has_float64(kind: str) -> bool:
    if kind in ("cpu", "cuda", "meta", "mps"):  # known without a probe, which a compiler could not trace
        return kind != "mps"
    try:
        torch.empty(0, dtype=torch.float64, device=kind)
    except TypeError:
        return False
    return True
