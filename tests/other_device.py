"""A second device for a machine that has only a CPU. It holds values, so that whole jobs run on it.

Its tensors are real ones of torch's spare backend, over the CPU's memory, and each operation runs the CPU's
kernel. Like a GPU it refuses tensors of two devices in one operation, and NumPy. Like Apple's MPS it can
refuse float64. A backend cannot be taken out of torch again, so it lives in a process of its own.
"""

import warnings
from contextlib import contextmanager, nullcontext
from functools import partial

import pytest
import torch
from torch import Tensor
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.ranks import PROCESSES

NAME = "other"
aten = torch.ops.aten
ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
INDEXING = {"index", "_index_put_impl_", "index_put_"}  # these take their indices from the CPU too
# Their results' values or sizes must reach the host.
WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "bincount", "equal", "repeat_interleave"}
WAITING |= {"_unique2", "unique_dim", "unique_consecutive", "_linalg_eigh"}

DEVICES = [
    "simulated",
    "without_float64",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")),
]


class Calls(TorchDispatchMode):
    """The operations that reach torch's dispatcher, views included."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.names.append(op.overloadpacket.__name__)
        return op(*args, **kwargs or {})


def run_on(kind, function, *args):
    """Call ``function(device, *args)`` with one of ``DEVICES``."""
    if kind == "cuda":
        return function(torch.device("cuda", 0), *args)
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch cannot simulate a device")
    torch.multiprocessing.start_processes(
        _simulate, (kind == "simulated", function, args), start_method=PROCESSES.get_start_method()
    )


def _simulate(_, has_float64, function, args):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", "tgx runs")
    backend = Backend(has_float64)
    with torch.autograd.set_multithreading_enabled(False):
        function(backend.device, *args)


class Backend(backend_registration.__dict__.get("_DummyBackendModule", object)):
    """What ``torch.other`` is. Its random numbers are the CPU's."""

    def __init__(self, has_float64):
        self.has_float64, self.recording = has_float64, None
        backend_registration._setup_privateuseone_for_python_backend(NAME, self)
        self.device = torch.device(NAME, 0)
        self.library = torch.library.Library("_", "IMPL")
        self.library.fallback(self.run, "PrivateUse1")
        self.kernels = torch.library.Library("aten", "IMPL")
        self.kernels.impl("_copy_from", self.copy, "PrivateUse1")
        self.kernels.impl(
            "convolution_overrideable", partial(self.run, aten.convolution.default), "PrivateUse1"
        )
        self.kernels.impl("convolution_backward_overrideable", self.convolve_back, "PrivateUse1")
        generator = torch.Generator
        torch.Generator = lambda device=None: generator()
        clone = torch.UntypedStorage.clone  # which deepcopy calls
        torch.UntypedStorage.clone = lambda own: (
            self.lend(clone(own.host)) if hasattr(own, "host") else clone(own)
        )

    def convolve_back(self, grad, x, weight, *options):
        return self.run(aten.convolution_backward.default, grad, x, weight, weight.shape[:1], *options)

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def manual_seed(self, seed):
        pass

    def lend(self, host):
        storage = torch._C._construct_storage_from_data_pointer(host.data_ptr(), self.device, host.nbytes())
        storage.host = host
        return storage

    def point(self, tensor, host):
        layout = host.storage_offset(), host.shape, host.stride()
        aten.set_.source_Storage_storage_offset.redispatch(
            ON_CPU, tensor, self.lend(host.untyped_storage()), *layout
        )
        return tensor

    def from_host(self, host):
        if host.dtype in (torch.float64, torch.complex128) and not self.has_float64:
            raise TypeError(f"the device {NAME} has no float64")
        return self.point(torch._C._acc.create_empty_tensor((0,), host.dtype), host)

    def to_host(self, tensor):
        if tensor.is_cpu:
            return tensor
        host = torch.empty(0, dtype=tensor.dtype, device="cpu")
        return host.set_(
            tensor.untyped_storage().host, tensor.storage_offset(), tensor.shape, tensor.stride()
        )

    def copy(self, source, target, non_blocking=False):
        if not self.has_float64 and target.dtype == torch.float64:
            raise TypeError(f"the device {NAME} cannot convert to float64")
        if self.recording is not None and source.device != target.device:
            raise RuntimeError("a captured graph copies from or to the host")
        self.launch(aten.copy_.default, (self.to_host(target), self.to_host(source)), {})
        return target

    def run(self, op, *args, **kwargs):
        name = op.overloadpacket.__name__
        if op.is_view or name in ("set_", "is_set_to"):
            return op.redispatch(ON_CPU, *args, **kwargs)

        def check(tensor):
            if tensor.device != self.device and (tensor.dim() or not tensor.is_cpu):
                raise RuntimeError(f"{op} got tensors on both {self.device} and {tensor.device}")

        _map(check, [args[0], args[2:], kwargs] if name in INDEXING else [args, kwargs])
        if self.recording is not None and _waits(name, args, kwargs):
            raise RuntimeError(f"{op} waits for the host in a captured graph")

        given = {}

        def lower(tensor):
            host = self.to_host(tensor)
            given[id(host)] = tensor, host, (host.shape, host.stride())
            return host

        def lift(host):
            return given[id(host)][0] if id(host) in given else self.from_host(host)

        args, kwargs = _map(lower, (args, kwargs))
        result = self.launch(op, args, kwargs | ({"device": "cpu"} if kwargs.get("device") else {}))
        for tensor, host, layout in given.values():
            if (host.shape, host.stride()) != layout:  # an output was resized
                self.point(tensor, host)
        return _map(lift, result)

    def launch(self, op, args, kwargs):
        slots = zip(args, op._schema.arguments, strict=False)
        has_number = any(isinstance(arg, int | float) and str(slot.type) == "Tensor" for arg, slot in slots)
        op = op.overloadpacket if has_number else op  # a wrapped number has lost its tensor on the way here
        result = op(*args, **kwargs)
        if self.recording is not None and "empty" not in str(op):
            self.recording.append((op, args, kwargs, result))
        return result


def _map(function, value):
    """Over the tensors of arguments or results, several times as fast as torch's trees."""
    if isinstance(value, dict):
        return {key: _map(function, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)([_map(function, each) for each in value])
    return function(value) if isinstance(value, Tensor) else value


def _waits(name, args, kwargs):
    if name in INDEXING:
        return any(index is not None and (index.dtype == torch.bool or index.is_cpu) for index in args[1])
    return name in WAITING and kwargs.get("output_size") is None


class Graph:
    """Replays the kernels that were launched in its capture, on the same memory and with the same numbers."""

    def __init__(self):
        self.launches, self.replays = [], 0

    @contextmanager
    def capturing(self, stream=None):
        torch.other.recording = self.launches
        yield
        torch.other.recording = None

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        if self.replays == 1:  # unlike CUDA's, this capture has run its kernels
            return
        for op, args, kwargs, result in self.launches:
            for old, new in zip(tree_leaves(result), tree_leaves(op(*args, **kwargs)), strict=True):
                if isinstance(old, Tensor) and old is not new:
                    old.copy_(new)


def imitate_cuda_graphs():
    """For the rest of this process, ``torch.cuda`` captures the simulated device's work."""
    torch.cuda.CUDAGraph, torch.cuda.graph = Graph, Graph.capturing
    torch.cuda.device = torch.cuda.stream = nullcontext
    torch.cuda.Stream = torch.cuda.synchronize = lambda: None
