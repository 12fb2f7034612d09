"""The choice among a kernel's three paths, and among the three ways to call it."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from importlib.util import find_spec
from typing import Any, Literal
from warnings import filterwarnings, warn

import torch
from torch import Tensor
from torch.nn import Parameter

from tgx._internals import has_memory, is_recording, is_transforming
from tgx._ops.engine import library

Path = Literal["reference", "cpu", "triton"]

HAS_TRITON = find_spec("triton") is not None
OLDEST_GPU = 7, 0
# For a custom op that waits for the device: from torch 2.8 on, this keeps it out of compiled CUDA graphs.
WAITS: dict[str, Any] = (
    {"tags": [torch.Tag.cudagraph_unsafe]} if hasattr(torch.Tag, "cudagraph_unsafe") else {}
)
_CPU = torch.device("cpu")
_PLAIN_TYPES = frozenset([Tensor, Parameter, type(None)])
_forced: Path | None = None  # not thread-local: CUDA runs backward passes on other threads

# The tracer warns of each check of a shape. The tests show that no size or branch is frozen in by them.
filterwarnings("ignore", category=torch.jit.TracerWarning, module=r"tgx\.")


def choose_path(device: torch.device) -> Path:
    return _forced or _path_of(device)


@cache  # so that it warns once
def _path_of(device: torch.device) -> Path:
    fault = library.find_engine().fault if device.type == "cpu" else _triton_fault(device)
    if fault is None:
        return "cpu" if device.type == "cpu" else "triton"
    warn(f"tgx runs its slow reference kernels on {device}: {fault}", stacklevel=1)
    return "reference"


def _triton_fault(device: torch.device) -> str | None:
    if device.type != "cuda":
        return "its GPU kernels need CUDA"
    if not HAS_TRITON:
        return "Triton is not installed"
    if (capability := torch.cuda.get_device_capability(device)) < OLDEST_GPU:
        return "Triton needs compute capability {}.{}, and this GPU has {}.{}".format(
            *OLDEST_GPU, *capability
        )
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        return "Triton needs a C compiler: install gcc, or name one in CC"
    try:
        from tgx._ops.gpu_kernels import store_one
        from tgx._ops.gpu_launch import Launcher

        Launcher(store_one)((1,), torch.empty(1, dtype=torch.float32, device=device))
    except torch.OutOfMemoryError:
        raise  # which may pass, and so must not be remembered
    except Exception as error:  # such as a missing Python.h, or a ptxas that no longer knows this GPU
        return f"Triton cannot run a kernel: {error}"
    return None


def describe_gpu() -> tuple[Path | None, str]:
    """The path that the GPU's tensors would take, and its name or why there is no better path."""
    if not (torch.cuda.is_available() or torch.backends.mps.is_available()):
        return None, "torch finds no CUDA device"
    fault = _triton_fault(torch.device("cuda" if torch.cuda.is_available() else "mps"))
    return ("reference", fault) if fault else ("triton", torch.cuda.get_device_name())


def is_compiled(tensor: Tensor) -> bool:
    """Whether the compiled engine serves this tensor's device."""
    return tensor.is_cpu and (_forced or _path_of(_CPU)) == "cpu"


def is_capturing(tensor: Tensor) -> bool:
    """Whether a CUDA graph is being captured, in which nothing may wait for the device."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def check_may_wait(tensor: Tensor, prepared: str) -> None:
    if is_capturing(tensor):
        raise RuntimeError(
            "a CUDA graph cannot capture the checks of a plain edge_index, which wait for the GPU: "
            f"build a {prepared} first, and give the layer that"
        )


def is_eager(x: Tensor, *others: Any) -> bool:
    """Whether a call may bypass ``torch.library``, whose wrappers take longer than a small layer's work."""
    if torch.compiler.is_compiling() or is_recording() or is_transforming():
        return False
    return _PLAIN_TYPES.issuperset(map(type, others)) and type(x) in _PLAIN_TYPES and has_memory(x)


def is_portable() -> bool:
    """Whether TorchScript's tracer or an ONNX exporter is at work, whose result must run without tgx."""
    return torch.onnx.is_in_onnx_export() if torch.compiler.is_compiling() else torch.jit.is_tracing()


def needs_plain_torch() -> bool:
    """The same, or whether ``torch.func`` or forward-mode AD is, to which custom ops give zero tangents."""
    if is_portable():
        return True
    if torch.compiler.is_compiling():
        return False
    if active := is_transforming():
        warn(
            "under torch.func and forward-mode AD, tgx runs plain torch instead of its kernels", stacklevel=1
        )
    return active


def needs_graph(grad: Tensor) -> bool:
    """Whether a backward pass is itself differentiated, traced or batched, so that it must use ``regrad``."""
    return torch.is_grad_enabled() or not is_eager(grad)


def regrad(
    function: Callable[..., Tensor], inputs: Sequence[Any], needs: Sequence[bool], grad: Tensor
) -> list[Tensor | None]:
    """The gradients of ``function(*inputs)``, from running it again under autograd."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases, so that the derivatives are partial even if one input was computed from another.
        inputs = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        wanted = [tensor for tensor, needed in zip(inputs, needs, strict=True) if needed]
        y = function(*inputs)
        found = iter(torch.autograd.grad(y, wanted, grad, create_graph=create_graph, allow_unused=True))
    return [next(found) if needed else None for needed in needs]


def no_autocast(tensor: Tensor) -> AbstractContextManager:
    kind = "cpu" if tensor.is_cpu else tensor.device.type
    is_on = (kind == "cpu" or torch.amp.is_autocast_available(kind)) and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if is_on else nullcontext()


def cast(tensor: Any, dtype: torch.dtype) -> Any:
    """``to`` is an operation even where it changes nothing, and a small call is made of few."""
    return tensor if tensor is None or tensor.dtype == dtype else tensor.to(dtype)


def widened_dtype(tensor: Tensor) -> torch.dtype:
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


@contextmanager
def force_path(path: Path) -> Iterator[None]:
    """Run every kernel on one path, for tests and benchmarks."""
    global _forced
    before, _forced = _forced, path
    try:
        yield
    finally:
        _forced = before
