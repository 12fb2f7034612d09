"""A user's fields, from arrays or from an ``.npy``, ``.npz`` or ``.pt`` file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgx._checks import naming
from tgx.datasets.array_files import as_array, read_arrays

SHORTEST_GRID_AXIS = 8  # a shorter axis is taken for channels, unless ``dim`` says otherwise
LARGEST_OFFSET = 1024  # in spreads: beyond it, float32 keeps under five digits of what varies
SMALLEST_VALUE = 1e-36  # float32, which holds a model's scales, loses digits just below it


class Pairs(NamedTuple):
    """``x`` and ``y``, each ``[samples, channels, *field]``, and whether ``y`` came that way.

    Each is float32, or float64 where float32 would lose a channel's spread.
    """

    x: Tensor
    y: Tensor
    pos: Tensor | None
    channel_axis: bool


class Inputs(NamedTuple):
    """A batch, whether it came as a single field, and the ``pos`` that came with it."""

    x: Tensor
    single: bool
    pos: Tensor | None = None


def read_pairs(source: str | os.PathLike[str] | Sequence[Any], dim: int | None = None) -> Pairs:
    """Check training data: a file with ``x``, ``y`` and perhaps ``pos``, or a tuple of those arrays."""
    if isinstance(source, str | os.PathLike):
        with naming(source):
            arrays = read_arrays(Path(source), ["x", "y"], ["pos"])
            return _pairs(arrays["x"], arrays["y"], arrays.get("pos"), dim)
    if not isinstance(source, tuple | list) or len(source) not in (2, 3):
        raise TypeError("data must be a path, (x, y) or (x, y, pos)")
    return _pairs(source[0], source[1], source[2] if len(source) == 3 else None, dim)


def read_inputs(
    source: Any, channels: int, field: tuple[int, ...], double: bool, scattered: bool = False
) -> Inputs:
    """Check a model's input, an array or a file. For ``scattered`` points, a file's ``pos`` is read too.

    The batch is float32, unless ``double`` asks to keep the digits of a wider dtype.
    """
    if isinstance(source, str | os.PathLike):
        with naming(source):
            arrays = read_arrays(Path(source), ["x"], ["pos"] * scattered)
            pos = read_positions(arrays["pos"]) if "pos" in arrays else None
            return read_inputs(arrays["x"], channels, field, double)._replace(pos=pos)
    x = as_array(source, "x")
    one = (channels, *field) if channels > 1 else field
    single = x.shape == one
    if not single and x.shape[1:] not in (one, (channels, *field)):
        hint = "; put the channels before the points" if x.shape[-len(field) - 1 : -1] == field else ""
        sizes = ", ".join(map(str, one))
        raise ValueError(
            f"x has the shape {list(x.shape)}, but the model takes [samples, {sizes}] or [{sizes}]{hint}"
        )
    dtype = np.float64 if double and _is_wide(x) else np.float32
    return Inputs(_finite(x[None] if single else x, "x", dtype), single)


def read_positions(pos: Any, **shapes: tuple[int, ...]) -> Tensor:
    """``[points, d]`` in float64, since map coordinates need its digits. ``shapes`` are the fields'."""
    pos = as_array(pos, "pos")
    if pos.ndim == 1:
        pos = pos[:, None]
    if pos.ndim != 2 or pos.shape[1] > 3:
        raise ValueError(f"pos has the shape {list(pos.shape)}, but must be [points, d] with d from 1 to 3")
    for name, shape in shapes.items():
        if len(shape) > 3 or shape[-1] != len(pos):
            last = len(shape) == 3 and shape[1] == len(pos)
            raise ValueError(
                f"pos has {len(pos)} points, so {name} must be [samples, {len(pos)}] or [samples, channels, "
                f"{len(pos)}], not {list(shape)}" + (": the channels seem to be last" if last else "")
            )
    return _finite(pos, "pos", np.float64, "point")


def _is_wide(values: np.ndarray) -> bool:
    return not np.can_cast(values.dtype, np.float32)


def _fields(values: np.ndarray, name: str, field: tuple[int, ...]) -> Tensor:
    values = values.reshape(len(values), -1, *field)
    rounded = _finite(values, name, np.float32)
    if not _is_wide(values):
        return rounded
    loses_spread = False
    for number, channel in enumerate(values.swapaxes(0, 1)):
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


def _pairs(x: Any, y: Any, pos: Any, dim: int | None) -> Pairs:
    x, y = as_array(x, "x"), as_array(y, "y")
    for name, values in ("x", x), ("y", y):
        if not 2 <= values.ndim <= 4:
            raise ValueError(
                f"{name} has the shape {list(values.shape)}, but must be [samples, *field] or "
                "[samples, channels, *field], with a field of one or two axes"
            )
    if len(x) != len(y):
        raise ValueError(f"x has {len(x)} samples, but y has {len(y)}")
    if pos is None:
        field = _grid(x.shape, y.shape, dim)
    elif dim is not None:
        raise ValueError("dim is for grids, but pos makes these scattered points")
    else:
        pos = read_positions(pos, x=x.shape, y=y.shape)
        field = (len(pos),)
    return Pairs(_fields(x, "x", field), _fields(y, "y", field), pos, channel_axis=y.ndim == len(field) + 2)


def _grid(x: tuple[int, ...], y: tuple[int, ...], dim: int | None) -> tuple[int, ...]:
    """The trailing axes that are the grid."""
    shapes = f"x has the shape {list(x)} and y {list(y)}"
    guessed = dim is None
    if dim is None:
        alike = len(x) == len(y) == 3 and x[1] == y[1] >= SHORTEST_GRID_AXIS
        dim = 2 if alike or 4 in (len(x), len(y)) else 1
    if dim not in (1, 2):
        raise ValueError(f"dim must be 1 or 2, not {dim}")
    fits = all(len(shape) - dim in (1, 2) for shape in (x, y)) and x[-dim:] == y[-dim:]
    if fits and not (guessed and len(x) > 2 and x[-1] < SHORTEST_GRID_AXIS <= x[-2]):
        return x[-dim:]
    if fits or (len(y) > 2 and x[1:] == y[1:-1]) or (len(x) > 2 and x[1:-1] in (y[1:], y[1:-1])):
        raise ValueError(
            f"{shapes}: the channels seem to be last. Move them with np.moveaxis(a, -1, 1)"
            + (", or give --dim if that axis is the grid's" if fits else "")
        )
    raise ValueError(
        f"{shapes}, but both must be [samples, *grid] or [samples, channels, *grid] on one {dim}D grid"
    )
