"""Stanford's PLY, as text or in either byte order."""

import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tgx._checks import check_limit
from tgx.mesh.io.polygons import Polygons, runs
from tgx.mesh.io.text import Lines, Table, decode

_END_OF_HEADER = re.compile(rb"[\r\n][ \t]*end_header[ \t]*(?:\r\n|\r|\n|\Z)", re.IGNORECASE)
_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_INTEGERS = {"char": "b", "short": "h", "int": "i", "int8": "b", "int16": "h", "int32": "i", "int64": "q"}
_INTEGERS |= {f"u{name}": code.upper() for name, code in _INTEGERS.items()}
_TYPES = _INTEGERS | {"float": "f", "double": "d", "float32": "f", "float64": "d"}
_FACES = ("face", "tristrips")
_CORNER_LISTS = ("vertex_indices", "vertex_index")


class _Property(NamedTuple):
    """The types are ``struct`` codes. Only a list has a ``length_type``."""

    name: str
    type: str
    length_type: str = ""


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]


class _Column(NamedTuple):
    """Where a property starts in each row, how many values it has there, and how to read them."""

    starts: np.ndarray
    lengths: np.ndarray
    step: int
    reals: Callable[[np.ndarray], np.ndarray]
    integers: Callable[[np.ndarray], np.ndarray]


def parse(content: bytes) -> Polygons:
    end = _END_OF_HEADER.search(content)
    if not re.match(rb"(?:\xef\xbb\xbf)?\s*ply\s", content, re.IGNORECASE):
        raise ValueError(f"it does not start with 'ply' in ASCII, but with {content[:20]!r}")
    if not end:
        raise ValueError("it is truncated: the header has no end_header")
    header, body = decode(content[: end.end()]), content[end.end() :]
    order, elements = _parse_header(Lines.of(header)[1:-1])
    if order:
        found = _binary_columns(body, order, elements)
    else:
        found = _text_columns(Lines.of(decode(body), first=header.count("\n") + 1), elements)
    axes, faces = {}, []
    for element, field, column in found:
        if element.name == "vertex" and field.name in ("x", "y", "z") and not field.length_type:
            axes[field.name] = column.reals(column.starts)
        elif element.name in _FACES and field.name in _CORNER_LISTS and field.length_type:
            lists = column.integers(runs(column.starts, column.lengths, column.step)), column.lengths
            faces.append(lists if element.name == "face" else _cut_strips(*lists))
    if len(axes) < 3:
        raise ValueError("it has no vertices with the properties x, y and z")
    if not faces:
        raise ValueError("it has no faces with the list vertex_indices")
    return Polygons(
        np.stack([axes[axis] for axis in "xyz"], 1), *map(np.concatenate, zip(*faces, strict=True))
    )


def _cut_strips(corners: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Any three corners in a row are a triangle, wound this way and that in turn. A -1 starts a new strip."""
    corners = np.insert(corners, lengths.cumsum() - lengths, -1)
    place = np.arange(len(corners))
    within = place - np.maximum.accumulate(np.where(corners == -1, place, 0))
    last = place[within >= 3]
    is_turned = 1 - within[last] % 2
    a, b, c = corners[last - 2 + is_turned], corners[last - 1 - is_turned], corners[last]
    is_proper = (a != b) & (b != c) & (c != a)  # a repeated corner only joins two strips
    triangles = np.stack([a, b, c], 1)[is_proper]
    return triangles.ravel(), np.full(len(triangles), 3)


def _parse_header(lines: Lines) -> tuple[str, list[_Element]]:
    order = None
    elements: dict[str, _Element] = {}
    properties: list[_Property] | None = None
    for row, line in enumerate(lines.text):
        match line.lower().split():
            case ["format", name, *_] if name in _BYTE_ORDERS:
                order = _BYTE_ORDERS[name]
            case ["element", name, rows] if re.fullmatch(r"\d{1,30}", rows) and name not in elements:
                check_limit("it", int(rows), "vertices" if name == "vertex" else "faces")
                properties = []
                elements[name] = _Element(name, int(rows), properties)
            case ["property", "list", length, kind, name] if (
                properties is not None and length in _INTEGERS and kind in _TYPES
            ):
                properties.append(_Property(name, _TYPES[kind], _TYPES[length]))
            case ["property", kind, name] if properties is not None and kind in _TYPES:
                properties.append(_Property(name, _TYPES[kind]))
            case ["format" | "element" | "property", *_]:  # any other line is somebody's comment
                raise lines.error(row, "is not valid in a PLY header")
    if order is None:
        raise ValueError("the header has no format line")
    return order, [element for element in elements.values() if element.rows and element.properties]


def _text_columns(lines: Lines, elements: list[_Element]) -> Iterator[tuple[_Element, _Property, _Column]]:
    if len(lines) != (claimed := sum(element.rows for element in elements)):
        state = "truncated" if len(lines) < claimed else "damaged"
        raise ValueError(f"it is {state}: the header claims {claimed:,} lines, but {len(lines):,} follow")
    for element in elements:
        table, lines = Table(lines[: element.rows]), lines[element.rows :]
        places, too_few = table.starts, "has fewer values than the header or its own count says"
        for field in element.properties:
            lengths = np.ones_like(places)
            if field.length_type:
                table.lines.check(places < table.ends, too_few)
                lengths, places = table.integers(places), places + 1
            table.lines.check((lengths >= 0) & (places + lengths <= table.ends), too_few)
            yield element, field, _Column(places, lengths, 1, table.reals, table.integers)
            places = places + lengths
        if element.name != "face":  # after which some programs write a colour that they do not declare
            table.lines.check(places == table.ends, "has more values than the header says")


class _Binary:
    """The value of one type that starts at each byte."""

    def __init__(self, body: bytes, code: str) -> None:
        self.size = struct.calcsize(code)
        self.values = np.ndarray((max(len(body) - self.size + 1, 0),), code, body, strides=(1,))

    def reals(self, places: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self.values[places].astype(np.float64)

    def integers(self, places: np.ndarray) -> np.ndarray:
        values = self.reals(places)
        if not ((values == np.floor(values)) & (np.abs(values) < 2**53)).all():
            raise ValueError("it has a count or index that is not a whole number of up to 15 digits")
        return values.astype(np.int64)


def _binary_columns(
    body: bytes, order: str, elements: list[_Element]
) -> Iterator[tuple[_Element, _Property, _Column]]:
    end = 0
    for element in elements:
        bounds = _row_bounds(body, order, element, end)
        places, end = bounds[:-1], int(bounds[-1])
        for field in element.properties:
            lengths, values = np.ones_like(places), _Binary(body, order + field.type)
            if field.length_type:
                counts = _Binary(body, order + field.length_type)
                lengths, places = counts.integers(places), places + counts.size
            yield element, field, _Column(places, lengths, values.size, values.reals, values.integers)
            places = places + lengths * values.size
    if body[end:].strip():
        raise ValueError(f"it is damaged: {len(body) - end:,} bytes follow what the header claims")


def _row_bounds(body: bytes, order: str, element: _Element, start: int) -> np.ndarray:
    """The byte at which each row starts, and that at which the last one ends."""
    truncated = ValueError(
        f"it is truncated or damaged: it does not hold the {element.rows:,} {element.name} rows it claims"
    )
    lists, tail = [], 0  # the bytes before each list, its length's type and its items' size; the bytes after
    for field in element.properties:
        size = struct.calcsize(order + field.type)
        if field.length_type:
            lists.append((tail, struct.Struct(order + field.length_type.upper()), size))
        tail = 0 if field.length_type else tail + size
    if start + element.rows * (tail + sum(gap + length.size for gap, length, _ in lists)) > len(body):
        raise truncated

    def walk(place: int, rows: int) -> Iterator[int]:
        """The place of each list's length, and then the row's end, row by row."""
        for _ in range(rows):
            for gap, length, size in lists:
                place += gap
                yield place
                place += length.size + size * length.unpack_from(body, place)[0]
            place += tail
            yield place

    try:
        *length_places, first_end = walk(start, 1)
        width = first_end - start
        if start + element.rows * width <= len(body):
            bounds = start + width * np.arange(element.rows + 1)
            lengths = (
                _Binary(body, length.format).values[bounds[:-1] - start + place]
                for place, (_, length, _) in zip(length_places, lists, strict=True)
            )
            if all((column == column[0]).all() for column in lengths):
                return bounds
        # Rows of several widths can only be found one after another.
        ends = np.fromiter(walk(start, element.rows), np.int64)[len(lists) :: len(lists) + 1]
    except (struct.error, OverflowError):
        raise truncated from None
    if ends[-1] > len(body):
        raise truncated
    return np.append(start, ends)


def encode(pos: np.ndarray, triangles: np.ndarray, colors: np.ndarray | None) -> bytes:
    with np.errstate(over="ignore"):
        kind = "float" if (pos.astype(np.float32) == pos).all() else "double"
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(pos)}"]
    header += [f"property {kind} {axis}" for axis in "xyz"]
    vertices = pos.astype(f"<{_TYPES[kind]}", order="C").view(np.uint8)
    if colors is not None:
        header += [f"property uchar {channel}" for channel in ("red", "green", "blue")]
        vertices = np.hstack([vertices, colors])
    header += [f"element face {len(triangles)}", "property list uchar int vertex_indices", "end_header\n"]
    faces = np.insert(triangles.astype("<i4", order="C").view(np.uint8), 0, 3, axis=1)
    return "\n".join(header).encode() + vertices.tobytes() + faces.tobytes()
