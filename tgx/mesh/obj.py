"""Wavefront's OBJ, of which only the positions and faces are read."""

import re

import numpy as np

from tgx.mesh.polygons import Polygons
from tgx.mesh.text import Lines, Table, decode, format_rows

_KEYWORD = re.compile(r"[a-z_]+|curv2")


def parse(content: bytes) -> Polygons:
    lines = _join_continued(Lines.of(decode(content)))
    keywords = lines.keywords()
    # To pass over a damaged vertex would renumber all that follow.
    if strange := {word for word in set(keywords) if not _KEYWORD.fullmatch(word)}:
        lines.check(np.array([word not in strange for word in keywords]), "is not an OBJ statement")
    vertices, faces = lines[keywords == "v"], lines[keywords == "f"]
    pos = Table(vertices, ignore="^.").positions()
    table = Table(faces, ignore=r"^.|/\S*")
    faces.check(table.widths >= 3, "has fewer than three corners")
    written = table.integers(np.arange(len(table.values)))
    vertices_so_far = vertices.numbers.searchsorted(faces.numbers).repeat(table.widths)
    corners = np.where(written < 0, written + vertices_so_far, written - 1)
    in_range = np.logical_and.reduceat((corners >= 0) & (corners < len(pos)), table.starts)
    faces.check(in_range, f"has an index out of range, for vertices 1 to {len(pos)}")
    return Polygons(pos, corners, table.widths)


def _join_continued(lines: Lines) -> Lines:
    """Join to a line that ends in a backslash the next one, unless the backslash ends a name or path."""
    kept = np.ones(len(lines), dtype=bool)
    for row in [row for row, line in enumerate(lines.text) if line[-1] == "\\"]:
        if not kept[row]:
            continue
        last = row
        while last + 1 < len(lines) and lines.text[last][-1] == "\\":
            if lines.text[last + 1].split(None, 1)[0].lower() in ("v", "f"):
                break
            last += 1
        lines.text[row] = " ".join(line.removesuffix("\\") for line in lines.text[row : last + 1]).strip()
        kept[row + 1 : last + 1] = False
    return lines[kept & (lines.text != "")]


def encode(pos: np.ndarray, triangles: np.ndarray, colors: np.ndarray | None) -> bytes:
    if colors is None:
        vertices = format_rows("v %r %r %r", pos)
    else:
        vertices = format_rows("v %r %r %r %.6f %.6f %.6f", np.hstack([pos, colors / 255]))
    return vertices + format_rows("f %d %d %d", triangles + 1)
