"""Lines of numbers in a text file, read in bulk, with errors that quote the line."""

import io
import re
from dataclasses import dataclass
from typing import Self

import numpy as np

# 1.#INF and 1.#QNAN are how Windows prints those numbers.
_COMMENT = re.compile(r"#(?!(?<=1\.#)(?:IN[DF]|[QS]NAN)).*")
_LINES_AT_ONCE = 10_000


def decode(content: bytes) -> str:
    """The text without its comments. Only they and names can be other than ASCII."""
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors="replace").read()
    text = _COMMENT.sub("", text).rstrip("\x1a")
    if "\0" in text:
        raise ValueError("it is not ASCII or UTF-8 text: it is damaged, binary or saved as UTF-16")
    return text


@dataclass
class Lines:
    """The lines that are not blank, and their numbers in the file."""

    text: np.ndarray
    numbers: np.ndarray

    @classmethod
    def of(cls, text: str, first: int = 1) -> Self:
        lines = np.array(list(map(str.strip, text.split("\n"))), dtype=object)
        filled = np.flatnonzero(lines != "")
        return cls(lines[filled], filled + first)

    def __len__(self) -> int:
        return len(self.text)

    def __getitem__(self, rows: slice | np.ndarray) -> "Lines":
        return Lines(self.text[rows], self.numbers[rows])

    def keywords(self) -> np.ndarray:
        return np.array([line.split(None, 1)[0].lower() for line in self.text], dtype=object)

    def error(self, row: int, problem: str) -> ValueError:
        return ValueError(f"line {self.numbers[row]} {problem}: {self.text[row][:60]!r}")

    def check(self, valid: np.ndarray, problem: str) -> None:
        if not valid.all():
            raise self.error(int(valid.argmin()), problem)


class Table:
    """The words of these lines as numbers, end to end. A word need be a number only when it is taken."""

    def __init__(self, lines: Lines, ignore: str | None = None) -> None:
        self.lines = lines
        widths, values = [np.empty(0, np.int64)], [np.empty(0)]
        for start in range(0, len(lines), _LINES_AT_ONCE):
            text = "\n".join(lines.text[start : start + _LINES_AT_ONCE])
            text = re.sub(ignore, "", text, flags=re.MULTILINE) if ignore else text
            widths.append(np.fromiter(map(len, map(str.split, text.split("\n"))), np.int64))
            words = text.split()
            try:
                values.append(np.array(words, dtype=np.float64))
            except ValueError:
                values.append(np.fromiter(map(_number_or_nan, words), np.float64))
        self.widths, self.values = np.concatenate(widths), np.concatenate(values)
        self.ends = self.widths.cumsum()
        self.starts = self.ends - self.widths

    def reals(self, places: np.ndarray) -> np.ndarray:
        values = self.values[places]
        self._check(np.isfinite(values), places, "has a value that is not a finite number")
        return values

    def integers(self, places: np.ndarray) -> np.ndarray:
        values = self.values[places]
        whole = (values == np.floor(values)) & (np.abs(values) < 2**53)
        self._check(whole, places, "has a count or index that is not a whole number of up to 15 digits")
        return values.astype(np.int64)

    def positions(self) -> np.ndarray:
        self.lines.check(self.widths >= 3, "has fewer than three coordinates")
        return self.reals(self.starts[:, None] + np.arange(3))

    def _check(self, valid: np.ndarray, places: np.ndarray, problem: str) -> None:
        if not valid.all():
            raise self.lines.error(int(self.ends.searchsorted(places.flat[valid.argmin()], "right")), problem)


def _number_or_nan(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return np.nan


def format_rows(template: str, rows: np.ndarray) -> bytes:
    return (f"{template}\n" * len(rows) % tuple(rows.ravel().tolist())).encode()
