"""Which columns of a table hold the labels and the split, and what they hold."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from tgx.datasets.nodes.classes import number_classes
from tgx.datasets.nodes.tables.table import Table
from tgx.datasets.nodes.words import GAPS, LABEL, NODE, is_word, some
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


def own_labels(
    nodes: Table, label: str | int | None, columns: list[Column] | None, ignored: set[int]
) -> Labels | None:
    """Those in the table of nodes: as the user names them, as the model does, or as the table does."""
    if label is not None:
        found, ignored = [nodes.find(label)], set()
    elif trained := [each["name"] for each in columns or [] if each["kind"] == "label"]:
        # With no header, a table that is a column short has left the labels out.
        is_whole = nodes.header or nodes.find((columns or [])[-1]["name"]) is not None
        found = [nodes.find(trained[0])] if is_whole else []
    elif nodes.source.endswith(".content") and not nodes.has_numbers(nodes.width - 1):
        found = [nodes.width - 1]
    else:  # Gephi's Label is a name to show
        found = [i for i in nodes.titled({"label", "labels"}) if not nodes.names(i).is_unique]
    return next((Labels(nodes, None, i, None) for i in found if i is not None and i not in ignored), None)


def find_labels(table: Table, label: int | None, ignored: set[int], nodes: Table | None) -> Labels:
    """Titles tell first. Of the other columns, the last is the label and the one before it the node."""
    spare = [i for i in range(table.index_width, table.width) if i not in (label, *ignored)]
    label = table.only(LABEL, spare) if label is None else label
    shared = (
        set(filter(is_word, nodes.titles[nodes.index_width :][:1])) if nodes and len(spare) > 1 else set()
    )
    ids = table.titled(NODE - {"name"}) + table.titled({"name"}) or table.titled(shared)
    ids, spare = [i for i in ids if i != label], [i for i in spare if i not in (label, *ids)]
    split = (
        table.only({"split"}, spare)
        if "split" in table.titles
        else split_column(table, spare * (table.width > 1))
    )
    spare = [i for i in spare if i != split]
    if label is None and not 0 < len(spare) <= 1 + (not ids):
        advice = "name them node, label and perhaps split in a header, or choose one with --label"
        raise table.header_error("cannot tell which column holds the labels", advice)
    label = spare.pop() if label is None else label
    if not ids and len(spare) > 1:
        raise table.header_error("cannot tell which column holds the nodes", "give it the header node")
    if ids and spare:
        table.note(f"passed over {some([table.column_names[i] for i in spare])}")
    if table.index_width and not (nodes and len(nodes) == len(table) and table.counts_rows(0)):
        spare.append(table.index_width - 1)
    return Labels(table, next(iter(ids + spare), None), label, split)


def split_column(table: Table, columns: Iterable[int]) -> int | None:
    """Known by its title, or else by its values."""
    for i in sorted(columns, key=lambda i: table.titles[i] != "split"):
        if not table.has_numbers(i):
            values = pc.utf8_lower(table.names(i).distinct[:30]).to_pylist()
            parts = {_PARTS[value] for value in values if value in _PARTS} - {-1}
            if table.titles[i] == "split" or len(parts) > max(
                1, sum(value not in _PARTS for value in values)
            ):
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
