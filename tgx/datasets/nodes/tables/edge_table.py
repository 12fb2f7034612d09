"""Which columns of a table hold the edges, and what they hold."""

from itertools import combinations

import numpy as np

from tgx.datasets.nodes.tables.cells import positions
from tgx.datasets.nodes.tables.table import FLOAT32_MAX, Table
from tgx.datasets.nodes.words import SOURCE, TARGET, WEIGHT, counts_up, some


def edge_columns(table: Table, ignored: set[int]) -> tuple[int, int, int | None]:
    """The source, the target and the weight."""
    columns = [i for i in range(table.index_width, table.width) if i not in ignored]
    source, target, weight = (table.only(titles, columns) for titles in (SOURCE, TARGET, WEIGHT))
    spare = [i for i in columns if i not in (source, target, weight)]
    needed = (source, target).count(None)
    if counts_up((table.header or [])[table.index_width :]):
        # KONECT's lists, which spaces separate, have a time after the weight.
        if len(spare) == 3 or (len(spare) > 3 and table.separator in (" ", "\t")):
            spare, weight = spare[:2], spare[2] if table.has_numbers(spare[2]) else None
    elif needed == 2 < len(spare):
        spare = [i for i in spare if table.titles[i] != "id"]
        first, *others = [_shared(table, *pair) for pair in combinations(spare[:3], 2)] or [0]
        spare = spare[:2] if first > max(others, default=-1) else []
    if needed and len(spare) != needed:
        raise table.header_error(
            "expected the columns source, target and perhaps weight", "name them so in a header"
        )
    source = spare.pop(0) if source is None else source
    target = spare.pop(0) if target is None else target
    if weight is not None and table.columns[weight].null_count == len(table) > 0:
        weight = None
    if unused := [table.column_names[i] for i in columns if i not in (source, target, weight)]:
        table.note(f"passed over {some(unused)}")
    return source, target, weight


def _shared(table: Table, *columns: int) -> float:
    """The part of their names that two columns have in common, which is greatest for an edge's ends."""
    one, other = (table.names(i).distinct for i in columns)
    return (positions(one, other) >= 0).sum() / max(len(one), len(other), 1)


def read_weights(table: Table, column: int) -> np.ndarray:
    weights, _ = table.numbers(column)
    table.check_numbers(column, ~(np.abs(weights) < FLOAT32_MAX), "weight")
    if (weights < 0).any():
        row = int((weights < 0).argmax())
        raise table.error(row, f"the weight {weights[row]:g} is negative; weights must be 0 or more")
    return weights.astype(np.float32)
