"""The symmetric problem (D - A) φ = λ B φ that has a Laplacian's eigenvalues. B is diagonal."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from tgx.graph.pattern import SYMMETRY_TOLERANCE


class Pencil(NamedTuple):
    adjacency: csr_array  # A, without loops or stored zeros
    divisor: np.ndarray  # B: the degrees, the masses or ones
    lone_value: float  # the eigenvalue of an isolated node


def pencil_of_edges(
    edge_index: Tensor,
    weight: Tensor | None,
    num_nodes: int,
    normalization: str | None,
    self_loops: bool,
    mass: Tensor | None,
) -> Pencil:
    adjacency = _undirected(_matrix(edge_index, weight, num_nodes))
    if normalization is None:
        return Pencil(adjacency, np.ones(num_nodes) if mass is None else _array(mass), 0.0)
    degree = adjacency.sum(1) + bool(self_loops)
    return Pencil(adjacency, np.where(degree > 0, degree, 1), float(not self_loops))


def _matrix(edge_index: Tensor, weight: Tensor | None, size: int) -> csr_array:
    source, target = edge_index.cpu().numpy()
    values = np.ones(len(source)) if weight is None else _array(weight)
    keep = (source != target) & (values > 0)
    return csr_array((values[keep], (source[keep], target[keep])), shape=(size, size))


def _undirected(adjacency: csr_array) -> csr_array:
    mean = csr_array((adjacency + adjacency.T) / 2)
    sources, targets = (adjacency - adjacency.T > SYMMETRY_TOLERANCE * mean).nonzero()
    if len(sources):
        source, target = sources[0], targets[0]
        raise ValueError(
            f"an eigenbasis needs an undirected graph, but the edge ({source}, {target}) weighs "
            f"{adjacency[source, target]:.7g} and its reverse {adjacency[target, source]:.7g}; "
            "use torch_geometric.utils.to_undirected"
        )
    return mean


def _array(values: Tensor) -> np.ndarray:
    return values.detach().cpu().double().flatten().numpy().copy()
