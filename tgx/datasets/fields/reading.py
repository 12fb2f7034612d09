"""A user's fields, from arrays or from a file."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgx._checks import naming
from tgx.datasets.array_files import as_array
from tgx.datasets.fields.axes import LAST, Axes, Layout, find_axes
from tgx.datasets.fields.files import Array, Arrays, in_memory, open_arrays

LARGEST_OFFSET = 1024  # in spreads: beyond it, float32 keeps under five digits of what varies
SMALLEST_VALUE = 1e-36  # float32, which holds a model's scales, loses digits just below it
PLAIN = Layout()
SAME_STATE = 1e-5  # of its size


class Pairs(NamedTuple):
    """``x`` and ``y``, each ``[samples, channels, *field]``, and whether ``y`` came with that axis.

    Of trajectories, ``x`` is the first state and ``y`` all later ones, one after another along the channels.
    Each is float32, or float64 where float32 would lose a channel's spread.
    """

    x: Tensor
    y: Tensor
    pos: Tensor | None
    channel_axis: bool
    description: str = ""  # of how the axes were read
    full_grid: tuple[int, ...] = ()  # before it was subsampled


class Inputs(NamedTuple):
    """``[samples, channels, *field]``, whether it came as one field or with that axis, and its ``pos``."""

    x: Tensor
    single: bool
    channel_axis: bool
    pos: Tensor | None = None


def read_pairs(source: Any, layout: Layout = PLAIN) -> Pairs:
    """Check training data: a file, a dict of arrays, ``(x, y)``, ``(x, y, pos)``, or bare trajectories."""
    if isinstance(source, tuple | list) and len(source) in (2, 3):
        source = {
            name: each for name, each in zip(("x", "y", "pos"), source, strict=False) if each is not None
        }
    elif layout.trajectories and isinstance(source, np.ndarray | Tensor):
        source = {"y": source}
    elif not isinstance(source, str | os.PathLike | Mapping):
        raise TypeError("data must be a path, (x, y) or (x, y, pos)")
    with _opened(source) as arrays:
        pos = read_positions(arrays.get("pos").whole()) if "pos" in arrays else None
        if pos is not None and (layout.dim or layout.subsample > 1):
            raise ValueError(
                f"{'dim' if layout.dim else 'subsample'} is for grids, but pos makes these scattered points"
            )
        points = None if pos is None else len(pos)
        found, x, y = (_trajectories if layout.trajectories else _pairs)(arrays, layout, points)
    description = ", and ".join(axes.describe(pos is not None) for axes in found)
    if layout.subsample > 1:
        description += f", subsampled to {' × '.join(map(str, x.shape[2:]))}"
    return Pairs(x, y, pos, "c" in found[-1].roles, description, found[-1].grid)


def read_inputs(
    source: Any,
    channels: int,
    field: tuple[int, ...],
    double: bool,
    scattered: bool = False,
    layout: Layout = PLAIN,
    usual_name: str | None = None,
) -> Inputs:
    """Check a model's input, an array or a file. For ``scattered`` points, a file's ``pos`` is read too.

    A grid may have other sizes than ``field``. The batch is float32, unless ``double`` asks to keep the
    digits of a wider dtype.
    """
    with _opened(source if isinstance(source, str | os.PathLike) else {"x": source}) as arrays:
        pos = read_positions(arrays.get("pos").whole()) if scattered and "pos" in arrays else None
        names = usual_name, "x", _only_name(arrays)
        name = layout.x or next((n for n in names if n and n.split(",")[0] in arrays), "x")
        array = arrays.get(name, -1 if layout.channels_last else -1 - len(field))
        axes = _input_axes(array, channels, field, scattered, layout.channels_last)
        x = axes.read(layout.subsample)
        dtype = np.float64 if double and _is_wide(x) else np.float32
        return Inputs(_finite(x, array.name, dtype), "s" not in axes.roles, "c" in axes.roles, pos)


def read_positions(pos: Any) -> Tensor:
    """``[points, d]`` in float64, since map coordinates need its digits."""
    pos = as_array(pos, "pos")
    if pos.ndim == 1:
        pos = pos[:, None]
    if pos.ndim != 2 or pos.shape[1] > 3:
        raise ValueError(f"pos has the shape {list(pos.shape)}, but must be [points, d] with d from 1 to 3")
    return _finite(pos, "pos", np.float64, "point")


@contextmanager
def _opened(source: Any) -> Iterator[Arrays]:
    if isinstance(source, Mapping):
        yield in_memory(source)
    else:
        with naming(source), open_arrays(Path(source)) as arrays:
            yield arrays


def _only_name(arrays: Arrays) -> str | None:
    names = set(arrays.openers) - {"pos"}
    return names.pop() if len(names) == 1 else None


def _pairs(arrays: Arrays, layout: Layout, points: int | None) -> tuple[list[Axes], Tensor, Tensor]:
    x, y = (arrays.get(name, layout.channel_axis) for name in (layout.x or "x", layout.y or "y"))
    found = find_axes([x, y], layout, points)
    if x.shape[0] != y.shape[0]:
        raise ValueError(f"{x.name} has {x.shape[0]} samples, but {y.name} has {y.shape[0]}")
    inputs, targets = (_fields(axes.read(layout.subsample), axes.array.name) for axes in found)
    return found, inputs, targets


def _trajectories(arrays: Arrays, layout: Layout, points: int | None) -> tuple[list[Axes], Tensor, Tensor]:
    """With two arrays, x is the state that y's times start from."""
    start = layout.x if layout.y else "x" if layout.x is None and "x" in arrays and "y" in arrays else None
    name = layout.y or layout.x or ("y" if "y" in arrays else _only_name(arrays) or "y")
    (axes,) = found = find_axes([arrays.get(name, layout.channel_axis)], layout, points)
    states = axes.read(layout.subsample)
    if start:
        first = Axes(arrays.get(start, -1 if layout.channels_last else 1), axes.roles.replace("t", ""))
        wanted = tuple(size for size, role in zip(axes.array.shape, axes.roles, strict=True) if role != "t")
        if first.array.shape != wanted:
            raise ValueError(
                f"{start} has the shape {list(first.array.shape)}, but a state of {name} has {list(wanted)}. "
                f"Give only --y {name} to leave it out"
            )
        _finite(first_state := 1.0 * first.read(layout.subsample), start, np.float32)
        if np.abs(first_state - states[:, 0]).max() > SAME_STATE * np.abs(first_state).max():
            if layout.x is None:
                raise ValueError(
                    "x is not the first state of y. Give --x x --y y if it comes a step before that, or "
                    "--y y to leave it out"
                )
            found, states = [first, axes], np.concatenate([first_state[:, None], states], 1)
    if states.shape[1] < 2:
        raise ValueError(f"{name} has a single time, but a trajectory needs two or more")
    fields = _fields(states, name, 2)
    return found, fields[:, 0], fields[:, 1:].flatten(1, 2)


def _input_axes(array: Array, channels: int, field: tuple[int, ...], scattered: bool, last: bool) -> Axes:
    grid = "g" * len(field)
    frame = f"{grid}c" if last else f"c{grid}"
    options = [f"s{frame}", frame] if channels > 1 else [f"s{grid}", f"s{frame}", grid, frame]
    for roles in (roles for roles in options if len(roles) == len(array.shape)):
        axes = Axes(array, roles)
        is_grid = not scattered and (min(axes.grid) > 1 or min(field) == 1)
        if axes.sizes("c") in ((), (channels,)) and (axes.grid == field or is_grid):
            return axes
    one = (*field, channels) if last else (channels, *field)
    sizes = ", ".join(map(str, one if channels > 1 else field))
    hint = f"; {LAST}, or put the channels before the points" * (not last and array.shape[-1:] == (channels,))
    raise ValueError(
        f"{array.name} has the shape {list(array.shape)}, but the model takes [samples, {sizes}] or "
        f"[{sizes}]{hint}"
    )


def _is_wide(values: np.ndarray) -> bool:
    return not np.can_cast(values.dtype, np.float32)


def _fields(values: np.ndarray, name: str, channel_axis: int = 1) -> Tensor:
    rounded = _finite(values, name, np.float32)
    if not _is_wide(values):
        return rounded
    loses_spread = False
    for number, channel in enumerate(values.swapaxes(0, channel_axis)):
        size = max(abs(float(channel.min())), abs(float(channel.max())))
        if 0 < size < SMALLEST_VALUE:
            raise ValueError(
                f"channel {number} of {name} has no value above {size:.1e}, which is too small for float32: "
                "use another unit"
            )
        loses_spread |= channel.min() < channel.max() and LARGEST_OFFSET * channel.std() < abs(channel.mean())
    return _finite(values, name, np.float64) if loses_spread else rounded


def _finite(values: np.ndarray, name: str, dtype: type, item: str = "sample") -> Tensor:
    with np.errstate(over="ignore"):
        result: np.ndarray = np.array(values, dtype=dtype, order="C")
    bad = np.flatnonzero(~np.isfinite(result).reshape(len(result), -1).all(1))
    if len(bad):
        what = "values too large for float32" if np.isfinite(values[bad]).all() else "NaN or infinite values"
        listed = ", ".join(map(str, bad[:5])) + (f" and {len(bad) - 5} more" if len(bad) > 5 else "")
        raise ValueError(f"{name} has {what} in {item}{'s' * (len(bad) > 1)} {listed} (counting from 0)")
    return torch.from_numpy(result)
