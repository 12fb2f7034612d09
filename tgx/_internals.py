"""Every read of a private name of torch or PyG. tests/test_internals.py fails if one of them goes away."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules import module as all_modules
from torch.utils._pytree import SequenceKey, register_pytree_node

__all__ = ["SequenceKey", "register_pytree_node"]


def has_hooks(module: Module) -> bool:
    """Whether calling the module would run a hook, its own or a global one."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or all_modules._global_forward_hooks
        or all_modules._global_forward_pre_hooks
        or all_modules._global_backward_hooks
        or all_modules._global_backward_pre_hooks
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


def explainer_masks(layer: Any) -> tuple[Tensor | None, Tensor | None]:
    """The edge mask, and which of the explained edges are not loops."""
    return layer._edge_mask, layer._loop_mask


def is_transforming() -> bool:
    """Whether ``torch.func`` or forward-mode AD is at work."""
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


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
