"""Columns of cells that know where they came from, whatever the source."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tgx.datasets.nodes.tables import cells
from tgx.datasets.nodes.tables.cells import TEXT, Names
from tgx.datasets.nodes.words import counts_up, folded, is_number, is_word, some, title

HEAD_ROWS = 50
FLOAT32_MAX = 3.4e38


@dataclass(eq=False)
class Table:
    """The ``header`` is empty where there is none, and None while a text file's first row may be one."""

    source: str
    columns: list[pa.ChunkedArray]
    lines: np.ndarray  # of the rows; or their numbers from 1, where there is no separator
    header: list[str] | None = None
    separator: str = ""
    span: range = range(0)  # the lines that rows could lie on, blank ones included
    notes: list[str] = field(default_factory=list)  # what the user should be told
    _names: dict[int, Names] = field(default_factory=dict, init=False)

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
        """How many columns at the left are a data frame's index, as pandas and R name them."""
        for i, name in enumerate((self.header or [])[:-1]):
            is_reset = name in ("index", "level_0", "X", "...1") and (
                self.titles[i + 1] == "id" or (len(self) > 2 and self.counts_rows(i))
            )
            if not (is_reset or (i, name) == (0, "") or name.startswith("Unnamed: 0")):
                return i
        return len(self.header or [""]) - 1

    def with_header(self) -> Self:
        columns, span = [each[1:] for each in self.columns], range(self.lines[0] + 1, self.span.stop)
        return replace(self, columns=columns, lines=self.lines[1:], header=self.head[0], span=span)

    def with_blank_rows(self, count: int) -> Self:
        """Where rows go by position and just its blank ones would make them ``count``, they are rows too."""
        if not (0 < len(self) < count <= len(self.span) and self.lines[-1] in self.span[:count]):
            return self
        self.note(f"its {count - len(self)} blank rows count as nodes")
        rows = pc.index_in(lines := np.array(self.span[:count]), pa.array(self.lines))
        return replace(self, columns=[each.take(rows) for each in self.columns], lines=lines)

    def note(self, text: str) -> None:
        self.notes.append(f"{self.source}: {text}")

    def place(self, row: int) -> str:
        return f"{self.source}, {'line' if self.separator else 'row'} {self.lines[row]}"

    def error(self, row: int, problem: str) -> ValueError:
        return ValueError(f"{self.place(row)}: {problem}")

    def header_error(self, problem: str, advice: str) -> ValueError:
        line = f", line {self.span.start - 1 if self.header else self.lines[0]}" if self.separator else ""
        return ValueError(
            f"{self.source}{line}: {problem} in {','.join(self.header or self.head[0])[:80]!r}; {advice}"
        )

    def titled(self, titles: set[str]) -> list[int]:
        return [i for i, each in enumerate(self.titles) if each in titles]

    def only(self, titles: set[str], among: list[int]) -> int | None:
        if len(found := [i for i in self.titled(titles) if i in among]) > 1:
            both = " and ".join(repr(self.column_names[i]) for i in found[:2])
            raise self.header_error(f"{both} mean the same", "rename or remove one")
        return found[0] if found else None

    def find(self, column: str | int) -> int | None:
        """By its name, or else by its number: from 1 at the left, or from -1 at the right."""
        name = str(column).strip()
        for form in str, folded:
            if form(name) in (names := list(map(form, self.column_names))):
                return names.index(form(name))
        number = int(name) if re.fullmatch(r"-?\d{1,9}", name) else 0
        return range(self.width)[number - (number > 0)] if 0 < abs(number) <= self.width else None

    def lacks(self, column: str | int) -> ValueError:
        held = f"its columns are {some(self.column_names, 12)}" if self.header else "it has no header"
        numbers = f"a number from 1 to {self.width}, or -1 for the last"
        return ValueError(f"{self.source} has no column {column!r}: {held}; give a name or {numbers}")

    def has_numbers(self, column: int, first_row: int = 0) -> bool:
        """Whether its first cells hold numbers and no word."""
        sample = [row[column] for row in self.head[first_row:]]
        return any(map(is_number, sample)) and not any(map(is_word, sample))

    def counts_rows(self, column: int) -> bool:
        return any(counts_up([row[column] for row in self.head], start) for start in (0, 1))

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

    @cached_property
    def decimal_mark(self) -> str:
        shown = cells.decimal_mark(pa.array({cell for row in self.head for cell in row}, TEXT))
        return shown or ("." if self.separator in ("", ",") else "")

    def numbers(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        return cells.numbers(self.columns[column], self.decimal_mark)

    def check_numbers(self, column: int, bad: np.ndarray, what: str, advice: str = "") -> None:
        if bad.any():
            cell = self.columns[column][row := int(bad.argmax())].as_py()
            where = f"in column {column + 1}" + (f" ({self.header[column]!r})" if self.header else "")
            problem = f"the {what} {str(cell)[:40]!r} {where} is not a finite number"
            problem = problem if cell else f"a {what} is empty {where}"
            raise self.error(row, f"{problem}; write a plain number such as 1234.5{advice}")
