"""The named arrays of a file of fields. Of an HDF5 file, only the part that is asked for is read."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from tgx._checks import check_limit
from tgx.datasets.array_files import LISTED, as_array, first_names, load_pt, open_npy, open_npz, report_damage

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")
MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")

Slices = tuple[slice, ...]


class Array(NamedTuple):
    """``read`` takes a slice for each axis."""

    name: str
    shape: tuple[int, ...]
    read: Callable[[Slices], np.ndarray]

    def whole(self) -> np.ndarray:
        return self.read((slice(None),) * len(self.shape))


class Arrays:
    """Arrays by name."""

    def __init__(self, openers: Mapping[str, Callable[[], Array]]) -> None:
        self.openers = openers

    def __contains__(self, name: str) -> bool:
        return name in self.openers

    def get(self, name: str, channel_axis: int = 1) -> Array:
        """Names with commas between them are stacked as channels, and all that match a ``*`` as samples."""
        if name in self or (name := name.lstrip("/")) in self:
            return self.openers[name]()
        if "," in name:
            return _stacked(name, [self.get(part.strip()) for part in name.split(",")], channel_axis)
        if not (names := [key for key in self.openers if fnmatchcase(key, name)]):
            more = f" and {len(self.openers) - LISTED} more" * (len(self.openers) > LISTED)
            raise ValueError(f"no array is named {name}; it holds {first_names(self.openers)}{more}")
        names.sort(key=lambda key: (len(key), key))  # so that sample 10 comes after sample 9
        return _stacked(name, [self.openers[key]() for key in names], 0)


def _stacked(name: str, parts: list[Array], axis: int) -> Array:
    shape = parts[0].shape
    if odd := next((part for part in parts if part.shape != shape), None):
        raise ValueError(f"{parts[0].name} has the shape {list(shape)}, but {odd.name} {list(odd.shape)}")
    check_limit("it", len(parts) * math.prod(shape), "values in one array")
    axis %= len(shape) + 1

    def read(at: Slices) -> np.ndarray:
        return np.stack([part.read(at[:axis] + at[axis + 1 :]) for part in parts[at[axis]]], axis)

    return Array(name, (*shape[:axis], len(parts), *shape[axis:]), read)


def in_memory(values: Mapping[str, Any]) -> Arrays:
    return Arrays({str(name): partial(_held, str(name), value) for name, value in values.items()})


@contextmanager
def open_arrays(path: Path) -> Iterator[Arrays]:
    """A file with one bare array calls it x. The errors do not name the file: call it inside ``naming``."""
    path, suffix = path.expanduser(), path.suffix.lower()
    check_limit("it", path.stat().st_size, "bytes")
    if suffix == ".npy":
        yield in_memory({"x": open_npy(path).read()})
    elif suffix == ".npz":
        with open_npz(path) as stored:
            yield Arrays(
                {
                    name: partial(lambda each: _held(each.name, each.read()), each)
                    for name, each in stored.items()
                }
            )
    elif suffix == ".pt":
        if not isinstance(loaded := load_pt(path), dict | Tensor):
            raise ValueError(f"it holds a {type(loaded).__name__}, not a dict of tensors")
        yield in_memory(loaded if isinstance(loaded, dict) else {"x": loaded})
    elif suffix == ".mat" or suffix in HDF5_SUFFIXES:
        import h5py  # slow to load

        path.open("rb").close()  # whose errors are clearer than h5py's
        if suffix == ".mat" and not h5py.is_hdf5(path):  # MATLAB's version 7.3 is HDF5
            yield _old_matlab(path)
            return
        with report_damage(suffix):
            file = h5py.File(path, "r", locking=False)
        with file:
            yield _hdf5(file, suffix)
    else:
        raise ValueError("expected an .npz or .pt file, a .mat, an .h5 or .hdf5, or for one array an .npy")


def _held(name: str, value: Any) -> Array:
    check_limit("it", value.numel() if isinstance(value, Tensor) else 0, "values in one array")  # if expanded
    array = as_array(value, name)
    return Array(name, array.shape, array.__getitem__)


def _old_matlab(path: Path) -> Arrays:
    from scipy.io import loadmat, whosmat

    def read(name: str, shape: tuple[int, ...], kind: str) -> Array:
        _check_stored(name, shape, kind)
        with report_damage(".mat"), path.open("rb") as file:
            values = loadmat(file, variable_names=[name])[name]
        return _held(name, values)

    with report_damage(".mat"), path.open("rb") as file:
        return Arrays({variable[0]: partial(read, *variable) for variable in whosmat(file)})


def _hdf5(file: Any, suffix: str) -> Arrays:
    import h5py

    def describe(name: str) -> Array:
        with report_damage(suffix):
            stored = file[name]
            kind, shape = stored.attrs.get("MATLAB_class", ""), stored.shape or ()
            is_here = stored.id.get_storage_size() and not (stored.is_virtual or stored.external)
        order = -1 if kind else 1  # MATLAB writes the axes in reverse
        _check_stored(name, shape, kind.decode() if isinstance(kind, bytes) else kind)
        if not is_here or "MATLAB_empty" in stored.attrs:
            raise ValueError(f"{name} is empty, or its values are in another file")

        def read(at: Slices) -> np.ndarray:
            with report_damage(suffix):
                values = np.asarray(stored[at[::order]])
            return as_array(values.T if kind else values, name)

        return Array(name, shape[::order], read)

    names: list[str] = []
    with report_damage(suffix):
        file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
    return Arrays({name: partial(describe, name) for name in names if not name.startswith("#")})


def _check_stored(name: str, shape: tuple[int, ...], matlab_class: str) -> None:
    check_limit("it", math.prod(shape), "values in one array")
    if matlab_class and not matlab_class.startswith(MATLAB_NUMBERS):
        raise ValueError(f"{name} must be an array of real numbers, not a MATLAB {matlab_class[:30]}")
