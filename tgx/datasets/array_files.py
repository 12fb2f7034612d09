"""Named arrays from an ``.npy``, ``.npz`` or ``.pt`` file. Nothing is ever unpickled."""

import math
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
import torch
from numpy.lib import format as npy
from torch import Tensor

from tgx.datasets.limits import check_limit

BLOCK_BYTES = 2**20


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
        cause = str(error).partition("\n")[0][:80] or type(error).__name__
        raise ValueError(f"it is damaged or not a {suffix} file ({cause})") from error


def read_arrays(path: Path, needed: list[str], optional: list[str]) -> dict[str, Any]:
    suffix = path.suffix.lower()
    kinds = [".npy"] * (needed == ["x"]) + [".npz", ".pt"]
    with path.expanduser().open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        check_limit(path, size, "bytes")
        if suffix not in kinds:
            raise ValueError(f"expected a {' or '.join(kinds)} file with {' and '.join(needed)}")
        if suffix == ".npy":
            return {"x": _read_npy(path, file, size, "x")}
        if suffix == ".pt":
            _check_checksums(path, file)
            with report_damage(suffix):
                stored = torch.load(file, map_location="cpu", weights_only=True)
            if isinstance(stored, Tensor) and needed == ["x"]:
                stored = {"x": stored}
            if not isinstance(stored, dict):
                raise ValueError(
                    f"it holds a {type(stored).__name__}, not a dict with {' and '.join(needed)}"
                )
            arrays = {key: stored[key] for key in _find_keys(list(stored), needed, optional)}
            for value in arrays.values():  # an expanded tensor is far larger than its file
                check_limit(path, value.numel() if isinstance(value, Tensor) else 0, "values in one array")
            return arrays
        with report_damage(suffix):
            archive = ZipFile(file)
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        arrays = {}
        for key in _find_keys(list(members), needed, optional):
            with report_damage(suffix):
                member = archive.open(members[key])
            with member:
                arrays[key] = _read_npy(path, member, members[key].file_size, key)
                with report_damage(suffix):
                    _read_to_end(member)  # a damaged header may have claimed less than there is
        return arrays


def _check_checksums(path: Path, file: IO[bytes]) -> None:
    """``torch.load`` tests none. Its older format has none, and ``torch.save`` can be told to write zeros."""
    if file.read(2) == b"PK":
        with report_damage(path.suffix):
            archive = ZipFile(file)
        members = archive.infolist()
        check_limit(path, sum(member.file_size for member in members), "bytes")
        with report_damage(path.suffix):
            for member in members if any(member.CRC for member in members) else []:
                with archive.open(member) as opened:
                    _read_to_end(opened)
    file.seek(0)


def _read_to_end(member: IO[bytes]) -> None:
    """That is where ``zipfile`` compares the checksum."""
    while member.read(BLOCK_BYTES):
        pass


def _find_keys(stored: list[Any], needed: list[str], optional: list[str]) -> list[str]:
    if missing := [key for key in needed if key not in stored]:
        held = ", ".join(str(key)[:30] for key in stored[:12]) or "no arrays"
        raise ValueError(f"no array is named {' or '.join(missing)}; it holds {held}")
    return [key for key in needed + optional if key in stored]


def _read_npy(path: Path, file: IO[bytes], size: int, key: str) -> np.ndarray:
    """Allocate nothing until the header has passed."""
    with report_damage(path.suffix):
        old = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    _check_dtype(dtype, key)
    check_limit(path, math.prod(shape), "values in one array")
    check_limit(path, math.prod(shape) * dtype.itemsize, "bytes")
    if math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"it is damaged: {key} claims the shape {list(shape)} but holds less data")
    with report_damage(path.suffix):
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _check_dtype(dtype: np.dtype, name: str) -> None:
    if dtype.hasobject:
        raise ValueError(f"{name} holds objects, which are never loaded; save a plain array of numbers")
    if dtype.kind not in "biuf":
        hint = "; make the real and imaginary parts two channels" if dtype.kind == "c" else ""
        raise ValueError(f"{name} must hold real numbers, not {dtype}{hint}")


def as_array(values: Any, name: str) -> np.ndarray:
    if isinstance(values, Tensor):
        if values.layout != torch.strided or values.is_nested or values.is_quantized or values.is_meta:
            raise ValueError(f"{name} must be a plain dense tensor")
        if values.is_floating_point() and values.dtype != torch.float64:
            values = values.float()  # numpy has no bfloat16
        values = values.numpy(force=True)
    if not isinstance(values, np.ndarray):
        raise ValueError(f"{name} must be an array or a tensor, not a {type(values).__name__}")
    _check_dtype(values.dtype, name)
    if not values.size:
        raise ValueError(f"{name} is empty: its shape is {list(values.shape)}")
    return values
