"""Columns of cells that know where they came from, whatever the source."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tgx.datasets.nodes.tables import cells
from tgx.datasets.nodes.tables.cells import TEXT, Names
from tgx.datasets.nodes.words import counts_up, folded, is_number, is_word, plain_name, some, title

HEAD_ROWS = 50
FLOAT32_MAX = 3.4e38


@dataclass(eq=False)
class Table:
    """A text file's header is its first row until ``take_header`` is called. Other sources bring theirs.

    Attributes:
        lines: The line of each row, or its number from 1 where there is no ``separator``.
        span: The lines that rows could lie on, blank ones included.
        notes: What the user should be told about how it was read.
    """

    source: str
    columns: list[pa.ChunkedArray]
    lines: np.ndarray
    header: list[str] | None = None
    separator: str = ""
    span: range = range(0)
    notes: list[str] = field(default_factory=list)
    _names: dict[int, Names] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def width(self) -> int:
        return len(self.columns)

    @cached_property
    def head(self) -> list[list[str]]:
        """The first rows, as text."""
        columns = (column[:HEAD_ROWS].cast(TEXT).to_pylist() for column in self.columns)
        return [[(cell or "").strip() for cell in row] for row in zip(*columns, strict=True)]

    @cached_property
    def titles(self) -> list[str]:
        return list(map(title, self.header or [""] * self.width))

    @cached_property
    def column_names(self) -> list[str]:
        """No two are the same."""
        found: dict[str, None] = {}
        for number, name in enumerate(self.header or [""] * self.width, 1):
            found[f"{name} column {number}".strip() if not name or name in found else name] = None
        return list(found)

    @cached_property
    def index_width(self) -> int:
        """How many columns at the left are a data frame's index."""
        for i, name in enumerate((self.header or [])[:-1]):
            counts = any(counts_up([row[i] for row in self.head], start) for start in (0, 1))
            is_reset = name == "index" and self.titles[i + 1].endswith("id") and self.names(i).is_unique
            numbers_rows = counts and len(self) > 2 and name in ("index", "level_0", "X", "...1", "#")
            if not (
                re.fullmatch(r"Unnamed: 0(\.\d)?", name) or (i, name) == (0, "") or is_reset or numbers_rows
            ):
                return i
        return max(len(self.header or []) - 1, 0)

    def keep(self, rows: slice | np.ndarray) -> None:
        self.columns = [each[rows] if isinstance(rows, slice) else each.filter(rows) for each in self.columns]
        self.lines = self.lines[rows]
        self._forget()

    def take_header(self) -> None:
        self.header, self.span = self.head[0], range(self.lines[0] + 1, self.span.stop)
        self.keep(slice(1, None))

    def restore_blank_rows(self, count: int) -> None:
        """Where rows go by position and just its blank ones would make them ``count``, they are rows too."""
        if 0 < len(self) < count <= len(self.span) and self.lines[-1] in self.span[:count]:
            rows = np.full(count, -1)
            rows[self.lines - self.span.start] = np.arange(len(self))
            self.columns = [column.take(pa.array(rows, mask=rows < 0)) for column in self.columns]
            self.note(f"its {count - len(self)} blank rows count as nodes")
            self.lines = np.array(self.span[:count])
            self._forget()

    def _forget(self) -> None:
        self._names = {}
        for name in "head", "titles", "column_names", "index_width":
            vars(self).pop(name, None)

    def note(self, text: str) -> None:
        self.notes.append(f"{self.source}: {text}")

    def place(self, row: int) -> str:
        return f"{self.source}, {'line' if self.separator else 'row'} {self.lines[row]}"

    def error(self, row: int, problem: str) -> ValueError:
        return ValueError(f"{self.place(row)}: {problem}")

    def header_error(self, problem: str) -> ValueError:
        line = f", line {self.span.start - 1 if self.header else self.lines[0]}" if self.separator else ""
        return ValueError(f"{self.source}{line}: {problem}")

    def titled(self, titles: set[str]) -> list[int]:
        return [i for i, each in enumerate(self.titles) if each in titles]

    def find(self, column: str | int) -> int | None:
        """By its name, or else by its number: from 1 at the left, or from -1 at the right."""
        name = str(column).strip()
        for form in str, folded:
            if form(name) in (names := list(map(form, self.column_names))):
                return names.index(form(name))
        number = -1 if name == "last" else int(name) if re.fullmatch(r"-?\d{1,9}", name) else 0
        return range(self.width)[number - (number > 0)] if 0 < abs(number) <= self.width else None

    def lacks(self, column: str | int) -> ValueError:
        held = f"its columns are {some(self.column_names, 12)}" if self.header else "it has no header"
        numbers = f"a number from 1 to {self.width}, or -1 for the last"
        return ValueError(f"{self.source} has no column {column!r}: {held}; give a name or {numbers}")

    def has_numbers(self, column: int, first_row: int = 0) -> bool:
        """Whether its first cells hold numbers and no word."""
        sample = [row[column] for row in self.head[first_row:]]
        return any(map(is_number, sample)) and not any(map(is_word, sample))

    def count(self, cell: str, column: int) -> int:
        """How many cells of a column hold this name."""
        found = self.names(column)
        return int((found.codes == found.distinct.index(plain_name(cell)).as_py()).sum())

    def names(self, column: int) -> Names:
        if column not in self._names:
            self._names[column] = cells.names(self.columns[column])
        return self._names[column]

    def single_lines(self, column: int) -> Names:
        """Ids or labels. One that spans lines has swallowed the rows after it."""
        found = self.names(column)
        if (code := pc.match_substring(found.distinct, "\n").index(True).as_py()) >= 0:
            raise self.error(found.first_row(code), "a quote is not closed on this line")
        return found

    def ids(self, column: int, *, unique: bool) -> Names:
        found = self.single_lines(column)
        if (code := found.distinct.index("").as_py()) >= 0:
            raise self.error(found.first_row(code), "the node's id is empty")
        if unique and not found.is_unique:
            code = found.codes[(found.codes != np.arange(len(self))).argmax()]
            name = found.distinct[code].as_py()
            raise self.error(found.first_row(code), f"node {name!r} is listed again below; keep one row")
        return found

    def numbers(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """As ``cells.numbers`` gives them."""
        return cells.numbers(self.columns[column], self._decimal_mark)

    @cached_property
    def _decimal_mark(self) -> Callable[[], str] | None:
        has_commas = self.separator not in ("", ",") and any(
            pc.any(pc.match_substring(column, ",")).as_py() for column in self.columns
        )
        return cache(lambda: cells.decimal_mark(self.columns)) if has_commas else None

    def check_numbers(self, column: int, bad: np.ndarray, what: str, advice: str = "") -> None:
        if bad.any():
            cell = self.columns[column][row := int(bad.argmax())].as_py()
            where = f"in column {column + 1}" + (f" ({self.header[column]!r})" if self.header else "")
            problem = f"the {what} {str(cell)[:40]!r} {where} is not a finite number"
            problem = problem if cell else f"a {what} is empty {where}"
            raise self.error(row, f"{problem}; write a plain number such as 1234.5{advice}")
