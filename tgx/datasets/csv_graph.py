"""A graph from CSV files of edges, features and labels."""

from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data

from tgx.datasets.classes import number_classes
from tgx.datasets.feature_dtype import narrowed
from tgx.datasets.limits import check_limit
from tgx.datasets.splits import MASKS
from tgx.datasets.table import Table, counts_up, is_number, plain_name

# Column names, in lower case and without punctuation.
_NODE = {"id", "node", "nodeid", "nodename", "name", "vertex", "vertexid"}
_SOURCE = {"source", "src", "from", "u", "node1", "id1", "sourceid", "fromnodeid"}
_TARGET = {"target", "dst", "to", "v", "node2", "id2", "targetid", "tonodeid", "dest", "destination"}
_WEIGHT = {"weight", "weights", "edgeweight", "w"}
_LABEL = {"label", "labels", "class", "y", "target", "category"}
_PARTS = {"": -1, "train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2}


@dataclass
class _Names:
    """A column of names: each distinct name once, with its first line, and a code for each cell."""

    table: Table
    codes: array = field(default_factory=lambda: array("i"))
    distinct: dict[str, int] = field(default_factory=dict)
    lines: array = field(default_factory=lambda: array("q"))
    spellings: dict[str, str] = field(default_factory=dict)

    def add(self, line: int, cell: str) -> None:
        code = self.distinct.get(cell)
        if code is None:
            name = plain_name(cell)
            code = self.distinct.setdefault(name, len(self.lines))
            if code == len(self.lines):
                self.lines.append(line)
                check_limit(self.table.path, code + 1, "nodes")
                if name != cell and not cell.isascii():
                    self.spellings[name] = cell
        self.codes.append(code)

    def as_written(self, names: Iterable[str]) -> list[str]:
        return [self.spellings.get(name, name) for name in names]

    def check_unique(self) -> None:
        if "" in self.distinct:
            raise self.table.error(self.lines[self.distinct[""]], "the node's id is empty")
        if len(self.distinct) < len(self.codes):
            code = next(code for row, code in enumerate(self.codes) if code != row)
            name = list(self.distinct)[code]
            raise self.table.error(self.lines[code], f"node {name!r} is listed again below; keep one row")


def read_csv_graph(edges: Path, features: Path, labels: Path | None) -> Data:
    label_table = Table(labels) if labels else None
    x, first_column, has_ids = _read_features(Table(features), label_table)
    ends, weights = _read_edges(Table(edges, min_width=2), first_column)
    label_columns = _read_labels(label_table, first_column) if label_table else None
    if has_ids is None:
        has_ids = _holds_ids(first_column, ends, label_columns[0] if label_columns else None)
        x = x[:, 1:] if has_ids else x
    if has_ids:
        first_column.check_unique()
        _refuse_totals(x, first_column)
    nodes = first_column.distinct if has_ids else {str(row): row for row in range(len(x))}
    known = f"{features} has no such id" if has_ids else f"the rows of {features} are nodes 0 to {len(x) - 1}"

    edge_index = _look_up(ends, nodes, known, "source,target").reshape(-1, 2).T
    arrays = {"x": narrowed(x), "edge_index": edge_index, "y": np.full(len(x), -1, dtype=np.int64)}
    if weights is not None:
        arrays["edge_weight"] = weights
    class_names: list[str] = []
    if label_columns:
        ids, classes, parts = label_columns
        rows = np.arange(len(x)) if ids is None else _look_up(ids, nodes, known, "node,label")
        places = {name: classes.table.place(classes.lines[code]) for name, code in classes.distinct.items()}
        numbers, names = number_classes(places)
        class_names = classes.as_written(names)
        arrays["y"][rows] = numbers[np.asarray(classes.codes)]
        for part, key in enumerate(MASKS if parts else ()):
            arrays[key] = np.zeros(len(x), dtype=bool)
            arrays[key][rows] = np.asarray(parts) == part
    tensors = {key: torch.from_numpy(np.ascontiguousarray(value)) for key, value in arrays.items()}
    return Data(**tensors, class_names=class_names, node_names=first_column.as_written(nodes))


def _has_feature_header(table: Table) -> bool:
    table.refuse_caption()
    if table.has_index or table.titles[0] in _NODE or all(map(table.is_word, table.first)):
        return True
    over_numbers = bool(table.sample) and all(is_number(row[0]) for row in table.sample)
    titled = table.is_word(table.first[0]) and (
        over_numbers or (table.width > 3 and counts_up(table.first[1:]))
    )
    if table.width > 1 and (titled or counts_up(table.first)):
        raise table.error(
            table.first_line,
            f"{','.join(table.first[:4])!r} may be a header or a node; "
            "start the file with a header of names, such as f1,f2 or id,f1",
        )
    return False


def _refuse_totals(x: np.ndarray, ids: _Names) -> None:
    name = next(reversed(ids.distinct))
    if name.lower() in ("total", "sum", "grand total") and np.allclose(x[-1], x[:-1].sum(0), rtol=1e-3):
        raise ids.table.error(ids.lines[-1], f"{name!r} is the sum of the other rows, not a node; delete it")


def _id_column(table: Table, labels: Table | None) -> int | None:
    """Find a column of the features that plainly holds ids: by its title, or because it holds words."""
    shared = {title for title in labels.titles if labels.is_word(title)} - _LABEL if labels else set()
    start = int(table.has_index)
    if (named := table.column(_NODE)) is not None:
        return named
    if table.width > start + 1:
        rows = table.sample if table.header else [table.first, *table.sample]
        if (table.header and table.titles[start] in shared) or all(table.is_word(row[start]) for row in rows):
            return start
    return 0 if table.has_index else None


def _read_features(table: Table, labels: Table | None) -> tuple[np.ndarray, _Names, bool | None]:
    """Give the features, the column that may hold ids, and whether it does (None: the other files tell)."""
    if not table.width:
        raise ValueError(f"{table.path} is empty; it needs a row for each node")
    table.header = _has_feature_header(table)
    id_column = _id_column(table, labels)
    names, values, lines = _Names(table), array("d"), array("q")
    # Until the other files are read, a first column of whole numbers may be either ids or a feature.
    candidate, all_numbers = table.width > 1, True
    for line, cells in table:
        names.add(line, cells[id_column or 0])
        if id_column is not None:
            del cells[id_column]
            cells = cells[1:] if id_column and table.has_index else cells
        elif candidate and (table.is_word(cells[0]) or cells[0] == "NA"):
            all_numbers, cells[0] = False, "0"
        values.extend(table.numbers(line, cells, "feature"))
        lines.append(line)
        check_limit(table.path, len(lines), "nodes")
        check_limit(table.path, len(values), "values in one array")
    if not values:
        raise ValueError(f"{table.path} has no features; it needs a row of numbers for each node")
    x = np.asarray(values).reshape(len(lines), -1)
    if id_column is not None:
        return x, names, True
    if not all_numbers:
        if len(names.distinct) == len(x) and not any(
            "." in name and is_number(name) for name in names.distinct
        ):
            return x[:, 1:], names, True
        for name, code in names.distinct.items():
            table.numbers(names.lines[code], [name], "feature")
    return x, names, None if candidate and all(map(str.isdecimal, names.distinct)) else False


def _holds_ids(column: _Names, ends: _Names, label_ids: _Names | None) -> bool:
    """Tell whether the features' first column, of whole numbers, holds the nodes' ids."""
    table, count = column.table, len(column.codes)
    used = ends.distinct.keys() | (label_ids.distinct.keys() if label_ids else ())
    unique = len(column.distinct) == count
    fits_ids = used <= column.distinct.keys() and (unique or len(used) > 2)
    if not used <= set(map(str, range(count))):
        return unique or fits_ids
    if fits_ids and label_ids and not table.header:
        return True
    counts_rows = unique and count > 2 and all(float(name) <= count for name in column.distinct)
    if not (fits_ids or counts_rows):
        return False
    raise table.error(
        table.first_line,
        f"the first column ({', '.join(list(column.distinct)[:3])}, ...) may hold node ids or a feature; "
        "for ids, give it the header 'id'; for a feature, add an 'id' column before it",
    )


def _has_header(table: Table, known_titles: set[str], nodes: _Names) -> bool:
    """Whether the first row of an edges or labels file is a header beyond doubt."""
    if table.has_index:
        return True
    if plain_name(table.first[0]) in nodes.distinct or is_number(table.first[0]):
        return False
    if not known_titles.isdisjoint(table.titles) or (
        nodes.table.header and table.first[0] == nodes.table.first[0]
    ):
        return True
    over_numbers = any(all(is_number(row[i]) for row in table.sample) for i in range(table.width))
    return bool(table.sample) and over_numbers and all(map(table.is_word, table.first))


def _read_edges(table: Table, nodes: _Names) -> tuple[_Names, np.ndarray | None]:
    """Give the ends of the edges, source and target in turn, and the weights if there are any."""
    if not table.width:
        raise ValueError(f"{table.path} is empty; for a graph with no edges, keep the header source,target")
    table.refuse_caption()
    table.header = _has_header(table, _SOURCE | _TARGET | _WEIGHT, nodes)
    source, target, weight = table.column(_SOURCE), table.column(_TARGET), table.column(_WEIGHT)
    if table.width == 3 and not table.header:
        weight = 2
    all_named = None not in (source, target, weight)
    spare = [i for i in range(table.has_index, table.width) if i not in (source, target, weight)]
    source = spare.pop(0) if source is None and spare else source
    target = spare.pop(0) if target is None and spare else target
    if source is None or target is None or (spare and not all_named):
        raise table.error(
            table.first_line,
            f"expected the columns source, target and perhaps weight, not {', '.join(table.first)[:80]!r}; "
            "name them so in a header and remove any others",
        )

    ends, weights = _Names(table), array("f")
    for count, (line, cells) in enumerate(table, 1):
        check_limit(table.path, count, "edges")
        ends.add(line, cells[source])
        ends.add(line, cells[target])
        if weight is not None:
            weights.extend(table.numbers(line, [cells[weight]], "weight"))
            if weights[-1] < 0:
                raise table.error(line, f"the weight {cells[weight]} is negative; weights must be 0 or more")
    return ends, None if weight is None else np.asarray(weights)


def _has_lone_title(table: Table, num_nodes: int) -> bool:
    """Whether a single column starts with a word that no label repeats, and is known or a row too many."""
    if not table.is_word(table.first[0]) or table.first in table.sample:
        return False
    if table.titles[0] in _LABEL | _NODE:
        return True
    counts = Counter(cell for _, (cell,) in islice(Table(table.path), num_nodes + 2))
    return counts[table.first[0]] == 1 and counts.total() == num_nodes + 1


def _label_columns(table: Table, nodes: _Names) -> tuple[int | None, int, int | None]:
    """Find the columns of the node, the label and the split."""
    if not table.width:
        raise ValueError(f"{table.path} is empty; leave it out for a graph with no labels")
    if table.width == 1:
        table.header = _has_lone_title(table, len(nodes.codes))
    else:
        table.header = _has_header(table, _NODE | _LABEL, nodes)
    node, label, split = table.column(_NODE), table.column(_LABEL), table.column({"split"})
    spare = [i for i in range(table.has_index, table.width) if i not in (node, label, split)]
    if label is None and spare:
        label = spare.pop()
        unclear = len(spare) > (node is None)
    else:
        unclear = node is None and len(spare) > 1
    if label is None or unclear:
        raise table.error(
            table.first_line,
            f"cannot tell which column holds the labels in {', '.join(table.first)[:80]!r}; "
            "name them node, label and perhaps split in a header",
        )
    if node is None and (spare or table.has_index):
        node = spare[0] if spare else 0
    return node, label, split


def _read_labels(table: Table, nodes: _Names) -> tuple[_Names | None, _Names, array]:
    """Give the nodes' ids (None where rows go by position), their labels and their parts of the split."""
    node, label, split = _label_columns(table, nodes)
    ids, classes, parts = _Names(table), _Names(table), array("b")
    for count, (line, cells) in enumerate(table, 1):
        check_limit(table.path, count, "nodes")
        classes.add(line, cells[label])
        if node is not None:
            ids.add(line, cells[node])
        if split is not None:
            if cells[split].lower() not in _PARTS:
                raise table.error(line, f"unknown split {cells[split]!r}; write train, val, test or nothing")
            parts.append(_PARTS[cells[split].lower()])
    count, num_nodes = len(classes.codes), len(nodes.codes)
    if node is None and count != num_nodes:
        raise ValueError(
            f"{table.path} has {count} labels but {nodes.table.path} has {num_nodes} nodes; "
            "give each node a row (-1 if unlabelled), under the header 'label' or none"
        )
    ids.check_unique()
    return None if node is None else ids, classes, parts


def _look_up(names: _Names, nodes: dict[str, int], known: str, header: str) -> np.ndarray:
    """Give the row of the features that each cell names."""
    rows = np.fromiter((nodes.get(name, -1) for name in names.distinct), np.int64, len(names.distinct))
    if (rows < 0).any():
        code = int(rows.argmin())
        line, name = names.lines[code], list(names.distinct)[code]
        hint = f". If this line is a header, write it as {header}" if line == names.table.first_line else ""
        raise names.table.error(line, f"unknown node {name[:40]!r}: {known}{hint}")
    return rows[np.asarray(names.codes)]
