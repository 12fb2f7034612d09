"""Which nodes of a graph a model was trained or chosen on, told from hashes that the model keeps.

A record has a row of int64 hashes for each such node. It holds no id, feature, label or edge.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx.tasks.nodes.hashes import (
    FAR,
    FEATURES,
    ID,
    NEAR,
    edge_hashes,
    edges_of,
    ids_of,
    label_hash,
    node_hashes,
)

# A record's last column is about the whole graph: one hash of all the labels, then those of a few edges.
GRAPH = 4
EDGES_KEPT, LEAST_EDGES_FOUND = 128, 5


def record_nodes(data: Data, nodes: Tensor) -> Tensor:
    """``[nodes, 5]``, in an order that tells nothing."""
    edges = edges_of(data)
    hashes, index = node_hashes(data, edges), nodes.numpy()
    ids = hashes[:, ID]
    of_graph = np.zeros(len(index), np.uint64)  # 0 stands for no edge
    blocks = edge_hashes(ids, edges, np.isin(np.arange(len(ids)), index))
    least = np.concatenate([np.sort(block)[:EDGES_KEPT].copy() for block in blocks])  # a random sample
    kept = np.unique(least)[: min(EDGES_KEPT, len(index) - 1)]
    of_graph[0], of_graph[1 : 1 + len(kept)] = label_hash(data, ids, index), kept
    record = np.column_stack([hashes[index[ids[index].argsort()]], of_graph])
    return torch.from_numpy(record.view(np.int64))


def find_seen(record: Tensor, data: Data) -> Tensor:
    """A mask of the recorded nodes, and of any that cannot be told from one of them."""
    known, edges = record.cpu().numpy().view(np.uint64), edges_of(data)
    hashes = node_hashes(data, edges)
    if not _ids_hold(known, hashes, edges, data):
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
    kept = known[1:, GRAPH][known[1:, GRAPH] > 0]
    blocks = edge_hashes(ids, edges, np.isin(ids, shared))
    found = np.isin(kept, np.concatenate([block[block <= kept.max(initial=0)] for block in blocks])).sum()
    expected = len(kept) * (len(shared) / len(known)) ** 2
    if found < max(expected / 2, min(len(kept), LEAST_EDGES_FOUND)):
        return False
    same_features = (known[in_known, FEATURES] == hashes[in_graph, FEATURES]).mean() >= 0.9
    are_names = not all(name.isdecimal() and len(name) <= len(str(len(ids))) for name in ids_of(data))
    return (
        same_features or (are_names and len(kept) > 0) or label_hash(data, ids, in_graph) == known[0, GRAPH]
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
    if recognised.sum() < 0.1 * len(known):
        return seen
    # This is the training graph. Each node is known by the widest surroundings that have not changed.
    seen[:] = False
    for key in FAR, NEAR, FEATURES:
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
