"""The symmetries of a grid, applied at random."""

import math
from functools import reduce
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

# A plain dictionary, which a checkpoint can hold. Its "kind" is one of these:
# - "shift" along its "axis", which is periodic.
# - "swap" of its two "axes".
# - "mirror" of its "axis". With "keeps_first", node i goes to n - i and the first stays, as suits a grid that
#   stores only one of its ends. With "fills_first" as well, the first node of x takes its neighbour's value.
#   "odd" has, for "x" and "y", each channel that changes sign: its number, the channels of one time, and its
#   normalised value of zero.
Move = dict[str, Any]


def all_moves(grid: tuple[int, ...], periodic: bool) -> list[Move]:
    """Those of a map that treats all places and directions alike, and whose fields are all scalars."""
    axes = range(len(grid))
    moves: list[Move] = [{"kind": "mirror", "axis": axis, "keeps_first": periodic} for axis in axes]
    moves += [{"kind": "swap", "axes": [a, b]} for a, b in combinations(axes, 2) if grid[a] == grid[b]]
    return moves + [{"kind": "shift", "axis": axis} for axis in axes if periodic]


def name_of(move: Move) -> str:
    if move["kind"] == "swap":
        return "swapping axes {} and {}".format(*move["axes"])
    signs = " with a change of sign" if any(move.get("odd", {}).values()) else ""
    return f"{move['kind']}ing axis {move['axis']}{signs}"


def augment(x: Tensor, y: Tensor, moves: list[Move], *, always: bool = False) -> tuple[Tensor, Tensor]:
    """Make each move on a random half of a batch of pairs ``[channels, *grid]``, or ``always``.

    The moves compose into one index a sample, so the fields are copied once. Nothing waits for the device.
    """
    count, grid, device = len(x), x.shape[2:], x.device
    swaps = [move["axes"] for move in moves if move["kind"] == "swap"]
    mirrors = {move["axis"]: move for move in moves if move["kind"] == "mirror"}
    coins = torch.randint(int(always), 2, (max(1, len(swaps)) + len(grid), count, 1), device=device)
    flips = coins[-len(grid) :]
    strides: list[Any] = [math.prod(grid[axis + 1 :]) for axis in range(len(grid))]
    for (a, b), coin in zip(swaps, coins, strict=False):
        change = coin * (strides[b] - strides[a])
        strides[a], strides[b] = strides[a] + change, strides[b] - change

    of_x, of_y = [], []
    for axis, (size, flip, stride) in enumerate(zip(grid, flips, strides, strict=True)):
        steps, mirror = torch.arange(size, device=device).expand(count, -1), mirrors.get(axis, {})
        if mirror:
            steps = (1 - 2 * flip) * steps - flip * (not mirror["keeps_first"])
        if {"kind": "shift", "axis": axis} in moves:
            steps = steps + torch.randint(size, (count, 1), device=device)
        of_y.append(steps % size * stride)
        of_x.append((steps - flip * (steps == 0)) % size * stride if mirror.get("fills_first") else of_y[-1])

    def moved(name: str, fields: Tensor, index: Tensor) -> Tensor:
        values = fields.flatten(2).gather(2, index[:, None].expand(-1, fields.size(1), -1))
        for axis, mirror in mirrors.items():
            for channel, channels, zero in mirror.get("odd", {}).get(name, []):
                odd = values[:, channel::channels]
                odd -= 2 * flips[axis, :, None] * (odd - zero)
        return values.view_as(fields)

    index = _combine(of_y)
    is_filled = any(mirror.get("fills_first") for mirror in mirrors.values())
    return moved("x", x, _combine(of_x) if is_filled else index), moved("y", y, index)


def _combine(offsets: list[Tensor]) -> Tensor:
    """``[samples, points]``, from each axis's ``[samples, size]``."""
    return reduce(lambda index, along: (index[:, :, None] + along[:, None]).flatten(1), offsets)
