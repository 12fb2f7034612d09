"""Delimited text as people save it, read a row at a time."""

import csv
import re
import unicodedata
from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from pathlib import Path

from tgx.datasets.limits import LIMITS, check_limit

MISSING_WORDS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "#div/0!", "#value!", "#ref!"}

_SAMPLE_LINES = 200
_FLOAT32_MAX = 3.4e38
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_WHOLE_FLOAT = re.compile(r"-?(0|[1-9]\d*)\.0+")
_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE]\+[01]\d")  # as numpy.savetxt and R write whole numbers
_DECIMAL_COMMA = re.compile(r"[+-]?(?![1-9]\d{0,2},\d{3}$)\d+,\d+([eE][+-]?\d+)?")  # 1,234 proves nothing
_POINT_STYLE = str.maketrans("−", "-")
_COMMA_STYLE = str.maketrans("−,.", "-.,")
_BOOLEANS = {"true": 1.0, "false": 0.0}


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def counts_up(cells: list[str]) -> bool:
    """Whether cells are 0, 1, 2 and so on, as pandas names columns by default."""
    return all(cell == str(i) for i, cell in enumerate(cells))


def plain_name(cell: str) -> str:
    """Give one form to names that look the same, and to ``1``, ``1.0`` and ``1e+00``."""
    if not cell.isascii():
        return unicodedata.normalize("NFC", cell).replace("\xa0", " ")
    if "." in cell and _WHOLE_FLOAT.fullmatch(cell):
        return cell.partition(".")[0]
    if "+" in cell and _EXPONENT.fullmatch(cell) and float(cell).is_integer():
        return str(int(float(cell)))
    return cell


class Table:
    """A file's rows as ``(line number, cells)``, stripped and of equal width. It can be read once.

    Attributes:
        first: The first row, which may be a header.
        titles: The same in lower case with no punctuation, to look up column names.
        sample: The next few rows.
        header: Whether iteration skips the first row; the caller decides.
    """

    def __init__(self, path: Path, min_width: int = 1) -> None:
        check_limit(path, path.stat().st_size, "bytes")
        self.path, self.header = path, False
        lines = dropwhile(lambda line: line[1].startswith(("# ", "sep=")), self._lines())
        start = list(islice(lines, _SAMPLE_LINES))
        self._delimiter = _find_delimiter([text for _, text in start], min_width)
        rows = self._split(chain(start, lines))
        head = list(islice(rows, _SAMPLE_LINES))
        self.first_line, first = head[0] if head else (1, [])
        filled = max((_filled_width(cells) for _, cells in head), default=0)
        self.width = min(len(first), max(filled, 1))
        head = list(self._fit(iter(head)))
        self._rows = chain(head, self._fit(rows))
        self.first, self.sample = first[: self.width], [cells for _, cells in head[1:]]
        self.titles = [re.sub(r"[\W_]", "", cell.lower()) for cell in self.first]
        self._decimal_comma = self._delimiter != "," and any(
            _DECIMAL_COMMA.fullmatch(cell) for _, cells in head for cell in cells
        )

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        return islice(self._rows, int(self.header), None)

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def error(self, line: int, problem: str) -> ValueError:
        return ValueError(f"{self.place(line)}: {problem}")

    def column(self, names: set[str]) -> int | None:
        """Find the column that the header gives one of these names."""
        found = [i for i, title in enumerate(self.titles) if title in names] if self.header else []
        if len(found) > 1:
            both = " and ".join(repr(self.first[i]) for i in found[:2])
            raise self.error(self.first_line, f"the columns {both} mean the same; rename or remove one")
        return found[0] if found else None

    @property
    def has_index(self) -> bool:
        """Whether the first column is a data frame's index, which pandas and R leave unnamed."""
        titles = self.first[1:]
        is_header = any(map(self.is_word, titles)) or counts_up(titles)
        return self.width > 1 and self.first[0] in ("", "Unnamed: 0") and is_header

    def refuse_caption(self) -> None:
        """Stop at a first row that fills only one of several columns."""
        if self.width > 1 and not any(self.first[1:]):
            problem = f"{self.first[0][:40]!r} stands alone; delete a caption, or fill in the row"
            raise self.error(self.first_line, problem)

    def is_word(self, cell: str) -> bool:
        """Whether a cell cannot be an attempt at a number, and so may be a title or a name."""
        return self._number(cell) is None and cell.lower() not in MISSING_WORDS

    def numbers(self, line: int, cells: list[str], what: str) -> list[float]:
        """Parse cells as numbers that float32 can hold."""
        if not self._decimal_comma:
            try:
                values = list(map(float, cells))
                if sum(map(abs, values)) < _FLOAT32_MAX:
                    return values
            except ValueError:
                pass
        values = []
        for cell in cells:
            value = self._number(cell)
            if value is None or not abs(value) < _FLOAT32_MAX:
                example = "1234,5" if self._decimal_comma else "1234.5"
                problem = f"the {what} {cell[:40]!r} is not a finite number" if cell else f"a {what} is empty"
                raise self.error(line, f"{problem}; write a plain number such as {example}")
            values.append(value)
        return values

    def _number(self, cell: str) -> float | None:
        try:
            return float(cell.translate(_COMMA_STYLE if self._decimal_comma else _POINT_STYLE))
        except ValueError:
            return _BOOLEANS.get(cell.lower())

    def _lines(self) -> Iterator[tuple[int, str]]:
        longest = LIMITS["characters in one line"]
        try:
            with self.path.open(encoding="utf-8-sig") as file:
                for line, text in enumerate(iter(lambda: file.readline(longest + 1), ""), 1):
                    if len(text) > longest or "\0" in text:
                        check_limit(self.path, len(text), "characters in one line")
                        raise UnicodeError
                    if text.strip(" \t\n,;\xa0"):
                        yield line, text
        except UnicodeError:
            raise ValueError(f"{self.path} is not UTF-8 text; save it as CSV in UTF-8") from None

    def _split(self, lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, list[str]]]:
        for line, text in lines:
            try:
                cells = _cells(text, self._delimiter)
            except csv.Error as error:
                raise self.error(line, str(error)) from None
            if any(cells) or len(cells) == 1:  # a lone "" is how pandas writes a missing value
                yield line, cells

    def _fit(self, rows: Iterator[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
        for line, cells in rows:
            if len(cells) != self.width:
                if len(cells) < self.width or any(cells[self.width :]):
                    counts = f"{_filled_width(cells)} columns, but line {self.first_line} has {self.width}"
                    raise self.error(line, f"{counts}; every row needs the same number")
                del cells[self.width :]
            yield line, cells


def _cells(text: str, delimiter: str) -> list[str]:
    if '"' not in text:
        return text.split() if delimiter == " " else list(map(str.strip, text.split(delimiter)))
    cells = next(csv.reader([text.strip(" \n") + "\n"], delimiter=delimiter, skipinitialspace=True))
    if cells[-1].endswith("\n"):
        raise csv.Error("a quote is not closed on this line")
    return list(map(str.strip, cells))


def _filled_width(cells: list[str]) -> int:
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1]), 0)


def _find_delimiter(lines: list[str], min_width: int) -> str:
    """Take the mark that the most lines hold outside quotes; a comma last, as it may be a decimal mark."""
    bare = [re.sub(r'"[^"]*"', "_", line) for line in lines]
    counts = {mark: sum(mark in line for line in bare) for mark in "\t;,"}
    counts["\t"] = sum("\t" in line.strip() for line in bare) if counts[";"] or counts[","] else counts["\t"]
    best = max(counts, key=lambda mark: counts[mark])
    if 2 * counts[best] > len(bare):
        return best
    # Spaces separate numbers, but may be part of a name in a file of one column.
    numeric = len(bare) > 0 and all(map(is_number, bare[-1].split()))
    return " " if not counts[best] and (min_width > 1 or (numeric and " " in bare[-1].strip())) else ","
