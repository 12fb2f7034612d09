"""Every read of a private name of torch or PyG. tests/test_internals.py fails if one of them goes away."""

import ctypes
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules import module as all_modules
from torch.utils._pytree import SequenceKey, register_pytree_node

__all__ = ["SequenceKey", "register_pytree_node"]

_MODES = torch._C._TorchDispatchModeKey
_TRACERS = _MODES.PROXY, _MODES.FAKE, _MODES.FUNCTIONAL


def copy_each(targets: list[Tensor], sources: list[Tensor]) -> None:
    """In one call, and on a GPU in one launch."""
    torch._foreach_copy_(targets, sources)


def scale_each(targets: list[Tensor], factor: float) -> None:
    torch._foreach_mul_(targets, factor)


def subtract_each(targets: list[Tensor], amounts: list[Tensor]) -> None:
    torch._foreach_sub_(targets, amounts)


def has_hooks(module: Module, globally: bool = True) -> bool:
    """Whether calling the module would run a hook, or a ``forward`` that was set on the instance."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
    ) or (
        globally
        and bool(
            all_modules._global_forward_hooks
            or all_modules._global_forward_pre_hooks
            or all_modules._global_backward_hooks
            or all_modules._global_backward_pre_hooks
        )
    )


def has_edge_hooks(layer: Any) -> bool:
    """Whether a ``MessagePassing`` layer's ``propagate`` would run one."""
    return bool(
        layer._propagate_forward_pre_hooks
        or layer._propagate_forward_hooks
        or layer._message_forward_pre_hooks
        or layer._message_forward_hooks
        or layer._aggregate_forward_pre_hooks
        or layer._aggregate_forward_hooks
    )


def drop_lazy_hook(layer: Module) -> None:
    """The one with which PyG's ``GMMConv`` would size its parameters."""
    if hook := vars(layer).pop("_hook", None):
        hook.remove()


def explainer_masks(layer: Any) -> tuple[Tensor | None, Tensor | None]:
    """The edge mask, and which of the explained edges are not loops."""
    return layer._edge_mask, layer._loop_mask


def is_transforming() -> bool:
    """Whether ``torch.func`` or forward-mode AD is at work."""
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def is_recording() -> bool:
    """Whether a tracer is noting torch's operations, or faking them, and so would miss the engine's."""
    has_modes = bool(torch._C._len_torch_dispatch_stack())
    return torch._C._is_tracing() or (has_modes and any(map(torch._C._get_dispatch_mode, _TRACERS)))


def has_memory(tensor: Tensor) -> bool:
    """Whether a tensor is plain, and not a meta or sparse one, or a wrapper of ``torch.func`` or ``vmap``."""
    return torch._C._has_storage(tensor) and not tensor.is_meta


def assert_on_device(holds: Tensor, fault: str) -> None:
    """With no wait. On CUDA a failure ends the process's use of the GPU."""
    torch._assert_async(holds, fault)


def torch_library() -> ctypes.CDLL:
    """Through this one, the symbols of all the libraries that torch has loaded can be found."""
    return ctypes.CDLL(torch._C.__file__)


def stored_entries(sparse: Tensor) -> int:
    """Repeated ones count, as they do not after ``coalesce``."""
    return sparse._nnz()


def metadata_in(state_dict: Any, prefix: str) -> dict[str, Any]:
    """What a ``state_dict`` keeps beside a module's tensors. A plain dictionary keeps nothing."""
    return getattr(state_dict, "_metadata", {}).get(prefix[:-1], {})


def size_in_example(size: Any) -> int:
    """A symbolic size's value in the example that is being traced."""
    hint = size.node.hint if isinstance(size, torch.SymInt) else None
    return size if hint is None else hint
