"""Which columns of a node table become features, for a new model or for a trained one."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch_geometric.data import Data

from tgx.datasets.nodes.structure import STRUCTURE
from tgx.datasets.nodes.tables.cells import TEXT
from tgx.datasets.nodes.tables.features import Text, encode, fit, read_column
from tgx.datasets.nodes.tables.label_table import Labels, split_column
from tgx.datasets.nodes.tables.table import Table
from tgx.datasets.nodes.words import LABEL, counts_up, folded, is_number, some, value_of
from tgx.models._parts.columns import Column, unused

FEWEST_TO_TELL = 8  # on fewer labelled nodes, a number may equal the label by chance
Values = dict[str, Any]  # what `read_column` gave for each column
Roles = dict[int, Column | None]  # the columns that are no features; the ids and the index are under None


def find_roles(
    table: Table, ids: int | None, labels: Labels | None, ignored: set[int], is_new: bool
) -> tuple[Roles, int | None]:
    """The columns that are no features, and that of the split. ``is_new`` is false for a trained model."""
    names = table.column_names
    roles: Roles = {
        i: unused(names[i], "it holds labels") for i in table.titled({"label", "labels"}) if is_new
    }
    roles |= {i: unused(names[i], "ignored") for i in ignored}
    if labels and labels.table is table:
        roles[labels.classes] = {"name": names[labels.classes], "kind": "label", "channels": 0}
    has_bare_index = ids == 1 and not table.header and table.counts_rows(0)
    roles |= dict.fromkeys([*range(table.index_width + has_bare_index), *([] if ids is None else [ids])])
    split = split_column(table, (i for i in range(table.width) if i not in roles))
    return roles | ({} if split is None else {split: unused(names[split], "it is the split")}), split


def read_features(table: Table, roles: Roles, columns: list[Column] | None) -> Values:
    """Those that a model's ``columns`` take, or else all."""
    if columns:
        return {} if STRUCTURE in columns else _known_features(table, roles, columns)
    return {name: read_column(table, i) for i, name in enumerate(table.column_names) if i not in roles}


def fit_columns(
    table: Table, roles: Roles, values: Values, y: np.ndarray, class_names: list[str], label_title: str
) -> list[Column]:
    """The labels serve only to find their own copies, which leave ``values``."""
    numbers = np.array([value_of(name) if is_number(name) else np.nan for name in class_names])
    columns: list[Column] = []
    for i, (name, title) in enumerate(zip(table.column_names, table.titles, strict=True)):
        is_titled = title in LABEL or "label" in title or (len(label_title) > 2 and label_title in title)
        if i in roles:
            columns += filter(None, [roles[i]])
        elif _copies_label(values[name], y, class_names, numbers, is_titled):
            columns.append(unused(name, "it is the label, which would leak into training"))
            del values[name]
        else:
            columns.append(fit(name, values[name]))
    return columns


def _copies_label(
    values: np.ndarray | Text, y: np.ndarray, class_names: list[str], numbers: np.ndarray, is_titled: bool
) -> bool:
    """Any exact copy is one. Under a label's title, so is a close copy or another coding of it."""
    if isinstance(values, Text):
        classes = {"": np.nan} | {folded(name): number for number, name in enumerate(class_names)}
        own = [classes.get(folded(value), -1.0 - code) for code, value in enumerate(values.values)]
        values, numbers, fewest = np.array(own)[values.codes], np.arange(len(class_names)), 2
    else:
        fewest = 2 if is_titled else FEWEST_TO_TELL
    both = (y >= 0) & ~np.isnan(values)
    values, y = values[both], y[both]
    if len(y) < fewest or y.min() == y.max():
        return False
    agreement = (values == numbers[y]).mean()
    if agreement == 1 or not is_titled:
        return agreement == 1
    pairs = np.unique(np.stack([values, y]), axis=1).shape[1]
    return agreement > 0.8 or len(y) > pairs == len(np.unique(y)) == len(np.unique(values))


def _known_features(table: Table, roles: Roles, columns: list[Column]) -> Values:
    """The values of a model's columns. They go by name, or by position where either side has no names."""
    free = [i for i in range(table.width) if i not in roles]
    wanted, names = [each for each in columns if each["channels"]], [table.column_names[i] for i in free]
    if _are_names(names) and _are_names([each["name"] for each in columns]):
        places = {form(table.column_names[i]): i for form in (folded, str) for i in free}
        found = {each["name"]: places.get(each["name"], places.get(folded(each["name"]))) for each in columns}
        if missing := [each["name"] for each in wanted if found[each["name"]] is None]:
            raise ValueError(
                f"{table.source} lacks the model's columns {some(missing)}; it has {some(names, 12)}"
            )
    else:
        unlabelled = [each for each in columns if each["kind"] != "label"]
        whole = [i for i in range(table.width) if roles.get(i, True)]
        no_label = [i for i in whole if not ((role := roles.get(i)) and role["kind"] == "label")]
        layouts = (columns, whole), (unlabelled, no_label), (unlabelled, free), (wanted, free)
        layout = next(((own, given) for own, given in layouts if len(own) == len(given)), None)
        if layout is None:
            raise ValueError(
                f"the model takes {len(wanted)} features a node, but {table.source} has {len(free)}"
            )
        found = {each["name"]: i for each, i in zip(*layout, strict=True)}
    if extra := sorted(set(free) - set(found.values())):
        table.note(f"the model has no use for {some([table.column_names[i] for i in extra])}")
    values = {}
    for each in wanted:
        index = found[each["name"]] or 0
        values[each["name"]] = own = read_column(table, index, each["kind"])
        if not isinstance(own, Text) and np.isnan(each["fill"]):
            table.check_numbers(index, np.isnan(own), "feature", ", as this model has no value for a gap")
    return values


def _are_names(names: list[str]) -> bool:
    return (
        not (counts_up(names) or all(re.fullmatch(r"(column[ _]|V)\d+", name) for name in names)) or not names
    )


def keep_text(data: Data, values: Values) -> None:
    """``x`` has no channel for some values, which a model that was trained on another table may know."""
    texts = {name: each for name, each in values.items() if isinstance(each, Text)}
    data.how_read["texts"] = [{"name": name, "values": each.values} for name, each in texts.items()]
    if texts:
        data.text_codes = torch.from_numpy(np.column_stack([each.codes for each in texts.values()]))


def recode(data: Data, columns: list[Column]) -> tuple[np.ndarray, list[str]]:
    """The features of a graph that was read with columns of its own, as a model's; and the notes on that."""
    x, own = data.x.detach().cpu().to_dense().double().numpy(), data.how_read["columns"]
    texts = {each["name"]: (i, each["values"]) for i, each in enumerate(data.how_read["texts"])}
    arrays, channel, flag = {}, 0, sum(each["channels"] for each in own)
    for each in own:
        if each["name"] in texts:
            i, values = texts[each["name"]]
            arrays[each["name"]] = pa.array(values, TEXT).take(data.text_codes[:, i].cpu().numpy())
        elif each["kind"] == "number":
            arrays[each["name"]] = pa.array(x[:, channel], mask=x[:, flag] > 0 if each["flagged"] else None)
        elif each.get("reason") == "it is empty":
            arrays[each["name"]] = pa.nulls(len(x), TEXT)
        channel, flag = channel + each["channels"], flag + each.get("flagged", False)
    table = Table("the graph", pa.table(arrays).columns, np.arange(1, len(x) + 1), list(arrays))
    return encode(table, columns, _known_features(table, {}, columns)), table.notes
