from typing import Literal

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.typing import SparseTensor

from tgx._checks import require
from tgx.graph.edges import check_indices, count_nodes, edge_list


def partition(
    edge_index: Tensor | SparseTensor,
    parts: int,
    num_nodes: int | None = None,
    *,
    method: Literal["metis", "ranges"] = "metis",
) -> Tensor:
    """The part of each node, from 0 to ``parts - 1``. No part is empty, and a graph always gets the same.

    Args:
        edge_index: The whole graph, in any form that a layer takes.
        parts: Usually the number of ranks.
        num_nodes: By default the largest index + 1.
        method: ``"metis"`` cuts few edges, and needs the extra ``distributed``. ``"ranges"`` cuts the node
            numbers into equal runs, which costs nothing and suits a graph whose numbering is already local.

    >>> partition(torch.tensor([[0, 1, 2], [1, 2, 3]]), 2, method="ranges").tolist()
    [0, 0, 1, 1]
    """
    if method not in ("metis", "ranges"):
        raise ValueError(f"method must be 'metis' or 'ranges', got {method!r}")
    edge_index, _, sizes = edge_list(edge_index, None, "edge_weight")
    count = count_nodes(edge_index, num_nodes, sizes)
    check_indices(edge_index, count, "edge_index")
    if not 1 <= parts <= count:
        raise ValueError(f"a graph of {count} nodes cannot be split into {parts} parts")
    if method == "ranges" or parts == 1:
        return torch.arange(count, device=edge_index.device) * parts // count
    part = _metis(edge_index.cpu().numpy(), count, parts)
    for empty in np.flatnonzero(np.bincount(part, minlength=parts) == 0):  # on tiny graphs
        part[np.argmax(part == np.bincount(part).argmax())] = empty
    return torch.from_numpy(part).to(edge_index.device)


def _metis(edges: np.ndarray, count: int, parts: int) -> np.ndarray:
    pymetis = require("pymetis", "distributed", ", or partition by ranges")
    edges = edges[:, edges[0] != edges[1]]  # METIS takes only simple undirected graphs
    adjacency = csr_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(count, count))
    adjacency = adjacency + adjacency.T
    graph = pymetis.CSRAdjacency(adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int64))
    return np.array(pymetis.part_graph(parts, graph, options=pymetis.Options(seed=0)).vertex_part, np.int64)
