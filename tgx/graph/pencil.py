"""The symmetric problem (D - A) φ = λ B φ that has a Laplacian's eigenvalues. B is diagonal."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import splu
from torch import Tensor

from tgx.graph.laplacian import Laplacian, _at_nodes
from tgx.graph.pattern import SYMMETRY_TOLERANCE

NULL_SHIFT = 1e-13  # just above the rounding of a normalised Laplacian's zero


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


def pencil_of_laplacian(laplacian: Laplacian, batch: Tensor | None, mass: Tensor | None) -> Pencil:
    """Undo the scaling and the normalisation. The latter leaves A and B a free factor in each piece."""
    edge_index, entries, diagonal = laplacian.to("cpu")._edges()
    size = laplacian.num_nodes
    scale = _at_nodes(laplacian.lambda_max.cpu(), batch, size) / 2
    links = _matrix(edge_index, -entries * scale[edge_index[0]], size)  # -Lᵀ, off the diagonal
    if laplacian.normalization is None:
        divisor = np.ones(size) if mass is None else _array(mass)
        hint = ". If the Laplacian has a mass, give the same one here"
        return Pencil(_undirected(links @ diags_array(divisor), hint), divisor, 0.0)
    own = _array((diagonal + 1) * scale)
    null = _null_vector(diags_array(own) - links.T)  # B under "rw", and its root under "sym"
    adjacency = diags_array(null) @ links
    if laplacian.normalization == "sym":
        adjacency, null = _undirected(links) * null[:, None] * null, null**2
    adjacency = _undirected(csr_array(adjacency))
    is_lone = np.diff(adjacency.indptr) == 0
    return Pencil(adjacency, np.where(is_lone, 1, null), float((own[is_lone] > 0.5).any()))


def _null_vector(laplacian: csr_array) -> np.ndarray:
    """Positive in every piece, by inverse iteration."""
    vector = np.ones(laplacian.shape[0])
    factors = splu((laplacian + diags_array(NULL_SHIFT * vector)).tocsc(), "MMD_AT_PLUS_A")
    for _ in range(3):
        vector = NULL_SHIFT * factors.solve(vector)
    return vector


def _matrix(edge_index: Tensor, weight: Tensor | None, size: int) -> csr_array:
    source, target = edge_index.cpu().numpy()
    values = np.ones(len(source)) if weight is None else _array(weight)
    keep = (source != target) & (values > 0)
    return csr_array((values[keep], (source[keep], target[keep])), shape=(size, size))


def _undirected(adjacency: csr_array, hint: str = "") -> csr_array:
    mean = csr_array((adjacency + adjacency.T) / 2)
    sources, targets = (adjacency - adjacency.T > SYMMETRY_TOLERANCE * mean).nonzero()
    if len(sources):
        source, target = sources[0], targets[0]
        raise ValueError(
            f"an eigenbasis needs an undirected graph, but the edge ({source}, {target}) weighs "
            f"{adjacency[source, target]:.7g} and its reverse {adjacency[target, source]:.7g}; "
            f"use torch_geometric.utils.to_undirected{hint}"
        )
    return mean


def _array(values: Tensor) -> np.ndarray:
    return values.detach().cpu().double().flatten().numpy().copy()
