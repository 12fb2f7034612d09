"""A graph from a table of edges, and perhaps tables of features and labels."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch_geometric.data import Data

from tgx._checks import check_limit
from tgx.datasets.nodes.splits import MASKS
from tgx.datasets.nodes.structure import STRUCTURE, structural_features
from tgx.datasets.nodes.tables import label_table, node_ids, node_table
from tgx.datasets.nodes.tables.cells import positions
from tgx.datasets.nodes.tables.edge_table import edge_columns, read_weights
from tgx.datasets.nodes.tables.features import encode
from tgx.datasets.nodes.tables.headers import take_headers
from tgx.datasets.nodes.tables.label_table import Labels
from tgx.datasets.nodes.tables.sources import open_table
from tgx.datasets.nodes.tables.table import Table
from tgx.datasets.nodes.words import is_word
from tgx.models._parts.columns import Column, channel_count


class TableGraph:
    """``sources`` go by role. ``columns`` are a trained model's, or else they are chosen."""

    def __init__(self, sources: dict[str, Any], columns: list[Column] | None) -> None:
        with ThreadPoolExecutor(2) as pool:
            tables = dict(zip(sources, pool.map(open_table, sources.values(), sources), strict=True))
        self.tables = take_headers(tables, [each["name"] for each in columns or [] if each["channels"]])
        self.edges, self.nodes, self.columns = self.tables["edges"], self.tables.get("features"), columns
        self.id_column: int | None = None

    def read(self, label: str | int | None, ignore: Sequence[str | int]) -> Data:
        ignored = self._ignored(ignore)
        *ends, weight = edge_columns(self.edges, ignored["edges"])
        labels = self._listed_labels(label, ignored["labels"])
        named = [(self.edges, end) for end in ends]
        named += [(labels.table, labels.ids)] if labels and labels.ids is not None else []
        with ThreadPoolExecutor(2) as pool:  # hashing the names takes most of a large file's time
            found = pool.map(lambda each: each[0].ids(each[1], unique=each[0] is not self.edges), named)
        used = pa.concat_arrays([each.distinct for each in found]).dictionary_encode()
        ids, written = self._find_nodes(used.dictionary, labels)
        roles, values, parts, nodes = node_table.Roles(), node_table.Values(), None, self.nodes
        if nodes is not None:
            labels = labels or label_table.own_labels(nodes, label, self.columns, ignored["features"])
            roles, split = node_table.find_roles(
                nodes, self.id_column, labels, ignored["features"], not self.columns
            )
            values = node_table.read_features(nodes, roles, self.columns)
            parts = None if split is None else label_table.read_parts(nodes, split)

        source, target, *labelled = self._rows(named, used, ids)
        if labels and labelled and nodes is None:
            node_ids.refuse_strangers(
                labels.table,
                labelled[0],
                np.bincount(source, minlength=len(ids)) + np.bincount(target, minlength=len(ids)) > 0,
            )
        edge_index = np.stack([source, target], dtype=np.int64)
        arrays, class_names = {"edge_index": edge_index, "y": np.full(len(ids), -1)}, list[str]()
        if weight is not None:
            arrays["edge_weight"] = read_weights(self.edges, weight)
        if labels:
            table, rows = (labels.table, labelled[0]) if labelled else self._by_position(labels.table, ids)
            arrays["y"][rows], class_names = label_table.read_classes(table, labels.classes)
            if labels.split is not None:
                parts = np.full(len(ids), -1)
                parts[rows] = label_table.read_parts(table, labels.split)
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
        data.how_read = {
            "columns": columns,
            "notes": [note for each in self.tables.values() for note in each.notes],
        }
        node_table.keep_text(data, values)
        return data

    def _ignored(self, ignore: Sequence[str | int]) -> dict[str, set[int]]:
        """By role. A name holds in every table, and a number in the table of nodes."""
        found = {role: set[int]() for role in ("features", "labels", "edges")}
        roles = [role for role in found if role in self.tables]
        for column in ignore:
            places = {
                role: self.tables[role].find(column)
                for role in (roles if is_word(str(column)) else roles[:1])
            }
            if set(places.values()) == {None} and not self.columns:
                raise self.tables[roles[0]].lacks(column)
            for role, place in places.items():
                found[role] |= set() if place is None else {place}
        return found

    def _listed_labels(self, label: str | int | None, ignored: set[int]) -> Labels | None:
        """Those in a table of their own."""
        table = self.tables.get("labels")
        if table is not None and (label is None or table.find(label) is not None):
            return label_table.find_labels(
                table, None if label is None else table.find(label), ignored, self.nodes
            )
        if label is not None and (self.nodes is None or self.nodes.find(label) is None):
            raise (table or self.nodes or self.edges).lacks(label)
        if table is not None:
            table.note(f"passed over, as the label {label!r} is among the features")
        return None

    def _find_nodes(self, used: pa.Array, labels: Labels | None) -> tuple[pa.Array, pa.Array]:
        """Their plain names, and their names as written. ``used`` are those that the other tables name."""
        by_position = len(labels.table) if labels and labels.ids is None else 0
        if self.nodes is None:
            check_limit(self.edges.source, len(used), "nodes")
            if not (by_position or len(used)):
                raise ValueError(f"{self.edges.source} has no edges, and there is no table of nodes")
            keys = used if node_ids.largest_number(used) is None else used.cast(pa.int64())
            ids = node_ids.row_numbers(by_position) if by_position else used.take(pc.sort_indices(keys))
            return ids, ids
        if not len(self.nodes):
            raise ValueError(f"{self.nodes.source} has no features; it needs a row for each node")
        label_ids = (
            labels.table.titles[labels.ids or 0]
            if labels and (labels.ids is not None or labels.table.index_width)
            else None
        )
        self.id_column = node_ids.id_column(self.nodes, used, label_ids)
        if self.id_column is None:
            self.nodes = self.nodes.with_blank_rows(
                max(by_position, (node_ids.largest_number(used) or 0) + 1)
            )
            return (ids := node_ids.row_numbers(len(self.nodes))), ids
        found = self.nodes.ids(self.id_column, unique=True)
        node_ids.refuse_totals(self.nodes, self.id_column)
        return found.distinct, found.written

    def _rows(self, named: list[tuple[Table, int]], used: Any, ids: pa.Array) -> Iterator[np.ndarray]:
        """The node that each cell of these columns names. ``used`` encodes their distinct names in turn."""
        sizes = np.cumsum([len(table.names(column).distinct) for table, column in named])
        nodes = positions(used.dictionary, ids)[used.indices.to_numpy()]
        for (table, column), rows in zip(named, np.split(nodes, sizes[:-1]), strict=True):
            found, listing = table.names(column), self.nodes or self.tables.get("labels", table)
            if (rows < 0).any():
                known = f"the rows of {listing.source} are nodes 0 to {len(ids) - 1}"
                known = known if self.id_column is None else f"{listing.source} has no such id"
                problem = f"unknown node {found.distinct[code := int(rows.argmin())].as_py()[:40]!r}: {known}"
                hints = ["if this line is a header, write it as source,target or node,label"] * (
                    not code and not table.header
                )
                raise table.error(found.first_row(code), "; ".join([problem, *hints, *listing.notes]))
            yield rows[found.codes]

    def _by_position(self, labels: Table, ids: pa.Array) -> tuple[Table, np.ndarray]:
        """Labels with no column of ids, and the node of each row. An index holds ids if it can."""
        has_index = labels is not self.nodes and labels.index_width
        if has_index and ((rows := positions(labels.ids(0, unique=True).distinct, ids)) >= 0).all():
            return labels, rows
        if len(labels := labels.with_blank_rows(len(ids))) != len(ids):
            raise ValueError(
                f"{labels.source} has {len(labels)} labels but {(self.nodes or self.edges).source} has "
                f"{len(ids)} nodes; give each node a row (-1 if unlabelled), under the header 'label' or none"
            )
        return labels, np.arange(len(ids))
