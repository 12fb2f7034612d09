"""A whole column of cells as names or as numbers."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tgx.datasets.nodes.words import GAPS, plain_name

TEXT = pa.large_string()
_GAPS = pa.array([*GAPS, *map(str.upper, GAPS)], TEXT)
_NUMBER = r"^[+-]?(([1-9]\d{{0,2}}([{} ']\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?$"
_STYLES = {".": _NUMBER.format(",", mark="."), ",": _NUMBER.format(".", mark=",")}  # by decimal mark
# As spreadsheets save formatted cells.
_SPELLINGS = {"−": "-", r"^\((.+)\)$|^(.*\d)-$": r"-\1\2", "^true$": "1", "^false$": "0", " ?[$€£¥%] ?": ""}


class Names(NamedTuple):
    """Each distinct name in its plain form and as first written, and each cell's position among them."""

    distinct: pa.Array
    written: pa.Array
    codes: np.ndarray

    @property
    def is_unique(self) -> bool:
        return len(self.distinct) == len(self.codes)

    def first_row(self, code: int) -> int:
        return int((self.codes == code).argmax())


def names(column: pa.ChunkedArray) -> Names:
    if column.type == TEXT and pc.all(pc.ascii_is_decimal(column)).as_py():
        lengths = pc.binary_length(column)
        if pc.max(lengths).as_py() < 19 and pc.max(lengths.filter(pc.starts_with(column, "0"))).as_py() in (
            None,
            1,
        ):
            column = column.cast(pa.int64())  # hashed four times as fast
    cells, codes = _encoded(column)
    plain = written = pc.utf8_trim_whitespace(cells)
    if pc.any(odd := pc.match_substring_regex(plain, r"[^\x00-\x7f]|\.0+$|[eE]\+")).as_py():
        plain = pc.replace_with_mask(
            plain, odd, pa.array(map(plain_name, plain.filter(odd).to_pylist()), TEXT)
        )
        written = pc.if_else(pc.string_is_ascii(written), plain, written)
    if plain.equals(cells) and not column.null_count:
        return Names(plain, written, codes)
    distinct, merged = _encoded(pa.chunked_array([plain]))
    return Names(distinct, written.take(np.unique(merged, return_index=True)[1]), merged[codes])


def positions(wanted: pa.Array, among: pa.Array) -> np.ndarray:
    """-1 for a name that is not there."""
    return pc.index_in(wanted, among).fill_null(-1).to_numpy()


def numbers(column: pa.ChunkedArray, usual_mark: str) -> tuple[np.ndarray, np.ndarray]:
    """The values, with NaN for a gap and infinity for an unfit number, and a mask of the cells with words.

    ``usual_mark`` is the decimal mark of a column that does not show its own. With none, 1,234 is unfit.
    """
    if column.type != TEXT or usual_mark != ",":
        with suppress(pa.ArrowInvalid):
            filled = pc.if_else(pc.is_in(column, _GAPS), None, column) if column.type == TEXT else column
            return filled.cast(pa.float64(), safe=False).to_numpy(), np.zeros(len(column), bool)
    cells, codes = _encoded(column)
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(pc.utf8_normalize(cells, "NFKC")))
    is_gap, scale = np.array(pc.is_in(cells, _GAPS)), np.where(_matches(cells, "%"), 100, 1)
    for spelling, plain in _SPELLINGS.items():
        cells = pc.replace_substring_regex(cells, spelling, plain)
    fits, mark = (
        {each: _matches(cells, style) for each, style in _STYLES.items()},
        decimal_mark(cells) or usual_mark,
    )
    readable = fits[mark] if mark else fits["."] & ~_matches(cells, ",")
    digits = pc.replace_substring_regex(cells.filter(readable), rf"[^\de+{mark or '.'}-]", "")
    values = np.where(is_gap, np.nan, np.inf)
    values[readable] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
    return (values / scale)[codes], ~(fits["."] | fits[","] | is_gap)[codes]


def decimal_mark(cells: pa.Array) -> str:
    """The mark under which more of the cells are numbers, if either."""
    point, comma = (_matches(cells, style).sum() for style in _STYLES.values())
    return "" if point == comma else "." if point > comma else ","


def _encoded(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    if not len(column):
        return pa.array([], TEXT), np.empty(0, np.int32)
    encoded = column.dictionary_encode("encode").combine_chunks()
    return encoded.dictionary.cast(TEXT).fill_null(""), encoded.indices.to_numpy()


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.array(pc.match_substring_regex(cells, pattern), bool)
