"""Reading and writing mesh files, whose format is their suffix."""

from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx._checks import check_limit, naming
from tgx._storage import StrPath, write_atomically
from tgx.mesh.io import obj, off, ply, stl
from tgx.mesh.io.polygons import Polygons, triangulate
from tgx.mesh.io.precision import survives_rounding
from tgx.mesh.io.truncation import check_last_number
from tgx.mesh.validation import check_mesh

FORMATS = {".off": off, ".obj": obj, ".ply": ply, ".stl": stl}


def read(path: StrPath, *, dtype: torch.dtype | None = None) -> Data:
    """Read an OFF, OBJ, PLY or STL file. ``docs/formats.md`` gives the formats and limits.

    An OBJ file that was cut short is recognised by its unused vertices, unless its last line is a comment. A
    cut that leaves no such sign reads as a mesh with holes.

    Args:
        path: The file. Its suffix, in any letter case, gives the format.
        dtype: The positions' floating-point type. If ``None`` it is torch's default, or float64 where that
            would distort the mesh, as it does far from the origin.

    Returns:
        ``pos`` ``[V, 3]``, the file's vertices in the file's order, and ``face`` ``[3, F]`` (int64), its
        polygons as triangles. An STL file's equal positions are merged, in order of first appearance.

    Raises:
        ValueError: The file is damaged, too large, without faces or of another format.
        OSError: The file is missing or cannot be opened.
    """
    with naming(path):
        return parse(read_bytes(Path(path).expanduser()), Path(path).suffix, dtype)


def write(path: StrPath, mesh: Data, colors: Tensor | np.ndarray | None = None) -> None:
    """Write an OFF, OBJ, PLY or STL file, whole or not at all.

    Args:
        path: The file. Its suffix, in any letter case, gives the format.
        mesh: ``pos`` ``[V, 3]`` and ``face`` ``[3, F]``. All formats but STL keep both exactly. STL is
            binary float32, or text where that would distort the mesh.
        colors: Red, green and blue for each vertex, ``[V, 3]``: floats from 0 to 1, or uint8. STL has none.
    """
    with naming(f"cannot write {path}"):
        encode = _format(Path(path).suffix).encode
        pos, face = check_mesh(mesh)
        if not face.size(1):
            raise ValueError("the mesh has no triangles")
        levels = None if colors is None else _color_levels(colors, len(pos))
        content = encode(pos.cpu().numpy(), face.T.cpu().numpy(), levels)
    write_atomically(Path(path).expanduser(), content)


def read_bytes(path: Path) -> bytes:
    check_limit("it", path.stat().st_size, "mesh bytes")
    if not path.is_file():  # a pipe or a device might never end
        raise ValueError(f"it is {'a folder' if path.is_dir() else 'not a regular file'}")
    return path.read_bytes()


def parse(content: bytes, suffix: str, dtype: torch.dtype | None) -> Data:
    if dtype is not None and not dtype.is_floating_point:
        raise TypeError(f"dtype must be a floating-point type, not {dtype}")
    parse_format = _format(suffix).parse
    if not content or content.isspace():
        raise ValueError("it is empty")
    polygons = parse_format(content)
    _check_polygons(polygons)
    check_last_number(content, polygons)
    exact = torch.from_numpy(polygons.pos)
    pos = exact.to(dtype or torch.get_default_dtype())
    if not pos.isfinite().all():
        raise ValueError(f"the coordinate {np.abs(polygons.pos).max():g} is too large for {pos.dtype}")
    face = torch.from_numpy(np.ascontiguousarray(triangulate(polygons).T))
    return Data(pos=pos if dtype or survives_rounding(exact, face, pos.dtype) else exact, face=face)


def _format(suffix: str) -> ModuleType:
    if suffix.lower() not in FORMATS:
        raise ValueError(f"the suffix must be one of {', '.join(FORMATS)}, not {suffix!r}")
    return FORMATS[suffix.lower()]


def _check_polygons(polygons: Polygons) -> None:
    pos, corners, sizes = polygons
    if not len(sizes):
        raise ValueError(f"it has {len(pos):,} vertices and no faces")
    if len(bad := np.flatnonzero(~np.isfinite(pos).all(1))):
        raise ValueError(f"vertex {bad[0]}, counting from 0, is not finite: {pos[bad[0]].tolist()}")
    if len(bad := np.flatnonzero(sizes < 3)):
        raise ValueError(f"face {bad[0]}, counting from 0, has fewer than three corners")
    if len(bad := np.flatnonzero((corners < 0) | (corners >= len(pos)))):
        raise ValueError(
            f"face {sizes.cumsum().searchsorted(bad[0], 'right')}, counting from 0, has the index "
            f"{corners[bad[0]]}, which is out of range for {len(pos):,} vertices"
        )


def _color_levels(colors: Tensor | np.ndarray, count: int) -> np.ndarray:
    values = colors.detach().cpu() if isinstance(colors, Tensor) else torch.from_numpy(np.array(colors))
    if values.shape != (count, 3):
        raise ValueError(f"colors must be [{count}, 3], a row for each vertex, not {list(values.shape)}")
    if values.dtype == torch.uint8:
        return values.numpy()
    if not values.is_floating_point():
        raise ValueError(f"colors must be floats from 0 to 1 or uint8, not {values.dtype}")
    levels = (values.double() * 255).round()
    if not (valid := (levels >= 0) & (levels <= 255)).all():
        raise ValueError(f"colors must be floats from 0 to 1 or uint8, but one is {values[~valid][0]:g}")
    return levels.byte().numpy()
