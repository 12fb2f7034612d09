"""A text file's cells, which one call to Arrow splits."""

import re
from codecs import BOM_UTF8
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tgx.datasets.nodes.tables.cells import TEXT
from tgx.datasets.nodes.tables.layout import QUOTED, Layout, find_layout, without_comments
from tgx.datasets.nodes.tables.table import Table


def read_text(path: Path, is_edges: bool) -> Table:
    text = path.read_bytes().removeprefix(BOM_UTF8)
    if b"\r" in text:  # Python's csv module doubles it on Windows
        text = text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    text = without_comments(b"\n%b\n" % text.removesuffix(b"\n"), is_edges)
    layout = find_layout(path, text, is_edges)
    columns = _split(path, text := _unpadded(text[layout.start :], layout), layout)
    lines = np.arange(len(columns[0])) + layout.line
    if len(lines) < text.count(b"\n"):  # some cells span lines
        breaks = np.sum([pc.count_substring(each, "\n").fill_null(0).to_numpy() for each in columns], 0)
        lines[1:] += breaks.cumsum()[:-1]
        if pc.ends_with(columns[-1][-1], "\n").as_py() and not text.rstrip().endswith(b'\n"'):
            raise ValueError(f"{path}, line {lines[-1]}: a quote is not closed")
    span = range(layout.line if layout.title else 1, lines[-1] + 1)
    if not (is_filled := reduce(pc.or_, map(pc.is_valid, columns)).to_numpy()).all():
        columns, lines = [each.filter(is_filled) for each in columns], lines[is_filled]
    table = Table(str(path), columns, lines, separator=layout.separator, span=span)
    if layout.title:
        table.note(f"the table starts on line {layout.line}, below {layout.title[:40]!r}")
    return table


def _unpadded(text: bytes, layout: Layout) -> bytes:
    """Without the spaces and the empty columns that Arrow would take for cells."""
    mark = re.escape(layout.separator.encode())
    if layout.separator == " ":
        text = text.replace(b"\t", b" ").replace(b" \n", b"\n")
    if layout.is_indented:
        text = re.sub(rb"(?<![^\n%b])(?: *(%b)| +)" % (mark, QUOTED), rb"\1", text)
    if layout.has_empty_columns:
        cell = rb"(?:%b)?[^\n%b]*" % (QUOTED, mark)
        text = re.sub(
            rb"(?m)^((?>%b%b){%d}(?>%b))[ %b]+$" % (cell, mark, layout.width - 1, cell, mark), rb"\1", text
        )
    return layout.separator.encode() * layout.lacks_first_title + text


def _split(path: Path, text: bytes, layout: Layout) -> list[pa.ChunkedArray]:
    names, misfits = list(map(str, range(layout.width))), list[csv.InvalidRow]()
    try:
        return csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=2**26),
            csv.ParseOptions(
                delimiter=layout.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=lambda row: misfits.append(row) or "error",  # type: ignore[func-returns-value]
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, TEXT),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        ).columns
    except pa.ArrowInvalid:
        if not misfits:
            raise
    row = misfits[0]
    line = layout.line + text.count(b"\n", 0, text.find(b"\n%b\n" % row.text.rstrip("\n").encode()) + 1)
    counts = f"{row.actual_columns} columns, but line {layout.line} has {layout.width}"
    problem = (
        "a quote is not closed" if row.text.count('"') % 2 else f"{counts}; every row needs the same number"
    )
    raise ValueError(f"{path}, line {line}: {problem}")
