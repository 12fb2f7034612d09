"""A model's parameters, read as the matrices of its linear maps."""

from collections import defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import Module

from tgx._ops.blocks.plan import rank_within
from tgx._ops.devices import cpu_by_default
from tgx.nn.box_layer import BoxLayer
from tgx.nn.gmm_conv import GMMConv

PADDING = -1


def as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


@cpu_by_default
def matrix_positions(model: Module, parameters: list[Tensor]) -> list[Tensor]:
    """Stacks ``[matrices, rows, columns]`` of positions in the concatenated parameters, each once."""
    sizes = [as_real(parameter).numel() for parameter in parameters]
    parts = torch.arange(sum(sizes)).split(sizes)
    left = {p: part.view(as_real(p).shape) for p, part in zip(parameters, parts, strict=True)}
    stacks: list[Tensor] = []
    for layer in model.modules():
        if isinstance(layer, BoxLayer) and layer.weight in left:
            stacks += _box_maps(layer, left.pop(layer.weight), left.pop(layer.bias, None))  # type: ignore[arg-type]
        elif isinstance(layer, GMMConv) and layer.g in left and not layer.separate_gaussians:
            stacks.append(left.pop(layer.g).view(1, -1, layer.out_channels))  # from a whole patch
    for part in left.values():
        stacks.append(part.flatten(1).T[None] if part.dim() > 1 else part.view(-1, 1, 1))
    by_shape = defaultdict(list)
    for stack in stacks:
        by_shape[stack.shape[1:]].append(stack)
    return [torch.cat(alike) for alike in by_shape.values()]


def _box_maps(layer: BoxLayer, weight: Tensor, bias: Tensor | None) -> Iterator[Tensor]:
    """One matrix for each box or level, with its bias. Those of similar size are padded to one stack."""
    owner = layer.owner.new_empty(len(weight)).index_put_((layer.kind,), layer.owner).cpu()
    if not layer.fans_out:
        weight = weight.mT
    elif bias is not None:
        weight, bias = torch.cat([weight, bias[..., None]], 2), None
    blocks = torch.cat([weight, torch.full_like(weight[:1], PADDING)])
    counts, place = owner.bincount(), rank_within(owner)
    size_class = counts.log2().ceil()
    for size in size_class.unique():
        owners, kinds = (size_class == size).nonzero()[:, 0], (size_class[owner] == size).nonzero()[:, 0]
        table = torch.full((len(owners), int(counts[owners].max())), PADDING)
        table[torch.searchsorted(owners, owner[kinds]), place[kinds]] = kinds
        stack = blocks[table].flatten(1, 2)
        yield stack if bias is None else torch.cat([stack, bias[owners, None]], 1)
