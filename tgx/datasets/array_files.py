"""Named arrays from an ``.npy``, ``.npz`` or ``.pt`` file. Nothing is ever unpickled."""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

import numpy as np
import torch
from numpy.lib import format as npy
from torch import Tensor

from tgx._checks import check_limit

BLOCK_BYTES = 2**20
LISTED = 12  # of a file's names, in an error


@contextmanager
def report_damage(suffix: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except pickle.UnpicklingError:
        raise ValueError(
            "it is damaged, or holds objects other than tensors, which are never loaded"
        ) from None
    except Exception as error:  # zipfile, zlib, numpy and torch each raise kinds of their own
        if isinstance(error, OSError) and error.filename:  # it could not be opened
            raise
        cause = str(error).partition("\n")[0][:80] or type(error).__name__
        raise ValueError(f"it is damaged or not a {suffix} file ({cause})") from error


class StoredArray(NamedTuple):
    """An ``.npy`` file, alone or in an ``.npz``. Nothing is allocated until its header has passed."""

    name: str
    open: Callable[[], IO[bytes]]
    size: int
    suffix: str

    def header(self) -> tuple[tuple[int, ...], np.dtype]:
        with report_damage(self.suffix), self.open() as file:
            old = npy.read_magic(file) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
        if dtype.hasobject:
            raise ValueError(f"{self.name} holds pickled objects, which are never loaded; save a plain array")
        check_limit("it", math.prod(shape), "values in one array")
        check_limit("it", claimed := math.prod(shape) * dtype.itemsize, "bytes")
        if claimed > self.size:
            raise ValueError(f"it is damaged: {self.name} claims the shape {list(shape)} but holds less data")
        return shape, dtype

    def read(self) -> np.ndarray:
        self.header()
        with report_damage(self.suffix), self.open() as file:
            array = npy.read_array(file, allow_pickle=False)
            _read_to_end(file)  # a damaged header may have claimed less than there is
        return array


@contextmanager
def open_npz(path: Path) -> Iterator[dict[str, StoredArray]]:
    with path.open("rb") as file:
        with report_damage(".npz"):
            archive = ZipFile(file)
        members = {each.filename[:-4]: each for each in archive.infolist() if each.filename.endswith(".npy")}
        yield {
            name: StoredArray(name, partial(archive.open, member), member.file_size, ".npz")
            for name, member in members.items()
        }


def open_npy(path: Path) -> StoredArray:
    return StoredArray("x", lambda: path.open("rb"), path.stat().st_size, ".npy")


def read_arrays(path: Path, needed: list[str], optional: Sequence[str] = ()) -> dict[str, Any]:
    """From an ``.npz`` file. The errors do not name it: call this inside ``naming``."""
    check_limit("it", path.expanduser().stat().st_size, "bytes")
    with open_npz(path.expanduser()) as stored:
        if missing := [key for key in needed if key not in stored]:
            raise ValueError(f"no array is named {' or '.join(missing)}; it holds {first_names(stored)}")
        return {key: stored[key].read() for key in [*needed, *optional] if key in stored}


def first_names(names: Iterable[str]) -> str:
    return ", ".join(name[:30] for name in list(names)[:LISTED]) or "no arrays"


def load_pt(path: Path) -> Any:
    """torch tests no checksum. Its older format has none, and ``torch.save`` can be told to write zeros."""
    with path.open("rb") as file:
        with report_damage(".pt"):
            members = (archive := ZipFile(file)).infolist() if file.read(2) == b"PK" else []
        check_limit("it", sum(member.file_size for member in members), "bytes")
        with report_damage(".pt"):
            for member in members if any(member.CRC for member in members) else []:
                with archive.open(member) as opened:
                    _read_to_end(opened)
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=True)


def _read_to_end(member: IO[bytes]) -> None:
    """That is where ``zipfile`` compares the checksum."""
    while member.read(BLOCK_BYTES):
        pass


def as_array(values: Any, name: str) -> np.ndarray:
    if isinstance(values, Tensor):
        if values.layout != torch.strided or values.is_nested or values.is_quantized or values.is_meta:
            raise ValueError(f"{name} must be a plain dense tensor")
        if values.is_floating_point() and values.dtype != torch.float64:
            values = values.float()  # numpy has no bfloat16
        values = values.numpy(force=True)
    if not isinstance(values, np.ndarray):
        raise ValueError(f"{name} must be an array or a tensor, not a {type(values).__name__}")
    if values.dtype.kind not in "biuf":
        hint = "; make the real and imaginary parts two channels" if values.dtype.kind == "c" else ""
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}{hint}")
    if not values.size:
        raise ValueError(f"{name} is empty: its shape is {list(values.shape)}")
    return values
