"""Which nodes of a graph a model was trained or chosen on, told from hashes that the model keeps.

A record has a row of int64 hashes for each such node. It holds no id, feature, label or edge.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx.datasets.nodes.structure import neighbourhoods
from tgx.tasks.nodes.hashes import (
    FAR,
    FEATURES,
    ID,
    NEAR,
    SHAPE,
    edge_hashes,
    edges_of,
    ids_of,
    label_hash,
    labelled_graph_hash,
    node_hashes,
)

# A record's last column is about the whole graph: a hash of the labels by id, one of them by their places in
# the graph, and then those of a few edges.
GRAPH, BY_ID, BY_PLACE, EDGES = 5, 0, 1, 2
EDGES_KEPT, LEAST_EDGES_FOUND = 128, 5


def record_nodes(data: Data, nodes: Tensor) -> Tensor:
    """``[nodes, 6]`` for two nodes or more, in an order that tells nothing."""
    edges = edges_of(data)
    near = neighbourhoods(edges, len(data.x))
    hashes, index = node_hashes(data, near), nodes.numpy()
    ids = hashes[:, ID]
    of_graph = np.zeros(len(index), np.uint64)  # 0 stands for no edge
    blocks = edge_hashes(ids, edges, np.isin(np.arange(len(ids)), index))
    least = np.concatenate([np.sort(block)[:EDGES_KEPT].copy() for block in blocks])  # a random sample
    kept = np.unique(least)[: min(EDGES_KEPT, len(index) - EDGES)]
    of_graph[BY_ID], of_graph[EDGES : EDGES + len(kept)] = label_hash(data, ids, index), kept
    of_graph[BY_PLACE] = labelled_graph_hash(data, near, np.isin(hashes[:, SHAPE], hashes[index, SHAPE]))
    record = np.column_stack([hashes[index[ids[index].argsort()]], of_graph])
    return torch.from_numpy(record.view(np.int64))


def find_seen(record: Tensor, data: Data) -> Tensor:
    """A mask of the recorded nodes, and of any that cannot be told from one of them."""
    known, edges = record.cpu().numpy().view(np.uint64), edges_of(data)
    near = neighbourhoods(edges, len(data.x))
    hashes = node_hashes(data, near)
    if not _ids_hold(known, hashes, edges, data):
        # The same edges with the same labels are the training graph, whatever became of its features.
        alike = np.isin(hashes[:, SHAPE], known[:, SHAPE])
        if edges.size and labelled_graph_hash(data, near, alike) == known[BY_PLACE, GRAPH]:
            return torch.from_numpy(_by_surroundings(known, hashes, FAR, SHAPE))
        return torch.from_numpy(_by_content(known, hashes))
    seen = np.isin(hashes[:, ID], known[:, ID])
    # Rows that were added or removed near the end move a few nodes away from their row numbers.
    moved = known[~np.isin(_with_features(known), _with_features(hashes))]
    for key in FAR, FEATURES:
        seen |= np.isin(hashes[:, key], np.intersect1d(moved[:, key], _once(hashes[:, key])))
    return torch.from_numpy(seen)


def _ids_hold(known: np.ndarray, hashes: np.ndarray, edges: np.ndarray, data: Data) -> bool:
    """Whether the ids name the same nodes as in training. Unrelated graphs share row numbers too."""
    ids = hashes[:, ID]
    shared, in_known, in_graph = np.intersect1d(known[:, ID], ids, return_indices=True)
    if not len(shared):
        return False
    kept = known[EDGES:, GRAPH][known[EDGES:, GRAPH] > 0]
    blocks = edge_hashes(ids, edges, np.isin(ids, shared))
    found = np.isin(kept, np.concatenate([block[block <= kept.max(initial=0)] for block in blocks])).sum()
    expected = len(kept) * (len(shared) / len(known)) ** 2
    if found < max(expected / 2, min(len(kept), LEAST_EDGES_FOUND)):
        return False
    same_features = (known[in_known, FEATURES] == hashes[in_graph, FEATURES]).mean() >= 0.9
    are_names = not all(name.isdecimal() and len(name) <= len(str(len(ids))) for name in ids_of(data))
    return (
        same_features
        or (are_names and len(kept) > 0)
        or label_hash(data, ids, in_graph) == known[BY_ID, GRAPH]
    )


def _by_content(known: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    seen, recognised = np.zeros(len(hashes), bool), np.zeros(len(known), bool)
    for key in FAR, NEAR, FEATURES:
        # A hash may repeat by chance unless it is of features, and no two nodes had the same.
        distinct = _once(known[:, key])
        matches = np.intersect1d(distinct, hashes[:, key])
        is_unique = key == FEATURES and len(distinct) == len(known)
        if is_unique or _is_beyond_chance(len(matches), known[:, key], len(hashes)):
            seen |= np.isin(hashes[:, key], matches)
            recognised |= np.isin(known[:, key], matches)
    return seen if recognised.mean() < 0.1 else _by_surroundings(known, hashes, FAR, NEAR, FEATURES)


def _by_surroundings(known: np.ndarray, hashes: np.ndarray, *keys: int) -> np.ndarray:
    """On the training graph, each node is known by the first of its hashes that has not changed."""
    seen = np.zeros(len(hashes), bool)
    for key in keys:
        seen |= np.isin(hashes[:, key], known[:, key])
        known = known[~np.isin(known[:, key], hashes[:, key])]
    return seen


def _is_beyond_chance(matches: int, known: np.ndarray, num_nodes: int) -> bool:
    """Whether more of the hashes that occur once have turned up than an unrelated graph would hold.

    By Good and Turing, a fresh node has one of them with a chance of 2 · (those that occur twice) / nodes.
    """
    counts = np.unique(known, return_counts=True)[1]
    once, twice = int((counts == 1).sum()), int((counts == 2).sum())
    if not once:
        return False
    hits = num_nodes * 2 * (twice + 1) / len(known)
    share = -math.expm1(-2 * hits / once)  # doubled, to be safe
    return matches > once * share + 3 * math.sqrt(once * share * (1 - share))


def _with_features(hashes: np.ndarray) -> np.ndarray:
    return hashes[:, ID] + hashes[:, FEATURES]


def _once(hashes: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(hashes, return_counts=True)
    return distinct[counts == 1]
