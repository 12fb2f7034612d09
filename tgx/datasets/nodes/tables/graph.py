"""A graph from a table of edges, and perhaps tables of features and labels."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch_geometric.data import Data

from tgx._checks import check_limit
from tgx.datasets.nodes.splits import MASKS
from tgx.datasets.nodes.structure import STRUCTURE, structural_features
from tgx.datasets.nodes.tables import headers, label_table, node_ids, node_table
from tgx.datasets.nodes.tables.cells import positions
from tgx.datasets.nodes.tables.edge_table import edge_columns, read_weights
from tgx.datasets.nodes.tables.features import encode
from tgx.datasets.nodes.tables.label_table import Labels
from tgx.datasets.nodes.tables.sources import open_table
from tgx.datasets.nodes.tables.table import Table
from tgx.datasets.nodes.words import counts_up, is_word, plain_name
from tgx.models._parts.columns import Column, channel_count, unused


class TableGraph:
    """Each table helps to read the others. ``columns`` are a trained model's, or else they are chosen."""

    def __init__(self, sources: dict[str, Any], columns: list[Column] | None) -> None:
        given = {role: source for role, source in sources.items() if source is not None}
        with ThreadPoolExecutor(2) as pool:
            tables = dict(zip(given, pool.map(open_table, given.values(), given), strict=True))
        self.tables, self.columns = list(tables.values()), columns
        self.edges, self.nodes, self.labels = tables["edges"], tables.get("features"), tables.get("labels")
        self.id_column: int | None = None
        self.is_node = self._settle_headers()

    def _settle_headers(self) -> Callable[[str], bool]:
        """Gives a test of whether a cell may name a node, which holds before the ids are found."""
        nodes, labels = self.nodes, self.labels
        if nodes is not None:
            expected = [each["name"] for each in self.columns or [] if each["channels"]]
            others = [each for each in (self.edges, labels) if each is not None and each.width > 1]
            headers.settle_feature_header(nodes, others, labels, [] if counts_up(expected) else expected)
            if not len(nodes):
                raise ValueError(f"{nodes.source} has no features; it needs a row for each node")

        def test_among(table: Table | None, columns: Sequence[int]) -> Callable[[str], bool]:
            @cache
            def is_node(cell: str) -> bool:
                is_row = plain_name(cell).isdecimal() and (nodes is None or float(cell) < len(nodes))
                return is_row or (table is not None and any(table.count(cell, i) for i in columns))

            return is_node

        is_node = test_among(nodes, node_ids.likely_ids(nodes) if nodes is not None else [])
        if labels is not None and labels.width == 1:
            headers.settle_lone_header(labels, None if nodes is None else len(nodes))
        elif labels is not None and nodes is not None:
            headers.settle_header(labels, is_node, True)
        elif labels is not None:
            # A name in the first row of the edges may be a title too.
            is_end, first = test_among(self.edges, range(min(2, self.edges.width))), self.edges.head[:1]
            headers.settle_header(
                labels, lambda cell: is_end(cell) and not any(cell in r for r in first), True
            )
            is_node = test_among(labels, node_ids.likely_ids(labels))
        headers.settle_header(self.edges, is_node, nodes is not None)
        return is_node

    def read(self, label: str | int | None, ignore: Sequence[str | int]) -> Data:
        edges, nodes, ignored = self.edges, self.nodes, self._ignored(ignore)
        *ends, weight = edge_columns(edges, self.is_node, ignored[edges])
        labels = self._find_labels(label, ignored)
        named = [(edges, end) for end in ends]
        if labels and labels.ids is not None:
            labels.table.ids(labels.ids, unique=True)
            named.append((labels.table, labels.ids))
        used = pa.concat_arrays([table.names(i).distinct for table, i in named]).dictionary_encode()
        ids, written = self._find_nodes(used.dictionary, labels)
        roles, values, parts = node_table.Roles(), node_table.Values(), None
        if nodes is not None:
            roles, split = self._find_roles(nodes, labels, ignored[nodes])
            values = node_table.read_features(nodes, roles, self.columns)
            parts = None if split is None else label_table.read_parts(nodes, split)

        source, target, *labelled = self._rows(named, used, ids)
        edge_index = np.stack([source, target], dtype=np.int64)
        arrays, class_names = {"edge_index": edge_index, "y": np.full(len(ids), -1)}, list[str]()
        if weight is not None:
            arrays["edge_weight"] = read_weights(edges, weight)
        if labels:
            rows = labelled[0] if labelled else self._rows_without_ids(labels.table, ids)
            arrays["y"][rows], class_names = label_table.read_classes(labels.table, labels.classes)
            if labels.split is not None:
                parts = np.full(len(ids), -1)
                parts[rows] = label_table.read_parts(labels.table, labels.split)
        if parts is not None:
            arrays |= {key: parts == part for part, key in enumerate(MASKS)}

        columns = self.columns or []
        if nodes is not None and not columns:
            label_title = labels.table.titles[labels.classes] if labels else ""
            columns = node_table.fit_columns(nodes, roles, values, arrays["y"], class_names, label_title)
        columns = columns if channel_count(columns) else [*columns, STRUCTURE]
        if STRUCTURE in columns:
            arrays["x"] = structural_features(edge_index, ids.to_pylist())
        elif nodes is None:
            raise ValueError("the model was trained on features, but the graph has no table of them")
        else:
            arrays["x"] = encode(nodes, columns, values)

        tensors = {key: torch.from_numpy(value) for key, value in arrays.items()}
        data = Data(**tensors, class_names=class_names, node_names=written.to_pylist())
        data.how_read = {"columns": columns, "notes": [note for table in self.tables for note in table.notes]}
        node_table.keep_text(data, values)
        return data

    def _ignored(self, ignore: Sequence[str | int]) -> dict[Table, set[int]]:
        """A name holds in every table, and a number in the table of nodes."""
        found: dict[Table, set[int]] = {table: set() for table in self.tables}
        main = next(each for each in (self.nodes, self.labels, self.edges) if each is not None)
        for column in ignore:
            is_list = isinstance(column, str) and all(table.find(column) is None for table in self.tables)
            for each in str(column).split(",") if is_list else [column]:
                tables = self.tables if is_word(str(each)) and each != "last" else [main]
                places = [(table, i) for table in tables if (i := table.find(each)) is not None]
                if not places and self.columns is None:
                    raise main.lacks(each)
                for table, i in places:
                    found[table].add(i)
        return found

    def _find_labels(self, label: str | int | None, ignored: dict[Table, set[int]]) -> Labels | None:
        nodes, table = self.nodes, self.labels
        if table is not None and (label is None or table.find(label) is not None):
            column = None if label is None else table.find(label)
            return label_table.find_labels(table, column, ignored[table], self.is_node, nodes)
        if label is None:
            column = None if nodes is None else label_table.own_label(nodes, self.columns, ignored[nodes])
        elif nodes is None or (column := nodes.find(label)) is None:
            raise (table or nodes or self.edges).lacks(label)
        elif table is not None:
            table.note(f"passed over, as the label {label!r} is among the features")
        return None if nodes is None or column is None else Labels(nodes, None, column, None)

    def _find_nodes(self, used: pa.Array, labels: Labels | None) -> tuple[pa.Array, pa.Array]:
        """Their plain names, and their names as written. ``used`` are those that the other tables name."""
        nodes = self.nodes
        by_position = len(labels.table) if labels and labels.ids is None and labels.table is not nodes else 0
        if nodes is None:
            check_limit(self.edges.source, len(used), "nodes")
            if not (by_position or len(used)):
                raise ValueError(f"{self.edges.source} has no edges, and there is no table of nodes")
            keys = used if node_ids.largest_number(used) is None else used.cast(pa.int64())
            ids = node_ids.row_numbers(by_position) if by_position else used.take(pc.sort_indices(keys))
            return ids, ids
        shared = labels.table.titles[labels.ids] if labels and labels.ids is not None else ""
        has_ids = labels is not None and (not by_position or labels.table.index_width > 0)
        self.id_column = node_ids.id_column(nodes, used, shared, has_ids)
        if self.id_column is None:
            nodes.restore_blank_rows(max(by_position, (node_ids.largest_number(used) or 0) + 1))
            return (ids := node_ids.row_numbers(len(nodes))), ids
        found = nodes.ids(self.id_column, unique=True)
        _refuse_totals(nodes, self.id_column)
        return found.distinct, found.written

    def _find_roles(
        self, nodes: Table, labels: Labels | None, ignored: set[int]
    ) -> tuple[node_table.Roles, int | None]:
        """The node table's columns that are no features, and that of its split."""
        names = nodes.column_names
        roles: node_table.Roles = {i: unused(names[i], "ignored") for i in ignored}
        if self.columns is None:
            roles |= {i: unused(names[i], "it holds labels") for i in nodes.titled({"label", "labels"})}
        if labels and labels.table is nodes:
            roles[labels.classes] = {"name": names[labels.classes], "kind": "label", "channels": 0}
        is_counted = self.id_column == 1 and not nodes.header and counts_up([row[0] for row in nodes.head])
        roles |= dict.fromkeys(range(nodes.index_width + is_counted))
        roles |= {} if self.id_column is None else {self.id_column: None}
        split = label_table.split_column(nodes, (i for i in range(nodes.width) if i not in roles))
        return roles | ({} if split is None else {split: unused(names[split], "it is the split")}), split

    def _rows(self, named: list[tuple[Table, int]], used: Any, ids: pa.Array) -> Iterator[np.ndarray]:
        """The node that each cell of these columns names. ``used`` encodes their distinct names in turn."""
        sizes = np.cumsum([len(table.names(column).distinct) for table, column in named])
        nodes = positions(used.dictionary, ids)[used.indices.to_numpy()]
        for (table, column), rows in zip(named, np.split(nodes, sizes[:-1]), strict=True):
            if (rows < 0).any():
                raise self._unknown_node(table, column, int(rows.argmin()), len(ids))
            yield rows[table.names(column).codes]

    def _rows_without_ids(self, labels: Table, ids: pa.Array) -> np.ndarray:
        if labels is not self.nodes and labels.index_width:
            rows = positions(labels.ids(0, unique=True).distinct, ids)
            if (rows >= 0).all() and (rows != np.arange(len(rows))).any():
                labels.note("its index is taken for the nodes' ids, and not for their rows")
                return rows
        labels.restore_blank_rows(len(ids))
        if len(labels) != len(ids):
            raise ValueError(
                f"{labels.source} has {len(labels)} labels but {(self.nodes or self.edges).source} has "
                f"{len(ids)} nodes; give each node a row (-1 if unlabelled), under the header 'label' or none"
            )
        return np.arange(len(ids))

    def _unknown_node(self, table: Table, column: int, code: int, count: int) -> ValueError:
        found, source = table.names(column), (self.nodes or self.labels or table).source
        known = f"{source} has no such id"
        if self.id_column is None:
            known = f"the rows of {source} are nodes 0 to {count - 1}"
        row, header = found.first_row(code), "source,target" if table is self.edges else "node,label"
        hint = f". If this line is a header, write it as {header}" * (row == 0 and not table.header)
        return table.error(row, f"unknown node {found.distinct[code].as_py()[:40]!r}: {known}{hint}")


def _refuse_totals(nodes: Table, column: int) -> None:
    name = nodes.names(column).distinct[-1].as_py()
    if name.lower().rstrip(":") in ("total", "totals", "sum", "grand total"):
        columns = (nodes.numbers(i)[0] for i in range(nodes.index_width, nodes.width) if i != column)
        sums = [np.isclose(each[-1], np.nansum(each[:-1]), 1e-3) for each in columns if np.isfinite(each[-1])]
        if sums and 2 * sum(sums) >= len(sums):
            raise nodes.error(len(nodes) - 1, f"{name!r} is the sum of the other rows, not a node; delete it")
