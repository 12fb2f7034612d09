"""Whether the first row of a text file's table is a header."""

import re
from collections.abc import Callable
from itertools import pairwise

from tgx.datasets.nodes.tables.table import Table
from tgx.datasets.nodes.words import KNOWN, LABEL, NODE, WEIGHT, counts_up, folded, is_number, is_word, title


def has_index(row: list[str]) -> bool:
    """Whether it is a header over a data frame's index, which pandas and R leave unnamed."""
    is_unnamed = row[0] == "" or row[0].startswith("Unnamed: 0")
    return len(row) > 1 and is_unnamed and (counts_up(row[1:]) or bool(titled_columns(row)))


def titled_columns(row: list[str]) -> list[int]:
    return [i for i, cell in enumerate(row) if is_word(cell)]


def _is_lone(table: Table, column: int) -> bool:
    """Whether the first cell is a word that its column does not repeat."""
    cell = table.head[0][column]
    return is_word(cell) and (table.has_numbers(column, 1) or table.count(cell, column) == 1)


def settle_header(table: Table, is_node: Callable[[str], bool], nodes_are_known: bool) -> None:
    """For a table of edges, or one of labels with their nodes."""
    if table.header is not None:
        return
    first, below = table.head[0], table.head[1:]
    if not has_index(first):
        if is_number(first[0]) or is_node(first[0]):
            return
        titles, columns = set(map(title, first)), range(table.width)
        is_known = titles & KNOWN or titles >= {"u", "v"} or (nodes_are_known and titles & (WEIGHT | LABEL))
        over_numbers = all(map(is_word, first)) and any(table.has_numbers(i, 1) for i in columns)
        if not (is_known or over_numbers):
            # With no list of the nodes, it is a header only if the rows below are of another kind.
            digits = [bool(re.search(r"\d", row[0])) for row in table.head]
            is_unlike = below and (all(digits[1:]) > digits[0] or all(is_node(row[0]) for row in below))
            if not (nodes_are_known or is_unlike):
                return
            if any(map(is_node, first)) or not all(_is_lone(table, i) for i in columns):
                return
            table.note(
                f"{','.join(first)[:60]!r} on line {table.lines[0]} names no node, so it is the header"
            )
    table.take_header()
    if len(table) and not any(map(is_node, table.head[0][table.index_width :][:2])):
        _refuse_second_header(table, 0)


def settle_lone_header(table: Table, num_nodes: int | None) -> None:
    """For a single column of labels: a word that no label repeats, and is known or a row too many."""
    may_be_header = table.header is None and _is_lone(table, 0)
    if may_be_header and (title(table.head[0][0]) in LABEL | NODE or len(table) != num_nodes):
        table.take_header()


def settle_feature_header(table: Table, others: list[Table], labels: Table | None, names: list[str]) -> None:
    """``others`` are the tables that name nodes, and ``names`` the columns that a model expects."""
    if table.header is None and _has_feature_header(table, others, labels, names):
        table.take_header()
        if len(table):
            _refuse_second_header(table, min(1, table.width - 1))


def _has_feature_header(table: Table, others: list[Table], labels: Table | None, names: list[str]) -> bool:
    def is_mentioned(name: str) -> bool:
        return any(
            each.count(name, i) for each in others for i in range(min(each.width, 2 - (each is labels)))
        )

    first, rows = table.head[0], len(table)
    if title(first[0]) in NODE:
        return True
    words = [i for i in titled_columns(first) if _is_lone(table, i)]
    titles = [i for i in words if table.has_numbers(i, 1)]
    if any(title(first[i]) in NODE for i in words) or len(titles) > 1:
        return True
    if has_index(first) and (words or counts_up(first[1:])):
        return True
    if names and set(map(folded, names)) <= set(map(folded, first)):
        return True
    if all(map(is_word, first)):
        return any(titles) or (len(words) == table.width and not (table.width > 1 and is_mentioned(first[0])))
    are_titles = _are_titles(table)
    if not (titles or are_titles) or (is_word(first[0]) and not any(titles) and is_mentioned(first[0])):
        return False
    if are_titles and words:
        return True
    # Only the number of nodes that the other tables have can tell now.
    labelled = labels and len(labels) - (labels.header is None and _is_lone(labels, labels.width - 1))
    if labelled == rows or (is_mentioned(str(rows - 1)) and not table.count(str(rows - 1), 0)):
        return False
    if labelled == rows - 1:
        return True
    raise table.error(
        0,
        f"{','.join(first[:4])!r} may be a header or a node; "
        "start the file with a header of names, such as f1,f2 or id,f1",
    )


def _are_titles(table: Table) -> bool:
    """Whether the first row's numbers are years or even steps, unlike those below."""
    columns = [i for i, cell in enumerate(table.head[0]) if is_number(cell)]
    first, *below = ([row[i] for i in columns] for row in table.head)
    if not first or not all(map(str.isdecimal, first)) or len(set(first)) < len(first):
        return False

    def has_steps(row: list[str]) -> bool:
        is_whole = len(row) > 2 and all(map(str.isdecimal, row))
        return is_whole and len({int(b) - int(a) for a, b in pairwise(row)} - {0}) == 1 and row[0] != row[1]

    def are_years(row: list[str]) -> bool:
        return any(cell.isdecimal() and 1800 <= int(cell) <= 2100 for cell in row)

    if counts_up(first) and len(first) > 1 + (len(first) < table.width):
        return True
    if all(are_years([cell]) for cell in first):
        return 2 * sum(map(are_years, below)) < len(below) or has_steps(first) > any(map(has_steps, below))
    return has_steps(first) and not any(all(map(str.isdecimal, row)) for row in below)


def _refuse_second_header(table: Table, start: int) -> None:
    """Units or group names show as words at the top of all the columns of numbers."""
    row = table.head[0]
    over_numbers = [row[i] for i in range(start, table.width) if row[i] and table.has_numbers(i, 1)]
    is_named = title(row[0]) in KNOWN and (table.titles[0] not in NODE or not any(row[1:]))
    is_named |= table.titles[0] in KNOWN and not row[0] and not any(map(is_number, row))
    is_under_groups = start and len(set(table.titles)) < table.width and _are_titles(table)
    if (over_numbers and all(map(is_word, over_numbers))) or is_named or is_under_groups:
        raise table.error(
            0,
            f"{','.join(row)[:60]!r} looks like titles or units, so the header seems to have two "
            "rows; keep one row of column names",
        )
