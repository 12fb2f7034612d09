"""Wavefront's OBJ, of which only the positions and faces are read."""

import re

import numpy as np

from tgx.mesh.io.polygons import Polygons
from tgx.mesh.io.text import Lines, Table, decode, format_rows
from tgx.mesh.io.truncation import FEW, lacks_faces

_KEYWORD = re.compile(r"[a-z_]+|curv2")
_NOT_CORNERS = r"^\S+|/\S*"
_CLAIMED_FACES = re.compile(rb"^# Faces: (\d{1,15})\s", re.MULTILINE)  # as MeshLab writes it
_OTHER_ELEMENTS = {"p", "l", "curv", "surf"}  # which use vertices too
_TRAILING = 0.1  # the share of vertices that may follow the last face, unused


def parse(content: bytes) -> Polygons:
    lines = _join_continued(Lines.of(decode(content)))
    keywords = lines.keywords()
    keywords[keywords == "fo"] = "f"  # its name in older versions of the format
    # To pass over a damaged vertex would renumber all that follow.
    if strange := {word for word in set(keywords) if not _KEYWORD.fullmatch(word)}:
        lines.check(np.array([word not in strange for word in keywords]), "is not an OBJ statement")
    rows = np.flatnonzero(keywords == "f")
    table = Table(lines[rows], ignore=_NOT_CORNERS)
    # Exporters list loose edges as faces of two corners. In an unfinished last line, that is a cut.
    is_edge = (table.widths == 2) & ((rows < len(lines) - 1) | content[-1:].isspace())
    if is_edge.any():
        keywords[rows[is_edge]] = "l"
        table = Table(lines[rows[~is_edge]], ignore=_NOT_CORNERS)
    vertices, faces = lines[keywords == "v"], table.lines
    pos = Table(vertices, ignore="^.").positions()
    faces.check(table.widths >= 3, "has fewer than three corners")
    written = table.integers(np.arange(len(table.values)))
    vertices_so_far = vertices.numbers.searchsorted(faces.numbers).repeat(table.widths)
    corners = np.where(written < 0, written + vertices_so_far, written - 1)
    in_range = np.logical_and.reduceat((corners >= 0) & (corners < len(pos)), table.starts)
    faces.check(in_range, f"has an index out of range, for vertices 1 to {len(pos)}")
    polygons = Polygons(pos, corners, table.widths)
    if len(faces) and (sign := _sign_of_a_cut(content, lines, keywords, polygons)):
        raise ValueError(f"it is truncated: {sign}. If it is whole, add a last line '# end' to say so")
    return polygons


def _sign_of_a_cut(content: bytes, lines: Lines, keywords: np.ndarray, polygons: Polygons) -> str | None:
    """The format has no counts and no end mark, but a cut takes any closing comment with it."""
    last_line = content[-1000:].rstrip(b" \t\r\n\x1a").splitlines()[-1:]
    if last_line and last_line[0].lstrip().startswith(b"#"):
        return None
    is_unfinished, count = not content[-1:].isspace(), len(polygons.pos)
    first_corner, *_, last_corner = lines[keywords == "f"].text[-1].split()[1:]
    if is_unfinished and keywords[-1] == "f" and _fields(last_corner) < _fields(first_corner):
        return "its last face stops inside a corner"
    claim, triangles = _CLAIMED_FACES.search(content[:1000]), int((polygons.sizes - 2).sum())
    if claim and int(claim[1]) > triangles:
        return f"its first comments claim {int(claim[1]):,} faces, but it has {len(polygons.sizes):,}"
    unused = np.flatnonzero(np.bincount(polygons.corners, minlength=count) == 0)
    if not len(unused) or not _OTHER_ELEMENTS.isdisjoint(keywords):
        return None
    trailing = int((keywords[np.flatnonzero(keywords == "f")[-1] :] == "v").sum())
    if (unused >= count - trailing).sum() > max(FEW, 0 if is_unfinished else _TRAILING * count):
        return f"it ends with {trailing:,} vertices that no faces follow"
    if lacks_faces(polygons, unused):
        return f"its faces stop with the surface open, and {len(unused):,} of {count:,} vertices in no face"
    return None


def _fields(corner: str) -> int:
    return sum(map(bool, corner.split("/")))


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
    is_all_used = np.bincount(triangles.ravel(), minlength=len(pos)).all()  # or else it might look truncated
    return vertices + format_rows("f %d %d %d", triangles + 1) + (b"" if is_all_used else b"# end\n")
