"""The shared multiscale network as its authors wrote it: a stack of ordinary convolutions for each level."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tgx.models import MNN

Sizes = Sequence[int]


class ConvStacks(nn.Module):
    """The function of ``net``, with copies of its weights in ``Conv1d`` or ``Conv2d`` layers.

    It takes the grid's shape, leaf and boundary from the tree, but none of its edges, and it leaves out the
    normalisation. Fields are ``[batch, *grid]`` or ``[batch, channels, *grid]``.
    """

    def __init__(self, net: MNN) -> None:
        super().__init__()
        if net.arguments["sharing"] != "conv":
            raise ValueError(f"convolutions need sharing='conv', not {net.arguments['sharing']!r}")
        shape, leaf = net.tree.field_shape, net.tree.arguments["leaf"]
        self.leaf, self.nested, periodic = leaf, net.arguments["nested"], net.tree.boundary == "periodic"
        levels = [_divide(shape, leaf)]
        while max(levels[0]) > 4:
            levels.insert(0, [max(1, boxes // 2) for boxes in levels[0]])

        if self.nested:  # a box is made of its children, and a leaf of its points
            self.windows = [*map(_divide, levels[1:], levels), leaf]
            parts = [*map(_divide, levels[1:], levels), [1] * len(leaf)]
            sides = [[1] * len(leaf)] * (len(levels) - 1) + [leaf]
            pools = [
                _cut(layer, [part])[0]
                for layer, part in zip([*net.pool.up[::-1], net.pool], parts, strict=True)
            ]
            unpools = [
                _cut(layer, [part], bias_per_block=True)[0]
                for layer, part in zip([*net.unpool.down, net.unpool], parts, strict=True)
            ]
        else:  # every box is made of leaves
            self.windows = [_divide(shape, boxes) for boxes in levels]
            parts, sides = [_divide(levels[-1], boxes) for boxes in levels], [leaf] * len(levels)
            pools, unpools = _cut(net.pool, parts), _cut(net.unpool, parts, bias_per_block=True)
        self.restrict = nn.ModuleList(
            _restriction(*pool, side) for pool, side in zip(pools, sides, strict=True)
        )
        self.interpolate = nn.ModuleList(
            _interpolation(*unpool, side) for unpool, side in zip(unpools, sides, strict=True)
        )

        # Without wrapping, the four coarsest boxes are up to three apart.
        bands = [[2 * min(3, n // 2 if periodic else n - 1) + 1 for n in boxes] for boxes in levels]
        self.far = nn.ModuleList(nn.Sequential() for _ in levels)
        for layer in net.far:
            for stack, weights in zip(self.far, _cut(layer, bands), strict=True):
                stack.extend([_kernel(*weights, periodic), copy.deepcopy(net.act)])
        near = []
        for layer in net.near:
            near += [_kernel(*_cut(layer, [[3] * len(leaf)])[0], periodic), copy.deepcopy(net.act)]
        self.near = nn.Sequential(*near[:-1])

    def forward(self, v: Tensor) -> Tensor:
        has_axis = v.dim() == len(self.leaf) + 2
        x = v if has_axis else v.unsqueeze(1)
        u = _unfold(self.near(_fold(x, self.leaf)), self.leaf)
        if self.nested:
            boxes = [x]
            for restrict in reversed(self.restrict):
                boxes.append(restrict(boxes[-1]))
            above = None
            for stack, interpolate, window in zip(self.far, self.interpolate, self.windows, strict=True):
                own = stack(boxes.pop())
                above = _unfold(interpolate(own if above is None else own + above), window)
            u = u + above
        else:
            for restrict, stack, interpolate, window in zip(
                self.restrict, self.far, self.interpolate, self.windows, strict=True
            ):
                u = u + _unfold(interpolate(stack(restrict(x))), window)
        return u if has_axis else u.squeeze(1)


def _fold(x: Tensor, window: Sizes) -> Tensor:
    """Each box's points into its channels, row by row."""
    if len(window) == 1:
        return x.unflatten(2, (-1, window[0])).permute(0, 3, 1, 2).flatten(1, 2)
    x = x.unflatten(3, (-1, window[1])).unflatten(2, (-1, window[0]))
    return x.permute(0, 3, 5, 1, 2, 4).flatten(1, 3)


def _unfold(x: Tensor, window: Sizes) -> Tensor:
    x = x.unflatten(1, (*window, -1))
    if len(window) == 1:
        return x.permute(0, 2, 3, 1).flatten(2)
    return x.permute(0, 3, 4, 1, 5, 2).flatten(4).flatten(2, 3)


def _divide(sizes: Sizes, by: Sizes) -> list[int]:
    return [size // divisor for size, divisor in zip(sizes, by, strict=True)]


def _cut(
    layer: nn.Module, windows: Sequence[Sizes], bias_per_block: bool = False
) -> list[tuple[Tensor, Tensor | None]]:
    """For each level, the layer's blocks as ``[*window, out, in]`` and its bias."""
    counts = [math.prod(window) for window in windows]
    weights = [w.unflatten(0, size) for w, size in zip(layer.weight.split(counts), windows, strict=True)]
    if layer.bias is None:
        return [(weight, None) for weight in weights]
    biases = layer.bias.split(counts) if bias_per_block else layer.bias
    return list(zip(weights, biases, strict=True))


def _interleave(x: Tensor, axes: int) -> Tensor:
    """``[*parts, *side, ...]`` to ``[*(parts · side), ...]``."""
    return x.flatten(0, 1) if axes == 1 else x.transpose(1, 2).flatten(2, 3).flatten(0, 1)


def _restriction(blocks: Tensor, bias: Tensor | None, side: Sizes) -> nn.Module:
    weight = _interleave(blocks.unflatten(-1, (*side, -1)).movedim(len(side), -2), len(side))
    return _conv(weight, bias, stride=weight.shape[:-2])


def _interpolation(blocks: Tensor, bias: Tensor | None, side: Sizes) -> nn.Module:
    axes = len(side)
    weight = _interleave(blocks.unflatten(-2, (*side, -1)), axes).flatten(0, -2)
    if bias is not None:
        bias = _interleave(bias.view(*blocks.shape[:axes], *side, -1), axes).flatten()
    return _conv(weight[(None,) * axes], bias)


def _kernel(blocks: Tensor, bias: Tensor | None, periodic: bool) -> nn.Module:
    padding = [size // 2 for size in blocks.shape[:-2]]
    return _conv(blocks, bias, padding=padding, padding_mode="circular" if periodic else "zeros")


@torch.no_grad()
def _conv(blocks: Tensor, bias: Tensor | None, **options: object) -> nn.Module:
    *window, after, before = blocks.shape
    conv = (nn.Conv1d, nn.Conv2d)[len(window) - 1](
        before, after, window, bias=bias is not None, device=blocks.device, dtype=blocks.dtype, **options
    )
    conv.weight.copy_(blocks.movedim((-2, -1), (0, 1)))
    if bias is not None:
        conv.bias.copy_(bias)
    return conv
