"""Geomview's OFF, as text or binary."""

import re

import numpy as np

from tgx._checks import check_limit
from tgx.mesh.io import ply
from tgx.mesh.io.polygons import Polygons, runs
from tgx.mesh.io.text import Lines, Table, decode, format_rows

# The prefixes add columns after a position. ModelNet puts no space before the counts.
_HEADER = re.compile(
    r"\s*(?:(?:ST)?[CN]{0,2}OFF\s*)?(\d{1,30})[ \t]+(\d{1,30})(?:[ \t]+(\d{1,30}))?[ \t]*$",
    re.IGNORECASE | re.MULTILINE,
)
_BINARY_HEADER = re.compile(rb"\s*(ST)?(C)?(N)?OFF[ \t]+BINARY[^\n]*\n")


def parse(content: bytes) -> Polygons:
    if binary := _BINARY_HEADER.match(content):
        extras = sum(count for count, prefix in zip((2, 4, 3), binary.groups(), strict=True) if prefix)
        return _parse_binary(content[binary.end() :], extras)
    text = decode(content)
    if not (header := _HEADER.match(text)):
        raise ValueError(f"it does not start with OFF and the counts, but with {text.lstrip()[:30]!r}")
    vertices, faces, edges = map(int, header.groups("0"))
    check_limit("it", vertices, "vertices")
    check_limit("it", faces, "faces")
    lines = Lines.of(text[header.end() :], first=header[0].count("\n") + 1)
    if len(lines) - vertices - faces not in (0, edges):
        state = "truncated" if len(lines) < vertices + faces else "damaged"
        raise ValueError(
            f"it is {state}: the header claims {vertices:,} vertices and {faces:,} faces, "
            f"but {len(lines):,} lines follow"
        )
    pos = Table(lines[:vertices]).positions()
    table = Table(lines[vertices : vertices + faces])
    sizes = table.integers(table.starts)
    table.lines.check((sizes > 0) & (sizes < table.widths), "does not hold the corners that it counts")
    polygon = sizes > 2  # OFF also lists points and segments as faces
    return Polygons(pos, table.integers(runs(table.starts[polygon] + 1, sizes[polygon])), sizes[polygon])


def _parse_binary(body: bytes, extras: int) -> Polygons:
    """After three counts it is laid out as a big-endian PLY file, with a list of colours for each face."""
    vertices, faces = (int.from_bytes(body[start : start + 4], "big") for start in (0, 4))
    header = ["ply", "format binary_big_endian 1.0", f"element vertex {vertices}"]
    header += [f"property float {name}" for name in [*"xyz", *["extra"] * extras]]
    header += [
        f"element face {faces}",
        "property list int int vertex_indices",
        "property list int float color",
    ]
    pos, corners, sizes = ply.parse("\n".join([*header, "end_header\n"]).encode() + body[12:])
    return Polygons(pos, corners[(sizes > 2).repeat(sizes)], sizes[sizes > 2])


def encode(pos: np.ndarray, triangles: np.ndarray, colors: np.ndarray | None) -> bytes:
    if colors is None:
        keyword, vertices = "OFF", format_rows("%r %r %r", pos)
    else:
        keyword, vertices = "COFF", format_rows("%r %r %r %d %d %d 255", np.hstack([pos, colors]))
    header = f"{keyword}\n{len(pos)} {len(triangles)} 0\n"
    return header.encode() + vertices + format_rows("3 %d %d %d", triangles)
