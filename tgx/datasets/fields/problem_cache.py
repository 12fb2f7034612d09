"""Cache files of potentials and their solutions."""

import warnings
import zlib
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from tgx._storage import write_atomically


def read_cache(path: Path, grid: tuple[int, ...], *, quiet: bool) -> tuple[Tensor, Tensor] | None:
    """The file's potentials and solutions, or None if it is missing or damaged."""
    if not path.is_file():
        return None
    try:
        stored = load(path.read_bytes())
        v, u = stored["potentials"], stored["solutions"]
        fits = v.shape == u.shape and v.shape[1:] == grid and v.dtype == u.dtype == torch.float32
        if fits and stored["checksum"].tolist() == _checksum(path, v, u):
            return v, u
    except (SafetensorError, KeyError, ValueError):
        pass
    if not quiet:
        warnings.warn(f"the cache file {path} is damaged; generating it again", stacklevel=4)
    return None


def write_cache(path: Path, v: Tensor, u: Tensor) -> None:
    """A failure only warns, since the job can still use the samples."""
    checksum = torch.tensor(_checksum(path, v, u), device="cpu")
    try:
        write_atomically(path, save({"potentials": v, "solutions": u, "checksum": checksum}), private=True)
    except OSError as error:
        warnings.warn(
            f"cannot write {path}: {error.strerror or error}; the samples are not cached", stacklevel=4
        )


def _checksum(path: Path, v: Tensor, u: Tensor) -> int:
    # The format has none of its own. The name is the key, so a renamed file fails too.
    return zlib.crc32(u.numpy().data, zlib.crc32(v.numpy().data, zlib.crc32(path.name.encode())))
