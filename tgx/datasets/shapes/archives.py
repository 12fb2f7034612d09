"""Shapes that share one file: an ``.npz`` of arrays, or FAUST's zip file."""

from pathlib import Path, PurePosixPath
from zipfile import ZipFile

import numpy as np
import torch
from torch_geometric.data import Data

from tgx._checks import check_limit, naming
from tgx.datasets.array_files import as_array, read_arrays, report_damage
from tgx.datasets.shapes.folders import is_mesh, name_order
from tgx.mesh.io.files import parse


def read_npz_shapes(path: Path) -> list[Data]:
    with naming(path):
        arrays = read_arrays(path, ["pos", "face"], ["name"])
        pos, face = as_array(arrays["pos"], "pos"), arrays["face"]
        if pos.ndim != 3 or pos.shape[2] != 3:
            raise ValueError(f"pos must be [meshes, vertices, 3], not {list(pos.shape)}")
        if face.ndim != 2 or 3 not in face.shape or face.dtype.kind not in "iu":
            raise ValueError(f"face must be [faces, 3] of integers, not {list(face.shape)} of {face.dtype}")
        if (names := arrays.get("name", np.arange(len(pos)))).shape != (len(pos),):
            raise ValueError(f"name has the shape {list(names.shape)}, but pos holds {len(pos)} meshes")
        names = [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names]
        triangles = torch.from_numpy(np.ascontiguousarray(face.T if face.shape[1] == 3 else face, np.int64))
        return [
            Data(pos=torch.from_numpy(points.astype(np.float64, "C")), face=triangles, name=f"{path}[{name}]")
            for points, name in zip(pos, names, strict=True)
        ]


def read_faust_zip(path: Path) -> list[Data]:
    with path.open("rb") as file:
        with naming(path):
            with report_damage(".zip"):
                archive = ZipFile(file)
            members = {PurePosixPath(member.filename): member for member in archive.infolist()}
            meshes = [name for name in members if name.parent.name == "registrations" and is_mesh(name)]
            if not meshes:
                raise ValueError("it lacks FAUST's folder of registrations; unpack any other archive first")
            check_limit("it", sum(members[name].file_size for name in meshes), "mesh bytes")
        shapes = []
        for name in sorted(meshes, key=name_order):
            with naming(f"{path}/{name}"):
                with report_damage(".zip"):
                    content = archive.read(members[name])
                shapes.append(parse(content, name.suffix, torch.float64).update({"name": f"{path}/{name}"}))
    return shapes
