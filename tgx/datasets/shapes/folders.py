"""Where a folder keeps its meshes and their correspondence files."""

import re
from pathlib import Path, PurePath

from tgx.mesh.io.files import FORMATS

_FAUST_FOLDERS = ("MPI-FAUST/training/registrations", "training/registrations", "registrations")
_REMESHED_FOLDERS = ("off_2", "off")
_FAUST_SCAN = re.compile(r"(tr|test)_scan_\d+\.ply")


def is_mesh(file: PurePath) -> bool:
    return file.suffix.lower() in FORMATS and not file.name.startswith(".")


def name_order(file: PurePath) -> tuple[list[str | int], str]:
    """A sort key that ignores letter case and takes numbers by value."""
    parts = re.split(r"(\d+)", file.stem.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], file.name


def find_meshes(path: Path, scans: bool = False) -> list[Path]:
    """FAUST's raw scans count only with ``scans``, and in a folder with no other meshes."""
    # A stray mesh beside a data set's own folders must not hide them.
    remeshed = [*_REMESHED_FOLDERS, "."] if (path / "corres").is_dir() else [".", *_REMESHED_FOLDERS]
    for folder in (path / name for name in (*_FAUST_FOLDERS, *remeshed)):
        files = [file for file in _contents(folder) if is_mesh(file) and not file.is_dir()]
        if meshes := [file for file in files if not _FAUST_SCAN.fullmatch(file.name)] or files * scans:
            return sorted(meshes, key=name_order)
        if files:
            raise ValueError(f"{folder} holds FAUST's raw scans; give the folder training/registrations")
    archives = sorted(file for file in _contents(path) if file.suffix.lower() in (".npz", ".zip"))
    hint = f"; to read {archives[0].name}, give that file" if archives else ""
    raise ValueError(f"{path} holds no meshes ({', '.join(FORMATS)}){hint}")


def find_point_files(meshes: list[Path]) -> list[Path]:
    """Each mesh's ``.vts`` file, or none at all."""
    home = meshes[0].parent
    folders = [home, home / "corres"]
    if home.resolve().name in _REMESHED_FOLDERS:
        folders.append((home if home.name in _REMESHED_FOLDERS else home.resolve()).parent / "corres")
    for folder in folders:
        found = {file.stem: file for file in _contents(folder) if file.suffix.lower() == ".vts"}
        if any(mesh.stem in found for mesh in meshes) or (folder != home and folder.is_dir()):
            for mesh in meshes:
                if mesh.stem not in found:
                    raise ValueError(f"{folder / mesh.stem}.vts is missing: it must list {mesh}'s points")
            return [found[mesh.stem] for mesh in meshes]
    return []


def _contents(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if folder.is_dir() else []
