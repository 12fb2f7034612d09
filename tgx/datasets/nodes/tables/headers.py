"""Whether the first row of a text file is a header. Titles are words that occur nowhere else."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

import pyarrow.compute as pc

from tgx.datasets.nodes.tables.cells import TEXT
from tgx.datasets.nodes.tables.table import Table
from tgx.datasets.nodes.words import KNOWN, NODE, SOURCE, TARGET, counts_up, folded, is_number, is_word, title


def take_headers(tables: dict[str, Table], expected: list[str]) -> dict[str, Table]:
    """The tables by role, each with its header or none. ``expected`` are the columns that a model takes."""
    found = {
        role: table.with_header() if _has_plain_header(table, role) else table
        for role, table in tables.items()
    }
    for role in "features", "labels", "edges":
        if role in found and (table := found[role]).header is None:
            has_one = (
                _has_feature_header(found, expected) if role == "features" else _has_header(table, found)
            )
            found[role] = table.with_header() if has_one else replace(table, header=[])
        if role in found and found[role].header and found[role].separator and len(found[role]):
            _refuse_second_header(found[role], found)
    return found


def _has_plain_header(table: Table, role: str) -> bool:
    """It has two known titles, or none above the index of a data frame."""
    if table.header is not None:
        return False
    first = table.head[0]
    has_index = table.width > 1 and not first[0] and (role != "features" or counts_up(first[1:]))
    return has_index or len(set(map(title, first)) & KNOWN) > 1


def _occurs(cell: str, table: Table, column: int) -> bool:
    """Not counting a first row that may be a header."""
    cells = table.columns[column][int(table.header is None) :].cast(TEXT)
    return pc.utf8_trim_whitespace(cells).index(cell).as_py() >= 0


def _is_named(cell: str, tables: Iterable[Table]) -> bool:
    """Whether it occurs where nodes are named, or else in the first two columns."""
    for table in tables:
        start = table.index_width * table.counts_rows(0)
        titled = table.titled(SOURCE | TARGET if table.titled(SOURCE) else NODE)
        if any(_occurs(cell, table, i) for i in titled or range(table.width)[start : start + 2]):
            return True
    return False


def _has_header(table: Table, tables: dict[str, Table]) -> bool:
    """For a table of edges or of labels."""
    first = table.head[0]
    if not is_word(first[0]) or _is_named(first[0], tables.values()):
        return False
    if set(map(title, first)) & KNOWN:
        return True
    if table.width == 1:
        return len(table) != len(tables.get("features", ()))
    if all(map(is_word, first)) and any(table.has_numbers(i, 1) for i in range(table.width)):
        return True
    if is_new := not first[1] or (is_word(first[1]) and not _is_named(first[1], tables.values())):
        table.note(f"{','.join(first)[:60]!r} on line {table.lines[0]} names no node, so it is the header")
    return is_new


def _has_feature_header(tables: dict[str, Table], expected: list[str]) -> bool:
    table, labels = tables["features"], tables.get("labels")
    first, rows = table.head[0], len(table)
    over_numbers = {i for i, cell in enumerate(first) if is_word(cell) and table.has_numbers(i, 1)}
    if len(over_numbers) > 1 or title(first[0]) in NODE:
        return True
    words = over_numbers | {
        i for i, cell in enumerate(first) if is_word(cell) and not _occurs(cell, table, i)
    }
    are_words = len(words) == sum(map(bool, first)) > 0
    if (over_numbers and are_words) or any(title(first[i]) in NODE for i in words):
        return True
    if not counts_up(expected) and set(map(folded, expected)) <= set(map(folded, first)):
        return True
    if 0 in words and _is_named(first[0], tables.values()):
        return False
    has_values = any(not is_number(cell) and i not in words and (i or cell) for i, cell in enumerate(first))
    is_numbered = not has_values and _has_numbers_for_titles(table)
    if are_words or not (over_numbers or is_numbered):
        return are_words
    # Only the number of nodes in the other tables can tell now, unless pandas has numbered their columns too.
    count = 0
    if labels and (labels.header or not (counts_up(first) and counts_up(labels.head[0]))):
        count = len(labels) - (labels.header is None and _has_header(labels, {"labels": labels}))
    if is_numbered and not is_number(first[0]):
        return count != rows
    if count == rows or _is_named(str(rows - 1), [tables["edges"]]):
        return False
    if count == rows - 1:
        return True
    advice = "start the file with a header of names, such as f1,f2 or id,f1"
    raise table.error(0, f"{','.join(first[:4])!r} may be a header or a node; {advice}")


def _has_numbers_for_titles(table: Table) -> bool:
    """Whether the first row counts from 0, or has years or even steps where most rows do not."""

    def are_years(row: list[int]) -> bool:
        return all(1800 <= each <= 2100 for each in row)

    def are_steps(row: list[int]) -> bool:
        return len(row) > 2 and len(set(row)) > 1 == len({b - a for a, b in pairwise(row)})

    columns = [i for i, cell in enumerate(table.head[0]) if is_number(cell)]
    first, *below = ([int(row[i]) if row[i].isdecimal() else -1 for i in columns] for row in table.head)
    if not first or min(first) < 0 or len(set(first)) < len(first):
        return False
    stands_out = any(
        test(first) and 2 * sum(map(test, below)) < len(below) for test in (are_years, are_steps)
    )
    return stands_out or (table.width > 1 and counts_up(table.head[0][columns[0] :]))


def _refuse_second_header(table: Table, tables: dict[str, Table]) -> None:
    """It starts with a known title or no id, has words atop all numeric columns, or years below groups."""
    row = table.head[0]
    over_numbers = [cell for i, cell in enumerate(row) if cell and table.has_numbers(i, 1)]
    has_no_id = table.titles[0] in KNOWN and row[0] in ("", "-") and not any(map(is_number, row))
    is_under_groups = len(set(table.titles)) < table.width and _has_numbers_for_titles(table)
    if title(row[0]) in KNOWN or has_no_id or is_under_groups or set(map(is_word, over_numbers)) == {True}:
        others = [replace(table, header=None) if each is table else each for each in tables.values()]
        if not any(_is_named(cell, others) for cell in (row[0], *over_numbers[:1]) if is_word(cell)):
            problem = f"{','.join(row)[:60]!r} looks like titles or units"
            raise table.error(0, f"{problem}, so the header seems to have two rows; keep one row of names")
