"""Which column of a node table holds the ids, as its titles and the other tables show."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tgx.datasets.nodes.tables.cells import TEXT, positions
from tgx.datasets.nodes.tables.table import Table
from tgx.datasets.nodes.words import NODE, is_word


def row_numbers(count: int) -> pa.Array:
    return pa.array(np.arange(count)).cast(TEXT)


def largest_number(used: pa.Array) -> int | None:
    """None unless all these names are written as row numbers are."""
    if not pc.all(pc.match_substring_regex(used, r"^(0|[1-9]\d{0,17})$"), min_count=0).as_py():
        return None
    return pc.max(used.cast(pa.int64())).as_py() if len(used) else -1


def id_column(table: Table, used: pa.Array, label_ids: str | None) -> int | None:
    """None where the nodes are the rows.

    ``used`` are the nodes that the other tables name, and ``label_ids`` the title of the labels' ids, if any.
    """

    def fits(column: int) -> bool:
        return bool((positions(used, table.names(column).distinct) >= 0).all())

    first, index = table.index_width, table.index_width - 1 if table.index_width else None
    titled = table.titled(NODE - {"name"}) + table.titled({label_ids or ""} - {"", *NODE})
    words = [i for i in range(first, table.width) if any(is_word(row[i]) for row in table.head)]
    ends_in_id = [first] if re.search(r"([\W_][iI][dD]|[a-z]I[dD])$", table.column_names[first]) else []
    for i in *titled, *table.titled({"name"}), *ends_in_id, *words:
        if (i in titled or table.names(i).is_unique) and fits(i):
            return i
    found, largest = table.names(first), largest_number(used)
    is_index = index is not None and fits(index)
    if titled or not (is_index or (largest is not None and largest < len(table))):
        # The nodes are not the rows. If no column fits, the likeliest one names the fault best.
        is_whole = found.is_unique and all(
            is_word(row[first]) or row[first].isdecimal() for row in table.head
        )
        likely = [*titled, *filter(fits, [first, *words]), *table.titled({"name"})]
        return next(iter(likely), first if is_whole and table.width > 1 else index)
    # The rows or the index would serve, but so might a first column of whole numbers.
    if table.width > first + 1 and (top := largest_number(found.distinct)) is not None:
        may_be_ids = fits(first) and len(used) > (0 if found.is_unique and index is None else 2)
        has_label_ids = label_ids is not None and not table.header
        same = row_numbers(len(table)) if index is None or not is_index else table.names(index).distinct
        if may_be_ids and (has_label_ids or found.distinct == same):
            return first
        if index is None:
            is_unclear = may_be_ids or (found.is_unique and 2 < len(table) >= top)
        else:
            is_unclear = may_be_ids and found.is_unique and table.counts_rows(index)
        if is_unclear:
            values = ", ".join(row[first] for row in table.head[:3])
            advice = "for ids, give it the header 'id'; for a feature, add an 'id' column before it"
            raise table.error(0, f"the first column ({values}, ...) may hold node ids or a feature; {advice}")
    if is_index and largest is not None and largest < len(table) and table.head[0][0] == "1":
        table.note("the nodes are numbered as its index has them, and not from 0")
    return index if is_index else None


def refuse_totals(table: Table, column: int) -> None:
    name = table.names(column).distinct[-1].as_py()
    if name.lower().rstrip(":") in ("total", "totals", "sum", "grand total"):
        columns = (table.numbers(i)[0] for i in range(table.index_width, table.width) if i != column)
        if any(
            np.isclose(each[-1], np.nansum(each[:-1]), 1e-3) and 0 < each[-1] < np.inf for each in columns
        ):
            raise table.error(len(table) - 1, f"{name!r} is the sum of the other rows, not a node; delete it")


def refuse_strangers(labels: Table, rows: np.ndarray, is_linked: np.ndarray) -> None:
    """With no table of nodes, nothing else would show that the labels and the edges spell ids differently."""
    if 2 * (shared := is_linked[rows].sum()) < min(len(rows), is_linked.sum()):
        problem = f"this node is in no edge, and only {shared} of the {len(rows)} nodes are"
        raise labels.error(is_linked[rows].argmin(), f"{problem}; write the ids as the edges have them")
