"""Which columns of a table hold the labels and the split, and what they hold."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from tgx.datasets.nodes.classes import number_classes
from tgx.datasets.nodes.tables.table import Table
from tgx.datasets.nodes.words import GAPS, LABEL, NODE, counts_up, some
from tgx.models._parts.columns import Column

_PARTS = {
    **dict.fromkeys([*GAPS, "unlabelled", "unlabeled", "unused"], -1),
    **dict.fromkeys(["train", "training"], 0),
    **dict.fromkeys(["val", "valid", "validation", "dev"], 1),
    **dict.fromkeys(["test", "testing"], 2),
}


class Labels(NamedTuple):
    """A table and its columns. Without ``ids``, its rows go by position."""

    table: Table
    ids: int | None
    classes: int
    split: int | None


def own_label(nodes: Table, columns: list[Column] | None, ignored: set[int]) -> int | None:
    """A node table's column of labels, where the user names none."""
    if trained := [each["name"] for each in columns or [] if each["kind"] == "label"]:
        # With no header, a table that is a column short has left the labels out.
        is_whole = nodes.header or nodes.find((columns or [])[-1]["name"]) is not None
        found = [nodes.find(trained[0])] if is_whole else []
    elif nodes.source.endswith(".content") and not nodes.has_numbers(nodes.width - 1):
        found = [nodes.width - 1]
    else:
        found = [i for i in nodes.titled({"label", "labels"}) if not holds_names(nodes, i)]
    return next((i for i in found if i not in ignored), None)


def find_labels(
    table: Table, label: int | None, ignored: set[int], is_node: Callable[[str], bool], nodes: Table | None
) -> Labels:
    node_titles = set() if nodes is None else set(nodes.titles[: nodes.index_width + 1]) - {""}

    def names_nodes(column: int) -> bool:
        return all(is_node(row[column]) for row in table.head)

    columns = [i for i in range(table.index_width, table.width) if i not in ignored]
    titled = [i for i in table.titled(NODE) if i != label]
    titled = titled or [i for i in columns[:1] if table.titles[i] in node_titles - LABEL and len(columns) > 1]
    node = min(titled, key=lambda i: (not names_nodes(i), table.titles[i] == "name"), default=None)
    spare = [i for i in columns if i not in (*titled, label)]
    classes = [i for i in spare if table.titles[i] in LABEL] if label is None else []
    split = split_column(table, [i for i in spare if i not in classes]) if table.width > 1 else None
    split = next((i for i in spare if table.titles[i] == "split"), split)
    spare = [i for i in spare if i != split]
    if label is None:
        # Gephi's Label is a name to show.
        shown = [i for i in classes if len(spare) > 1 + (node is None) and holds_names(table, i)]
        classes = [i for i in classes if i not in shown] or [i for i in spare if i not in shown]
        if node is None and len(classes) == len(spare) - len(shown) == 2:
            node = classes.pop(0)
        if len(classes) != 1:
            raise table.header_error(
                f"cannot tell which column holds the labels in "
                f"{','.join(table.header or table.head[0])[:80]!r}; "
                "name them node, label and perhaps split in a header, or choose one with --label"
            )
        label = classes[0]
    spare = [i for i in spare if i not in (label, node)]
    if node is None and spare:
        found = (
            spare if len(spare) == 1 else [i for i in spare if names_nodes(i) and table.names(i).is_unique]
        )
        if len(found) != 1:
            raise table.header_error("cannot tell which column holds the nodes; give it the header node")
        spare.remove(node := found[0])
    if spare:
        table.note(f"passed over {some([table.column_names[i] for i in spare])}")
    if node is None and table.index_width:  # it holds the nodes, unless it may only count the rows
        counts = any(counts_up([row[0] for row in table.head], start) for start in (0, 1))
        node = None if counts and nodes is not None and len(table) == len(nodes) else table.index_width - 1
    return Labels(table, node, label, split)


def holds_names(table: Table, column: int) -> bool:
    """Whether no value repeats, so that none could be a class."""
    sample = [row[column] for row in table.head if row[column]]
    return len(set(sample)) == len(sample) and (table.names(column).is_unique or not sample)


def split_column(table: Table, columns: Iterable[int]) -> int | None:
    """Known by its title, or else by its values."""
    for i in sorted(columns, key=lambda i: table.titles[i] != "split"):
        if table.titles[i] == "split" and not table.has_numbers(i):
            return i
        if not table.has_numbers(i):
            found = table.names(i)
            values = pc.utf8_lower(found.distinct[:30]).to_pylist()
            parts = {_PARTS[value] for value in values if value in _PARTS} - {-1}
            if len(parts) > max(1, sum(value not in _PARTS for value in values)):
                return i
    return None


def read_parts(table: Table, column: int) -> np.ndarray:
    """0, 1 or 2 for a training, validation or test node, and otherwise -1."""
    found = table.names(column)
    values = found.distinct.to_pylist()
    for code, value in enumerate(values):
        if value.lower() not in _PARTS:
            problem = f"unknown split {value[:40]!r}; write train, val, test or nothing"
            raise table.error(found.first_row(code), problem)
    if table.titles[column] != "split":
        table.note(f"the split is in {table.column_names[column]!r}")
    return np.array([_PARTS[value.lower()] for value in values], np.int8)[found.codes]


def read_classes(table: Table, column: int) -> tuple[np.ndarray, list[str]]:
    """Each row's class, and the classes' names."""
    found = table.single_lines(column)
    labels = found.distinct.to_pylist()
    numbers, names = number_classes(
        labels,
        np.bincount(found.codes, minlength=len(labels)),
        lambda label: table.place(found.first_row(labels.index(label))),
        table.note,
    )
    written = dict(zip(labels, found.written.to_pylist(), strict=True))
    return numbers[found.codes], [written[name] for name in names]
