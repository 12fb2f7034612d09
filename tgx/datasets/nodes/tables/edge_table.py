"""Which columns of a table hold the edges, and what they hold."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from tgx.datasets.nodes.tables.table import FLOAT32_MAX, Table
from tgx.datasets.nodes.words import SOURCE, TARGET, WEIGHT, counts_up, is_word, some


def edge_columns(
    table: Table, is_node: Callable[[str], bool], ignored: set[int]
) -> tuple[int, int, int | None]:
    """The source, the target and the weight."""
    source, target, weight = (_only(table, titles) for titles in (SOURCE, TARGET, WEIGHT))
    columns = range(table.index_width, table.width)
    spare = [i for i in columns if i not in (source, target, weight, *ignored)]
    needed = (source, target).count(None)
    if not table.header or counts_up(table.header[table.index_width :]):
        # KONECT's lists, which spaces separate, have a time after the weight.
        if len(spare) == 3 or (len(spare) > 3 and table.separator in (" ", "\t")):
            weight = None if all(is_word(row[spare[2]]) for row in table.head) else spare[2]
            spare = spare[:2]
    elif len(spare) > needed:
        spare = [i for i in spare if table.titles[i] != "id" and all(is_node(row[i]) for row in table.head)]
    if needed and len(spare) != needed:
        raise table.header_error(
            f"expected the columns source, target and perhaps weight, not "
            f"{','.join(table.header or table.head[0])[:80]!r}; name them so in a header"
        )
    source = spare.pop(0) if source is None else source
    target = spare.pop(0) if target is None else target
    if weight is not None and (weight in ignored or table.columns[weight].null_count == len(table) > 0):
        weight = None
    if others := [table.column_names[i] for i in columns if i not in (source, target, weight)]:
        table.note(f"passed over {some(others)}")
    with ThreadPoolExecutor(2) as pool:  # hashing the names takes most of a large file's time
        list(pool.map(partial(table.ids, unique=False), (source, target)))
    return source, target, weight


def _only(table: Table, titles: set[str]) -> int | None:
    found = table.titled(titles)
    if len(found) > 1:
        both = " and ".join(repr(table.column_names[i]) for i in found[:2])
        raise table.header_error(f"the columns {both} mean the same; rename or remove one")
    return found[0] if found else None


def read_weights(table: Table, column: int) -> np.ndarray:
    weights, _ = table.numbers(column)
    table.check_numbers(column, ~(np.abs(weights) < FLOAT32_MAX), "weight")
    if (weights < 0).any():
        row = int((weights < 0).argmax())
        raise table.error(row, f"the weight {weights[row]:g} is negative; weights must be 0 or more")
    return weights.astype(np.float32)
