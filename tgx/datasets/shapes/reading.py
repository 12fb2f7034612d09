"""Registered shapes: meshes on which the same points are known."""

import os
import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx._checks import naming
from tgx._ops.devices import cpu_by_default
from tgx.datasets.shapes.archives import read_faust_zip, read_npz_shapes
from tgx.datasets.shapes.folders import find_meshes, find_point_files
from tgx.mesh.io.files import read, read_bytes
from tgx.mesh.io.text import Lines, Table, decode
from tgx.mesh.registration import FEWEST_POINTS, check_registered, without_truth
from tgx.mesh.validation import check_surface, name_of


@cpu_by_default
def read_shapes(path: str | os.PathLike[str], *, registered: bool = True) -> list[Data]:
    """Read registered meshes. ``docs/meshes.md`` gives the layouts.

    Args:
        path: A folder of meshes, perhaps with ``.vts`` files; an ``.npz`` file with ``pos`` and ``face``; or
            FAUST, as ``MPI-FAUST.zip`` or unpacked.
        registered: If false, meshes that turn out not to be registered come with no ``point_index``.

    Returns:
        The shapes, with files in name order and numbers in names by value. Each has ``pos`` (float64),
        ``face``, ``name`` and ``point_index``, its 0-based vertex for each registered point.

    Raises:
        ValueError: A file is damaged, there are no meshes, or they are not registered.
        OSError: The path is missing, or a file cannot be opened.
    """
    path = Path(path).expanduser()
    files: list[Path] = []
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if path.is_dir():
        files = find_meshes(path, scans=not registered)
        shapes = [read(file, dtype=torch.float64).update({"name": str(file)}) for file in files]
    elif path.is_file() and path.suffix.lower() == ".npz":
        shapes = read_npz_shapes(path)
    elif path.is_file() and path.suffix.lower() == ".zip":
        shapes = read_faust_zip(path)
    else:
        raise ValueError(f"{path} is not a folder of meshes, an .npz file or FAUST's .zip file")

    for shape in shapes:
        check_surface(shape)
    try:
        if point_files := files and find_point_files(files):
            _register_by_files(shapes, point_files)
        else:
            _register_by_index(shapes)
        check_registered(shapes[0], shapes[1:])
    except ValueError as error:
        if registered:
            raise
        if next(path.rglob("*.vts"), None):
            warnings.warn(f"the .vts files are not used: {error}", stacklevel=3)
        return [without_truth(shape) for shape in shapes]
    return shapes


def read_landmarks(path: Path, source: Data, target: Data) -> Tensor:
    """``[pairs, 2]`` from lines with a vertex of each mesh, counted from 0, perhaps under a heading."""
    with naming(path):
        lines = Lines.of(re.sub(r'[,;"]', " ", decode(read_bytes(path))))
        table = Table(lines[1:] if len(lines) and lines.text[0][0].isalpha() else lines)
        if not len(table.lines):
            raise ValueError("it holds no landmarks")
        table.lines.check(table.widths == 2, "must hold a vertex of the source and one of the target")
        pairs = table.integers(table.starts[:, None] + np.arange(2))
        for column, mesh in zip(pairs.T, (source, target), strict=True):
            problem = f"is out of range, for {name_of(mesh)} has vertices 0 to {len(mesh.pos) - 1}"
            table.lines.check((column >= 0) & (column < len(mesh.pos)), problem)
        return torch.from_numpy(pairs)


def _register_by_files(shapes: list[Data], files: list[Path]) -> None:
    for shape, file in zip(shapes, files, strict=True):
        with naming(file):
            shape.point_index = _read_points(file, shape)
    counts = [len(shape.point_index) for shape in shapes]
    usual = Counter(sorted(counts, reverse=True)).most_common(1)[0][0]
    for file, count in zip(files, counts, strict=True):
        if count != usual:
            raise ValueError(
                f"{file} lists {count:,} points, but {files[counts.index(usual)]} lists {usual:,}"
            )


def _read_points(file: Path, shape: Data) -> Tensor:
    table = Table(Lines.of(decode(read_bytes(file))))
    if not len(table.lines):
        raise ValueError("it is empty")
    table.lines.check(table.widths == 1, "must hold one vertex number")
    vertices, count = table.integers(table.starts), len(shape.pos)
    problem = f"is out of range, for {shape.name} has vertices 1 to {count}"
    table.lines.check((vertices >= 1) & (vertices <= count), problem)
    return torch.from_numpy(vertices - 1)


def _register_by_index(shapes: list[Data]) -> None:
    first = shapes[0]
    for shape in shapes:
        if len(shape.pos) != len(first.pos):
            raise ValueError(
                f"{shape.name} has {len(shape.pos):,} vertices, but {first.name} has {len(first.pos):,}. "
                "Meshes must share their vertex numbering, or each have a .vts file of corresponding "
                "vertices. With no known matches, train with --unlabelled"
            )
        shape.point_index = torch.arange(len(shape.pos))
    others = [shape for shape in shapes if not _same_triangles(shape.face, first.face)]
    for shape in others:
        if any(name.lower().endswith(".stl") for name in (shape.name, first.name)):
            raise ValueError(
                f"{shape.name} has other triangles than {first.name}, and STL keeps no vertex order, so they "
                "are not registered. Export the meshes as PLY, OFF or OBJ"
            )
    if others and len(first.pos) < FEWEST_POINTS:  # too few for their positions to tell
        more = f" (as do {len(others) - 1} more)" if len(others) > 1 else ""
        warnings.warn(
            f"{others[0].name} has other triangles than {first.name}{more}, so they may not be registered: "
            "vertex i is taken to be the same point in every mesh",
            stacklevel=4,
        )


def _same_triangles(one: Tensor, other: Tensor) -> bool:
    """Whatever their order and winding."""
    if torch.equal(one, other):
        return True
    first, second = (np.unique(np.sort(face.numpy(), axis=0), axis=1) for face in (one, other))
    return np.array_equal(first, second)
