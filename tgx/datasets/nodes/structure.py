"""Features for a graph that has none. Model files depend on them, so they must never change."""

from typing import NamedTuple
from zlib import crc32

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tgx.models._parts.columns import Column

SIGNS, HOPS = 64, 4
STRUCTURE: Column = {"name": "graph structure", "kind": "structure", "channels": 4 + SIGNS}


class Neighbourhoods(NamedTuple):
    """In CSR form: each node itself, and once each node that an edge joins it to, in either direction."""

    starts: np.ndarray
    nodes: np.ndarray


def structural_features(edge_index: np.ndarray, node_names: list[str]) -> np.ndarray:
    """Four channels of degrees tell a node's role, and the others its place in the graph.

    For the place, each node's name is hashed to signs, which are then averaged over a few hops. So nodes
    that lie close together come out alike, whatever the order of the files.
    """
    near = neighbourhoods(edge_index, len(node_names))
    starts, neighbours = map(torch.from_numpy, near)
    sizes = starts.diff()[:, None].float()

    def mean(values: Tensor) -> Tensor:
        return F.embedding_bag(neighbours, values, starts, mode="sum", include_last_offset=True).div_(sizes)

    place = torch.from_numpy(_bits(node_names) - np.float32(0.5))
    for _ in range(HOPS):
        place = mean(place)
    around = mean(degree := sizes.log())
    greatest = np.maximum.reduceat(degree.numpy()[near.nodes, 0], near.starts[:-1])
    return np.column_stack([degree, around, mean(around), greatest, F.normalize(place, out=place)])


def _bits(names: list[str]) -> np.ndarray:
    sums = np.fromiter((crc32(name.encode(errors="replace")) for name in names), np.uint64, len(names))
    return np.unpackbits(splitmix(sums).astype(">u8").view(np.uint8)).reshape(len(names), SIGNS)


def splitmix(values: np.ndarray) -> np.ndarray:
    """A step of SplitMix64."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))


def neighbourhoods(edge_index: np.ndarray, count: int) -> Neighbourhoods:
    pairs = np.empty((2 * edge_index.shape[1] + count, 2), "<u4")  # each is sorted as one 64-bit number
    forward, backward, loops = np.split(pairs, [edge_index.shape[1], 2 * edge_index.shape[1]])
    forward[:], backward[:], loops[:] = edge_index.T, edge_index[::-1].T, np.arange(count)[:, None]
    (keys := pairs.view("<i8")[:, 0]).sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    starts = keys.searchsorted(np.arange(count + 1) << 32)
    keys &= 2**32 - 1
    return Neighbourhoods(starts, keys)
