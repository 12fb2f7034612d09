"""A graph's features in the columns that a model was trained on."""

import math
import warnings
from copy import copy

import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx.datasets.nodes.structure import STRUCTURE, structural_features
from tgx.datasets.nodes.words import plain_name
from tgx.graph.edges import check_indices, graph_of
from tgx.models._parts.classifier import NodeClassifier
from tgx.models._parts.columns import Column, channel_count
from tgx.tasks.nodes.hashes import edges_of, ids_of


def columns_of(data: Data) -> list[Column] | None:
    """None for a graph that is not from one table, or whose features have since changed in number."""
    columns = data.how_read["columns"] if "how_read" in data else []
    if not (columns and isinstance(columns[0], dict) and isinstance(data.x, Tensor)):
        return None
    return columns if channel_count(columns) == data.x.size(-1) else None


def columns_taken_by(model: NodeClassifier) -> list[Column]:
    """A model that knows no columns takes numbers by position, and cannot fill a gap."""
    return model.columns or [
        {"name": f"column {i + 1}", "kind": "number", "channels": 1, "fill": math.nan, "flagged": False}
        for i in range(model.arguments["in_channels"])
    ]


def with_structure(data: Data) -> Data:
    """A copy with structural features."""
    edges, count = edges_of(data), data.num_nodes if data.y is None else len(data.y)
    check_indices(torch.from_numpy(edges), count, "edge_index")
    names = ids_of(copy(data).update({"x": torch.empty(count, 0)}))
    x = torch.from_numpy(structural_features(edges, list(map(plain_name, names))))
    return copy(data).update({"x": x, "how_read": {"columns": [STRUCTURE], "texts": [], "notes": []}})


def with_features(data: Data) -> Data:
    lacks_them = isinstance(data, Data) and data.x is None and graph_of(data) is not None
    return with_structure(data) if lacks_them else data


def as_trained(model: NodeClassifier, data: Data) -> Data:
    own, columns = columns_of(data), columns_taken_by(model)
    if STRUCTURE in columns:
        return data if STRUCTURE in (own or []) else with_structure(data)
    if STRUCTURE in (own or []):
        raise ValueError("the model was trained on features, but the graph has none")
    if own is None or own == columns or model.columns is None:
        return data
    from tgx.datasets.nodes.tables.node_table import recode  # loads Arrow

    x, notes = recode(data, columns)
    for note in notes:
        warnings.warn(note, stacklevel=4)
    return copy(data).update({"x": torch.from_numpy(x)})
