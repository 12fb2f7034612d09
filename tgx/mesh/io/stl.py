"""STL, as text or binary. It lists each triangle's corners, so equal positions are merged into vertices."""

import re

import numpy as np
import torch

from tgx._checks import check_limit
from tgx.mesh.io.polygons import Polygons
from tgx.mesh.io.precision import survives_rounding
from tgx.mesh.io.text import Lines, Table, decode, format_rows

_HEADER_BYTES = 84
_FARTHEST = 100  # extents of the mesh, at which a triangle of the same file may lie
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_TEXT_FACET = "facet normal %r %r %r\nouter loop\n" + "vertex %r %r %r\n" * 3 + "endloop\nendfacet"
_KEYWORDS = {"solid", "facet", "outer", "vertex", "endloop", "endfacet", "endsolid", "end", "color"}


def parse(content: bytes) -> Polygons:
    count = int.from_bytes(content[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")
    spare = len(content) - _HEADER_BYTES - count * _FACET.itemsize
    # A binary file may start with "solid" too.
    if 0 <= spare < _FACET.itemsize or (spare > 0 and count):
        with np.errstate(invalid="ignore"):
            facets = np.frombuffer(content, _FACET, count + (spare >= _FACET.itemsize), _HEADER_BYTES)
            points = facets["corners"].astype(np.float64).reshape(-1, 3)
        if not _goes_on(points[: 3 * count], points[3 * count :]):
            return _merge(points[: 3 * count], np.full(count, 3))
    if b"\0" not in content[:_HEADER_BYTES] or content.startswith((b"\xff\xfe", b"\xfe\xff")):
        return _parse_text(decode(content))
    check_limit("it", count, "faces")
    raise ValueError(
        f"it is {'truncated' if spare < 0 else 'damaged'} or not an STL file: the header claims {count:,} "
        f"triangles, which take {len(content) - spare:,} bytes, but it has {len(content):,}"
    )


def _goes_on(points: np.ndarray, after: np.ndarray) -> bool:
    """Whether the bytes after the last triangle are another one, near the mesh and with some area."""
    if not len(after):
        return False
    with np.errstate(all="ignore"):
        extent, sides = np.ptp(points, axis=0).max(), after[1:] - after[0]
        is_near = np.abs(after - points[0]).max() < _FARTHEST * extent
        return bool(is_near and np.linalg.norm(np.cross(*sides)) > (extent / _FARTHEST**3) ** 2)


def _parse_text(text: str) -> Polygons:
    if not re.match(r"\s*solid", text, re.IGNORECASE):
        raise ValueError(f"it is not a binary STL file, and does not start with 'solid': {text[:30]!r}")
    lines = Lines.of(text)
    keywords = lines.keywords()
    if not re.match(r"end\s*solid", lines.text[-1], re.IGNORECASE):
        raise ValueError("it is truncated: the last line is not endsolid")
    if not _KEYWORDS.issuperset(keywords):
        lines.check(np.array([word in _KEYWORDS for word in keywords]), "is not an STL statement")
    vertices, facets = lines[keywords == "vertex"], lines[keywords == "facet"]
    sizes = np.bincount(facets.numbers.searchsorted(vertices.numbers), minlength=len(facets) + 1)
    if sizes[0]:
        raise vertices.error(0, "is outside any facet")
    facets.check(sizes[1:] == 3, "starts a facet that does not have three vertices")
    return _merge(Table(vertices, ignore=r"^\S+").positions(), sizes[1:])


def _merge(points: np.ndarray, sizes: np.ndarray) -> Polygons:
    order = np.lexsort(points.T)  # stable, so each run of equal points starts with the earliest
    new = np.ones(len(points), dtype=bool)
    new[1:] = (points[order[1:]] != points[order[:-1]]).any(1)
    earliest = np.empty_like(order)
    earliest[order] = order[new][new.cumsum() - 1]
    first = earliest == np.arange(len(points))
    return Polygons(points[first], (first.cumsum() - 1)[earliest], sizes)


def encode(pos: np.ndarray, triangles: np.ndarray, colors: np.ndarray | None) -> bytes:
    if (largest := np.abs(pos).max()) > np.finfo(np.float32).max:
        raise ValueError(f"STL holds float32, which the coordinate {largest:g} is too large for")
    corners = pos[triangles]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
    if not survives_rounding(torch.from_numpy(pos), torch.from_numpy(triangles).T, torch.float32):
        rows = format_rows(_TEXT_FACET, np.hstack([normals, corners.reshape(-1, 9)]))
        return b"solid tgx\n" + rows + b"endsolid tgx\n"
    facets = np.zeros(len(triangles), _FACET)
    facets["normal"], facets["corners"] = normals, corners
    return b"tgx".ljust(_HEADER_BYTES - 4) + len(facets).to_bytes(4, "little") + facets.tobytes()
