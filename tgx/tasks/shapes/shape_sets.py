"""The shapes that a job is given, and what is known of their points."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from torch_geometric.data import Data

from tgx._storage import StrPath
from tgx.datasets.shapes.folders import find_meshes, find_point_files
from tgx.datasets.shapes.reading import read_shapes
from tgx.mesh.registration import check_registered, without_truth
from tgx.mesh.validation import check_mesh, check_surface, name_of
from tgx.models.shape_matcher import registered_points

Shapes = StrPath | Sequence[Data]


def open_shapes(shapes: Shapes, registered: bool = True) -> list[Data]:
    """Unless they must be ``registered``, they may come back with no ``point_index``."""
    if isinstance(shapes, str | os.PathLike):
        return read_shapes(shapes, registered=registered)
    if isinstance(shapes, Data) or not len(shapes):
        raise ValueError("shapes must be a path, or a list of meshes that is not empty")
    checked = []
    for number, shape in enumerate(shapes):
        mesh = checked_mesh(shape, f"shape {number}")
        mesh.point_index = getattr(shape, "point_index", None)
        checked.append(mesh.update({"point_index": registered_points(mesh)}))
    if not registered:
        try:
            check_points(checked, checked[0])
        except ValueError:
            return [without_truth(shape) for shape in checked]
    return checked


def checked_mesh(mesh: Data, role: str) -> Data:
    """Checked, named, and on the CPU."""
    name = name_of(mesh, role)
    pos, face = check_mesh(mesh, name)
    opened = Data(pos=pos.cpu(), face=face.cpu(), name=name)
    check_surface(opened)
    return opened


def has_truth(shape: Data) -> bool:
    return len(getattr(shape, "point_index", ())) > 0


def check_points(shapes: list[Data], template: Data) -> None:
    count = len(template.point_index)
    for shape in shapes:
        if len(shape.point_index) != count:
            raise ValueError(
                f"{shape.name} has {len(shape.point_index):,} registered points, but {template.name} has "
                f"{count:,}. Meshes must share their vertex numbering, or each list its points"
            )
    check_registered(template, shapes)


def files_of(shapes: Shapes) -> list[object]:
    """What a job reads, and so must not write."""
    if isinstance(shapes, str | os.PathLike) and (folder := Path(shapes).expanduser()).is_dir():
        meshes = find_meshes(folder, scans=True)
        with suppress(ValueError):  # unlabelled training reads a folder in which some are missing
            meshes += find_point_files(meshes)
        return list(meshes)
    return [shapes]
