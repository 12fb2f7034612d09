"""64-bit hashes of a graph's nodes, edges and labels. Model files hold them, so they must never change."""

from collections.abc import Iterator
from hashlib import blake2b

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.data import Data

from tgx.datasets.nodes.structure import Neighbourhoods, splitmix
from tgx.graph.edges import edge_list, graph_of
from tgx.tasks.nodes import inputs

# The columns of `node_hashes`: a node's id, its features, these with all features within 1 and 3 hops, and
# the shape of the graph within 4 hops.
ID, FEATURES, NEAR, FAR, SHAPE = range(5)
BLOCK = 2**20  # values or edges hashed at a time


def node_hashes(data: Data, near: Neighbourhoods) -> np.ndarray:
    hops = _spread(_feature_hashes(data.x), near, 3)
    shape = _spread(np.ones(len(data.x), np.uint64), near, 4)[-1]
    return np.column_stack([_text_hashes(ids_of(data)), hops[0], hops[1], hops[3], shape])


def _spread(own: np.ndarray, near: Neighbourhoods, count: int) -> list[np.ndarray]:
    """The hashes of each node's surroundings within 0 to ``count`` hops, after Weisfeiler and Leman."""
    hops = [own]
    for _ in range(count):
        around = np.add.reduceat(hops[-1][near.nodes], near.starts[:-1])
        hops.append(splitmix(splitmix(around) + hops[-1]))
    return hops


def edge_hashes(ids: np.ndarray, edges: np.ndarray, among: np.ndarray) -> Iterator[np.ndarray]:
    """In blocks, of the edges between two of the nodes that ``among`` marks. Their direction is ignored."""
    for source, target in np.array_split(edges, edges.shape[1] // BLOCK + 1, axis=1):
        yield splitmix(ids[source] + ids[target])[(source != target) & among[source] & among[target]]


def label_hash(data: Data, ids: np.ndarray, nodes: np.ndarray) -> np.uint64:
    """One number for all of them: a hash for each node would give its label away."""
    return splitmix(splitmix(ids[nodes]) + _class_hashes(data)[nodes]).sum()


def labelled_graph_hash(data: Data, near: Neighbourhoods, among: np.ndarray) -> np.uint64:
    """One number for the edges and the labels that ``among`` marks, whatever the nodes' order and ids."""
    return _spread(_class_hashes(data) * among, near, 2)[-1].sum()


def _class_hashes(data: Data) -> np.ndarray:
    return _text_hashes([*inputs.class_names_of(data), ""])[inputs.labels_of(data).clamp(min=-1).numpy()]


def ids_of(data: Data) -> list[str]:
    return list(map(str, data.node_names if "node_names" in data else range(len(data.x))))


def edges_of(data: Data) -> np.ndarray:
    return edge_list(graph_of(data), None, "edge_weight")[0].cpu().numpy()


def _feature_hashes(x: Tensor) -> np.ndarray:
    """The same for any dtype and layout: a weighted sum of the non-zeros' float32 bits."""

    def bits(values: Tensor) -> np.ndarray:
        raw = (values.float() + 0.0).numpy().view(np.uint32)  # -0 becomes 0
        return (raw ^ (raw >> 16)).astype(np.uint64)

    x, factors = x.detach().cpu(), splitmix(np.arange(x.size(1), dtype=np.uint64)) | np.uint64(1)
    if x.layout == torch.strided:
        return splitmix(
            np.concatenate([bits(rows) @ factors for rows in x.split(max(1, BLOCK // x.size(1)))])
        )
    x = x.to_sparse_csr()
    return splitmix(
        csr_array((bits(x.values()), x.col_indices().numpy(), x.crow_indices().numpy()), x.shape) @ factors
    )


def _text_hashes(texts: list[str]) -> np.ndarray:
    digests = (blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")
