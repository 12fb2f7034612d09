"""Where a text file's table starts, below any titles."""

import numpy as np

from tgx.datasets.nodes.tables.headers import has_index, titled_columns
from tgx.datasets.nodes.tables.table import Table
from tgx.datasets.nodes.words import KNOWN, NODE, counts_up, is_number, is_word, title

MOST_TITLE_LINES = 20


def skip_titles(table: Table, widths: np.ndarray) -> int:
    """Drop the rows above the table, and tell how many. ``widths`` has each row's number of cells."""
    if (start := _header_below_titles(table, widths)) is None:
        start = _row_below_titles(table, widths)
    if start:
        table.note(f"the table starts on line {table.lines[start]}, below {table.head[0][0][:40]!r}")
        table.span = range(table.lines[start], table.span.stop)
        table.keep(slice(start, None))
    return start


def _header_below_titles(table: Table, widths: np.ndarray) -> int | None:
    """A row that is plainly the header: by its titles, or as words over numbers after a blank line."""
    for i, row in enumerate(table.head[:MOST_TITLE_LINES]):
        known = len(set(map(title, row)) & KNOWN)
        if widths[i] == widths[-1] and all(each[0] != row[0] for each in table.head[i + 1 :]):
            is_apart = i and table.lines[i] > table.lines[i - 1] + 1 and title(table.head[0][0]) not in NODE
            over_numbers = any(table.has_numbers(j, i + 1) for j in titled_columns(row))
            if known >= min(2, table.width) or (
                is_apart and (known or over_numbers) and not any(map(is_number, row))
            ):
                return i
        if is_number(row[0]) or (len(row) > 2 and all(row)):
            break
    return None


def _row_below_titles(table: Table, widths: np.ndarray) -> int:
    """The first row of the table's shape, unless those above may be nodes with gaps or a short header."""

    def may_be_title(i: int) -> bool:
        is_sparse = not any(rows[i][2:]) and not all(rows[i])
        is_comment = table.separator == " " and rows[i][0].startswith(("#", "%")) and table.has_numbers(0, 10)
        return is_word(rows[i][0]) and (widths[i] != widths[-1] or is_sparse or is_comment)

    rows = table.head[:MOST_TITLE_LINES]
    start = next((i for i in range(len(rows)) if not may_be_title(i)), 0)
    first, above = rows[start], rows[start - 1]
    if not start or has_index(first) or title(first[0]) in NODE:
        return start
    is_prose = " " in table.separator.join(above).strip()
    if any(first[1:]) and all(map(is_word, filter(None, first))):
        over_numbers = any(table.has_numbers(i, start + 1) for i in range(table.width))
        return start if is_prose or over_numbers or widths[start - 1] != widths[-1] else 0
    if not (is_number(first[0]) or all(widths[:start] != widths[-1])):
        return 0
    if table.lines[start] > table.lines[start - 1] + 1:
        return start
    # One word over two columns of digits may be the header of a column with decimal commas.
    is_lone = not any(above[1:]) and (widths[start - 1], widths[-1], table.separator) != (1, 2, ",")
    has_row_names = widths[start - 1] == widths[-1] - 1 > 1 and counts_up([row[0] for row in rows[start:]], 1)
    return start if (is_lone or is_prose) and not has_row_names else 0
