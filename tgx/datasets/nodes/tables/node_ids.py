"""Which column of a node table holds the ids, as its titles and the other tables show."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tgx.datasets.nodes.tables.cells import TEXT, positions
from tgx.datasets.nodes.tables.table import Table
from tgx.datasets.nodes.words import NODE, counts_up, is_word

FEWEST_TO_TELL = 10  # in fewer rows, a feature may hold each node's number by chance


def row_numbers(count: int) -> pa.Array:
    return pa.array(np.arange(count)).cast(TEXT)


def largest_number(used: pa.Array) -> int | None:
    """None unless all these names are written as row numbers are."""
    if not pc.all(pc.match_substring_regex(used, r"^(0|[1-9]\d{0,17})$"), min_count=0).as_py():
        return None
    return pc.max(used.cast(pa.int64())).as_py() if len(used) else -1


def likely_ids(table: Table) -> list[int]:
    """The columns that may hold ids, before the other tables are read."""
    words = [i for i in range(table.width) if any(is_word(row[i]) for row in table.head)]
    return [*table.titled(NODE), *range(min(table.index_width + 1, table.width)), *words[:1]]


def id_column(table: Table, used: pa.Array, shared: str, has_label_ids: bool) -> int | None:
    """None where the nodes are the rows.

    ``used`` are the nodes that the other tables name, and ``shared`` the title of the labels' ids.
    """

    def fits(column: int) -> bool:
        return bool((positions(used, table.names(column).distinct) >= 0).all())

    def is_id(column: int) -> bool:
        return table.names(column).is_unique and fits(column)

    def counts_rows(column: int) -> bool:
        return any(counts_up([row[column] for row in table.head], start) for start in (0, 1))

    start, name = table.index_width, table.column_names[table.index_width]
    titled = sorted(table.titled(NODE), key=lambda i: table.titles[i] == "name")
    titled += table.titled({shared} - {"", *NODE})
    is_plain = len(titled) == 1 and table.titles[titled[0]] != "name"
    if found := titled if is_plain else list(filter(fits, titled)):
        return found[0]
    if re.search(r"([\W_][iI][dD]|[a-z]I[dD])$", name) and is_id(start):
        return start
    if start and counts_rows(0) and len(used) > 2 and is_id(start):
        is_copy = table.names(start - 1).distinct.equals(table.names(start).distinct)
        if not is_copy and fits(start - 1):
            raise _unclear(table, start)
        if not is_copy or len(table) > FEWEST_TO_TELL:
            return start
    largest = largest_number(used)
    are_rows = largest is not None and largest < len(table)
    if start and fits(start - 1):
        if are_rows and counts_rows(start - 1) and table.head[0][start - 1] == "1":
            table.note("the nodes are numbered from 1, as its index is")
        return start - 1
    words = [i for i in range(start, table.width) if any(is_word(row[i]) for row in table.head)]
    for i in [start] * (start in words) if are_rows else [start, *words]:
        if is_id(i) or (len(used) > 2 and fits(i)):
            return i
    # Nothing fits, so choose the reading under which the fault is best described.
    if not are_rows:
        likely = [i for i in (start, 0) if table.width > 1 and _looks_like_ids(table, i, largest is None)]
        return next(iter(titled + likely), None)
    if titled and table.titles[titled[0]] != "name":
        return titled[0]
    found_names = table.names(start)
    if start or table.width == 1 or (top := largest_number(found_names.distinct)) is None:
        return None
    may_be_ids = fits(start) and len(used) > (0 if found_names.is_unique else 2)
    if may_be_ids and (
        (has_label_ids and not table.header) or (len(table) > 2 and is_id(0) and _is_range(table))
    ):
        return start
    if may_be_ids or (found_names.is_unique and 2 < len(table) >= top):
        raise _unclear(table, start)
    return None


def _looks_like_ids(table: Table, column: int, are_words: bool) -> bool:
    sample = [row[column] for row in table.head]
    is_alike = all(map(is_word, sample)) or all(map(str.isdecimal, sample))
    return is_alike and table.names(column).is_unique and (are_words or len(table) > FEWEST_TO_TELL)


def _is_range(table: Table) -> bool:
    """Whether both readings give the same nodes."""
    return table.names(0).distinct.equals(row_numbers(len(table)))


def _unclear(table: Table, column: int) -> ValueError:
    values = ", ".join(row[column] for row in table.head[:3])
    return table.error(
        0,
        f"the first column ({values}, ...) may hold node ids or a feature; "
        "for ids, give it the header 'id'; for a feature, add an 'id' column before it",
    )
