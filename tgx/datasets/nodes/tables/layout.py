"""Where a text file's table starts and what separates its cells, as its first lines show."""

import re
from collections import Counter
from itertools import islice
from pathlib import Path
from statistics import multimode
from typing import NamedTuple

from tgx._checks import check_limit
from tgx.datasets.nodes.words import KNOWN, counts_up, is_number, is_word, title

SAMPLE_ROWS = 200
QUOTED = rb'"[^"]*(?:""[^"]*)*"'
_QUOTED_CELL = re.compile(rb"(?<![^\s,;|])" + QUOTED)
_ROW = re.compile(rb'(?:%b|[^\n"]+|")++' % _QUOTED_CELL.pattern)
_BLANK = rb'(?:[ \t,;]|\xc2\xa0|""[\t,;])++(?:"")?'
# "#tag" may be a node, and "% urban,age" a header.
_COMMENT = rb'(?:#+ |[#%]+$|%%|% (?![^\n,;]*[,;]\S)|sep=)(?:[^"\n]|"[^"\n]*")*+'


class Layout(NamedTuple):
    start: int  # in bytes
    line: int
    title: str  # the first of the lines above the table
    separator: str
    width: int
    is_indented: bool
    has_empty_columns: bool
    lacks_first_title: bool  # R's write.table gives its row names none


def without_comments(text: bytes, is_edges: bool) -> bytes:
    """Comments and rows of bare separators become empty lines. ``text`` starts with a line break."""
    if is_edges and (b"#" in text or b"%" in text) and re.search(rb"\n\d+[ \t,;]+\d", text[-200:]):
        # No numbered node holds such a mark, so it needs no space after it, and may follow an edge.
        text = re.sub(rb"(?m)[#%](?:(?<=\n.)(?:\d.*|[^,;\t\n]*$)|(?<=\d[ \t].) .*)", b"", text)
    return re.sub(rb"(?m)\n(?=[^\w\n]|s)(?:%b|%b)$" % (_BLANK, _COMMENT), b"\n", text)


def find_layout(path: Path, text: bytes, is_edges: bool) -> Layout:
    if b"\0" in text or not (text.isascii() or text.decode(errors="ignore").encode() == text):
        raise ValueError(f"{path} is not UTF-8 text, or holds NUL bytes; save it as CSV in UTF-8")
    if not (found := list(islice(_ROW.finditer(text), SAMPLE_ROWS))):
        raise ValueError(f"{path} is empty; it needs at least a header")
    check_limit(path, max(row.end() - row.start() for row in found), "characters in one line")
    lines = [
        _QUOTED_CELL.sub(lambda cell: re.sub(rb"[\s,;|]", b"_", cell[0]), row[0]).decode() for row in found
    ]
    mark = _separator(lines, is_edges)
    rows = [[cell.strip() for cell in line.split(mark.strip(" ") or None)] for line in lines]
    gap = next((i for i in range(1, len(rows)) if found[i].start() > found[i - 1].end() + 1), 0)
    top, is_short = _first_row(rows, lines, mark, gap)
    width = min(len(rows[top]) + is_short, max(map(_filled_width, rows[top:])))
    check_limit(path, width, "columns")
    return Layout(
        start=found[top].start(),
        line=text.count(b"\n", 0, found[top].start()),
        title=found[0][0].decode() if top else "",
        separator=mark,
        width=width,
        is_indented=any(each in text for each in ([b"  ", b"\n ", b"\t"] if mark == " " else [b' "'])),
        has_empty_columns=any(len(row) > width for row in rows[top:]),
        lacks_first_title=is_short,
    )


def _separator(lines: list[str], is_edges: bool) -> str:
    """The mark that splits the most lines alike; a comma late, as it may be a decimal mark."""

    def agreeing(mark: str) -> int:
        return max(Counter(filter(None, (line.strip().count(mark) for line in lines))).values(), default=0)

    body = lines[len(lines) // 3 :]  # titles lie above it
    if marks := [mark for mark in "\t;,|" if 2 * sum(mark in line for line in body) > len(body)]:
        return max(marks, key=agreeing)
    # Spaces separate numbers, or follow an id, but may be part of a label in a file of one column.
    words = lines[-1].split()
    are_numbers = 2 * sum(map(is_number, words)) > len(words)
    has_ids = len({line.split()[0] for line in body if " " in line.strip()}) == len(body) > 2
    return " " if len(words) > 1 and (is_edges or are_numbers or has_ids) else ","


def _first_row(rows: list[list[str]], lines: list[str], mark: str, gap: int) -> tuple[int, bool]:
    """The first row that is no title, and whether it is a header that is one cell short.

    A title starts with a word. It is a lone cell, or prose of another width than the table's, or it lies
    above a header of known titles. ``gap`` is the first row after a blank line, which sets titles apart.
    """
    body = rows[len(rows) // 3 :]
    usual, width = max(multimode(map(len, body))), max(multimode(map(_filled_width, body)))
    header = next(
        (i for i, row in enumerate(rows[:20]) if len(set(map(title, row)) & KNOWN) >= min(2, width)), 0
    )
    is_prose = [", " in line and ", " not in lines[-1] for line in lines]
    apart = (
        gap if header == gap or all(_filled_width(rows[i]) < width or is_prose[i] for i in range(gap)) else 0
    )
    apart = max(apart, header if header < 4 and all(" " in line for line in lines[:header]) else 0)
    for i, row in enumerate(rows[:-1]):
        filled = _filled_width(row)
        if i >= apart and len(row) + 1 == usual == len(rows[i + 1]) and _has_row_names(rows[i:], mark):
            return i, True
        is_misfit = len(row) != usual and filled != width and (mark == " " or is_prose[i])
        if not (is_word(row[0].strip('"')) and (filled == 1 < width or is_misfit or i < apart)):
            return i, False
    return len(rows) - 1, False


def _has_row_names(rows: list[list[str]], mark: str) -> bool:
    """As R writes them: no two alike, and in quotes, before tabs or counted from 1."""
    header, names = rows[0], [row[0] for row in rows[1:]]
    is_counted = mark != "," and " " not in header[0] and counts_up(names, 1)
    is_from_r = header[0][:1] == names[0][:1] == '"' or (mark == "\t" and len(header) > 1) or is_counted
    return is_from_r and len(set(names)) == len(names)


def _filled_width(row: list[str]) -> int:
    return next((i for i in range(len(row), 1, -1) if row[i - 1] not in ("", '""')), 1)
