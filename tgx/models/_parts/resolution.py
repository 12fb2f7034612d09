"""Run a network on a finer or a coarser grid than its own, over the same domain.

Its levels belong to the domain, not to the grid. So the input is carried to the network's grid and the output
back, by cubic interpolation, which must know where the nodes of both grids lie.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tgx.models._parts.field_network import FieldNetwork

STENCIL = 4
SAME_PROPORTIONS = 1.25  # the most that two axes of a grid may differ in how much finer they are


def check_domain(own: tuple[int, ...], given: tuple[int, ...], advice: str = "") -> None:
    """A grid of other proportions is more likely transposed, or another domain, than refined."""
    ratios = [new / old for new, old in zip(given, own, strict=False)]
    is_tiny = any(new != old and new < STENCIL for new, old in zip(given, own, strict=False))
    if len(given) != len(own) or is_tiny or max(ratios) > SAME_PROPORTIONS * min(ratios):
        new, old = (" × ".join(map(str, grid)) for grid in (given, own))
        raise ValueError(f"a grid of {new} is not a finer or coarser copy of the model's {old}{advice}")


def at_resolution(
    network: FieldNetwork, v: Tensor, nodes: str | None = None, run: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """The network's output for ``[batch, channels, *grid]``, on that grid. ``run`` may call it many times.

    By ``nodes``, node i of n lies at i / (n - 1) for "ends", i / n for "start" or (i + ½) / n for "centres".
    """
    own, given = network.tree.field_shape, tuple(v.shape[2:])
    if given == own:
        return (run or network)(v)
    if v.size(1) != network.in_channels or not v.is_floating_point() or 0 in given:
        raise ValueError(
            f"the input must be [batch, {network.in_channels}, *grid] floats, "
            f"got {list(v.shape)} of {v.dtype}"
        )
    notes, periodic = network.trained_on or {}, network.tree.boundary == "periodic"
    places = _places(own, given, nodes, notes, periodic)
    x = _resample(
        v, [shift + scale * _count(n) for n, (shift, scale) in zip(own, places, strict=True)], periodic
    )
    # Cubics overshoot at a jump, and a mask has nothing between its two levels.
    axes = tuple(range(2, v.dim()))
    low, high = v.amin(axes, keepdim=True), v.amax(axes, keepdim=True)
    x = x.clamp(low, high)
    for channel, seen in enumerate(notes.get("inputs", [])):
        if seen["is_mask"]:
            x[:, channel] = torch.where(2 * x > low + high, high, low)[:, channel]
    y = (run or network)(x)
    back = [(_count(m) - shift) / scale for m, (shift, scale) in zip(given, places, strict=True)]
    return _resample(y, back, periodic) if y.dim() == x.dim() else _resample(y[:, None], back, periodic)[:, 0]


def _places(
    own: tuple[int, ...], given: tuple[int, ...], nodes: str | None, notes: dict[str, Any], periodic: bool
) -> list[tuple[float, float]]:
    """For each axis, the network's node i is the given grid's shift + scale · i."""
    if nodes is None and list(given) == notes.get("full_grid"):
        return [(0, notes["subsample"])] * len(own)
    pairs = [sorted(pair) for pair in zip(own, given, strict=True) if pair[0] != pair[1]]
    share_ends = all(n > 2 and (m - 1) % (n - 1) == 0 and m % n for n, m in pairs)
    nodes = nodes or ("ends" if share_ends else "start" if periodic else notes.get("nodes", "centres"))
    places = []
    for n, m in zip(own, given, strict=True):
        scale = (m - 1) / (n - 1) if nodes == "ends" and min(n, m) > 1 else m / n
        places.append(((scale - 1) / 2 if nodes == "centres" else 0, scale))
    return places


def _count(size: int) -> Tensor:
    return torch.arange(size, dtype=torch.float64, device="cpu")


def _resample(fields: Tensor, places: list[Tensor], periodic: bool) -> Tensor:
    """Lagrange's polynomial through the nearest nodes, along each axis in turn."""
    centre = fields.flatten(2)[:, :, 0].view(*fields.shape[:2], *[1] * len(places))
    fields = fields - centre  # so that the weights' rounding does not grow with an offset
    for axis, place in enumerate(places, 2):
        size = fields.size(axis)
        width = min(STENCIL, size)
        first = place.floor() - (width - 1) // 2
        first = first if periodic else first.clamp(0, size - width)
        total = torch.zeros((), dtype=fields.dtype, device=fields.device)
        for node in range(width):
            weight = torch.ones_like(place)
            for other in set(range(width)) - {node}:
                weight *= (place - first - other) / (node - other)
            weight = weight.to(fields.dtype).to(fields.device).view(-1, *[1] * (fields.dim() - axis - 1))
            total = total + weight * fields.index_select(
                axis, ((first + node) % size).long().to(fields.device)
            )
        fields = total
    return fields + centre
