"""Kernel layers in a row, fused where nothing could tell."""

from typing import Any

import torch
from torch import Tensor, nn

from tgx._internals import has_hooks
from tgx._ops.blocks import block_stack as fused
from tgx._ops.dispatch import choose_path, needs_plain_torch
from tgx.nn.box_conv import BoxConv
from tgx.nn.box_layer import BoxLayer

_FUSED_ACTIVATIONS = {
    nn.Identity: fused.LINEAR,
    nn.ReLU: fused.RELU,
    nn.Tanh: fused.TANH,
    nn.GELU: fused.GELU,
    nn.SiLU: fused.SILU,
}


def apply_stack(layers: nn.ModuleList, x: Tensor, act: nn.Module, *, linear_end: bool) -> Tensor:
    """Each ``BoxConv`` of one tree and then ``act``, which with ``linear_end`` the last goes without."""
    activated = len(layers) - linear_end
    convs: list[Any] = list(layers)
    if not _can_fuse(convs, x, act):
        for number, layer in enumerate(convs):
            x = act(layer(x)) if number < activated else layer(x)
        return x
    first, weight = convs[0], torch.stack([layer.weight for layer in convs])
    bias = torch.stack([layer.bias for layer in convs]).index_select(1, first.bias_kind.view(-1))
    acts = [_FUSED_ACTIVATIONS[type(act)]] * activated + [fused.LINEAR] * linear_end
    rows, transpose = first._plans()
    return fused.block_stack(rows, transpose, x, weight, bias, acts)


def _can_fuse(layers: list[Any], x: Tensor, act: nn.Module) -> bool:
    if torch.compiler.is_compiling() or type(x) is not Tensor or not x.is_cpu or x.numel() == 0:
        return False
    if choose_path(x.device) != "cpu" or x.element_size() < 4 or torch.is_autocast_enabled("cpu"):
        return False
    if (
        type(act) not in _FUSED_ACTIVATIONS
        or getattr(act, "approximate", "none") != "none"
        or has_hooks(act)
        or needs_plain_torch()
    ):
        return False
    return all(
        type(layer) is BoxConv
        and layer.slides
        and layer.bias is not None
        and (*layer.weight.shape[1:], layer.weight.dtype) == (x.size(-1), x.size(-1), x.dtype)
        and not (has_hooks(layer) or layer._needs_edges(BoxLayer))
        for layer in layers
    )
