"""A text file's cells, which Arrow splits once it is told the separator and the width."""

import csv
import re
from codecs import BOM_UTF8
from itertools import groupby, islice
from pathlib import Path
from statistics import multimode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from tgx._checks import LIMITS, check_limit
from tgx.datasets.nodes.words import is_number

# "#tag" may be a node, and "% urban,age" a header.
_COMMENT = rb'(?m)\n(?:#+ |[#%]+$|%%|% (?![^\n,;]*[,;]\S)|sep=|```)(?:[^"\n]|"[^"\n]*")*+$'
_QUOTED = rb'(?<![^\s,;|"])"[^"]*"'
Bytes = bytes | bytearray


def read_cells(path: Path, min_width: int) -> tuple[pa.Table, np.ndarray, np.ndarray, str]:
    """Every row as text, padded or cut to the usual width; its line; its own width; and the separator."""
    text, separator, width = _layout(_content(path), min_width)
    check_limit(path, width, "columns")
    names, odd = list(map(str, range(width))), dict[int, str]()
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(text),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=2**26),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=lambda row: odd.update({row.number - 1: row.text}) or "skip",
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        extra = [next(csv.reader([row], delimiter=separator)) for row in odd.values()]
    except (pa.ArrowInvalid, csv.Error) as error:
        raise ValueError(f"{path}: a quote is not closed, or a line is too long ({error})") from None
    widths = np.full(len(table) + len(odd), width, np.int32)
    if odd:
        widths[list(odd)] = [len(row) if any(row[width:]) else min(len(row), width) for row in extra]
        rows = [{str(i): cell for i, cell in enumerate(row) if cell} for row in extra]
        order = np.append(np.delete(np.arange(len(widths)), list(odd)), list(odd)).argsort(kind="stable")
        table = pa.concat_tables([table, pa.Table.from_pylist(rows, table.schema)]).take(order)
    lines = np.arange(len(table))
    if b'"' in text and len(table) < text.count(b"\n"):  # some cells span lines
        breaks = sum(pc.count_substring(column, "\n").fill_null(0).to_numpy() for column in table)
        lines[1:] += np.cumsum(breaks)[:-1]
    if table[0][-1].is_valid or any(pc.ends_with(column[-1], "\n").as_py() for column in table):
        raise ValueError(f"{path}, line {lines[-1]}: a quote is not closed")
    return table, lines, widths, separator


def _content(path: Path) -> Bytes:
    """With comments blanked, a blank line 0 before it, and a blank line after it for a quote to swallow."""
    with path.open("rb") as file:
        first = file.readline(LIMITS["characters in one line"] + 1).removeprefix(BOM_UTF8)
        check_limit(path, len(first.partition(b"\r")[0]), "characters in one line")
        text = bytearray(b"\n" + first)
        while block := file.read(2**20):  # grown in place, as a copy of a large file is slow
            text += block
    text += b"\n\n"
    try:
        if b"\0" in text or not (text.isascii() or text.decode()):
            raise UnicodeError
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text, or holds NUL bytes; save it as CSV in UTF-8") from None
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return (
        re.sub(_COMMENT, b"\n", text)
        if b"#" in text or b"%" in text or first.startswith((b"sep=", b"```"))
        else text
    )


def _layout(text: Bytes, min_width: int) -> tuple[Bytes, str, int]:
    """The text without the padding that Arrow would take for cells, its separator and its usual width."""
    if min_width > 1 and (b"#" in text or b"%" in text) and re.search(rb"\n\d+[ \t,;]+\d+\b", text[-200:]):
        text = re.sub(rb"(?<=\d)[ \t]+[#%] .*|(?<=\n)[#%]\d.*", b"", text)  # no numbered node has such a mark
    start = b"".join(islice((line[0] for line in re.finditer(rb".+\n", text)), 300))
    lines = [each for each in re.sub(_QUOTED, b'""', start).decode().split("\n") if each.strip(" \t,;\xa0")]
    mark = _separator(lines or [""], min_width)
    widths = [len(line.split(mark.strip(" ") or None)) for line in lines]
    width = max(multimode(widths[len(lines) // 3 :]), default=1)
    if mark == " ":
        text = text.replace(b"\t", b" ").replace(b" \n", b"\n")
        if b"  " in text or b"\n " in text or b" \n" in text:
            text = re.sub(rb"(?m)(%b)|^ +| +(?= |$)" % _QUOTED, rb"\1", text)
    elif b'"' in text and b' "' in text:
        text = re.sub(rb'(?<![^\n%b]) *("[^"]*(?:""[^"]*)*")' % mark.encode(), rb"\1", text)
    # R's write.table gives the row names no title, so its header is one cell short.
    if widths[:2] == [width - 1, width] and (
        lines[0][0] == lines[1][0] == '"' or (mark == "\t" and width > 2 and " " not in lines[0])
    ):
        text = re.sub(rb"(?=\S)", f'""{mark}'.encode(), text, count=1)
    return text, mark, width


def _separator(lines: list[str], min_width: int) -> str:
    """The mark that splits the most lines in a row alike; a comma late, as it may be a decimal mark."""

    def longest_run(mark: str) -> int:
        counts = (line.count(mark) * (mark in line.strip() or "," not in line) for line in lines)
        return max(len(list(run)) * (count > 0) for count, run in groupby(counts))

    body = lines[len(lines) // 3 :]  # titles lie above it
    if marks := [mark for mark in "\t;,|" if 2 * sum(mark in line for line in body) > len(body)]:
        return max(marks, key=longest_run)
    # Spaces separate numbers, or follow an id, but may be part of a label in a file of one column.
    words, rows = lines[-1].split(), [line.split() or [""] for line in lines]
    is_numeric = '""' in words or 2 * sum(map(is_number, words)) > len(words)
    has_ids = len({row[0] for row in rows}) == len(rows) > 3 and min(map(len, rows)) > 1
    return " " if len(words) > 1 and (min_width > 1 or is_numeric or has_ids) else ","
