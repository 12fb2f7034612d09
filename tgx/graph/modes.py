"""The lowest modes of one graph, gathered from its connected pieces.

They solve the symmetric pencil (D - A) φ = λ B φ, which has the Laplacian's eigenvalues. B is diagonal.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array
from torch import Tensor

from tgx._ops.eigensolver import lowest_eigenpairs
from tgx.graph.pattern import SYMMETRY_TOLERANCE

EQUAL = 1e-10  # relative: only the solver's rounding tells such eigenvalues apart
CLOSE = 1e-5  # relative: covers the solver's margin, and a repeated value that float32 weights have split
ZERO = 1e-14  # of a piece's typical eigenvalue
BLURRED = 1e-12  # of the typical eigenvalue: rounding mixes the modes of values this near
MAX_DENSE_NODES = 4000


class Pencil(NamedTuple):
    adjacency: csr_array  # A, without loops or stored zeros
    divisor: np.ndarray  # B: the degrees, the masses or ones
    lone_value: float  # the eigenvalue of an isolated node


class Modes(NamedTuple):
    values: np.ndarray  # [k], rising
    vectors: np.ndarray  # [nodes, k], the orthonormal B^½ φ
    whole: np.ndarray  # [k], whether all of the mode's eigenspace is among the k


def pencil_of(
    edges: Tensor, weight: Tensor | None, size: int, normalized: bool, self_loops: bool, mass: Tensor | None
) -> Pencil:
    source, target = edges.numpy()
    values = np.ones(len(source)) if weight is None else _array(weight)
    keep = (source != target) & (values > 0)
    adjacency = _undirected(csr_array((values[keep], (source[keep], target[keep])), shape=(size, size)))
    if not normalized:
        return Pencil(adjacency, np.ones(size) if mass is None else _array(mass), 0.0)
    degree = adjacency.sum(1) + bool(self_loops)
    return Pencil(adjacency, np.where(degree > 0, degree, 1), float(not self_loops))


def lowest_modes(pencil: Pencil, nodes: np.ndarray, piece: np.ndarray, k: int) -> Modes:
    """The modes of the graph on ``nodes``, whose connected pieces ``piece`` labels."""
    if (missing := k - len(nodes)) > 0:
        values, vectors, whole = lowest_modes(pencil, nodes, piece, len(nodes))
        return Modes(
            np.pad(values, (0, missing), "edge"),
            np.pad(vectors, [(0, 0), (0, missing)]),
            np.pad(whole, (0, missing)),
        )
    count = k + 1  # one more shows whether the cut-off falls inside an eigenspace
    order = np.argsort(piece, kind="stable")
    pieces = np.split(order, np.flatnonzero(np.diff(piece[order])) + 1)
    lone = [members for members in pieces if len(members) == 1][:count]
    linked = sorted((members for members in pieces if len(members) > 1), key=len, reverse=True)[:count]
    each = count - len(linked) + 1  # the other pieces' zeros come before any of a piece's other values
    found = []
    for members in linked:
        own = nodes[members]
        values, vectors = _solve_piece(pencil.adjacency[own][:, own], pencil.divisor[own], each)
        found += [(value, members, vector) for value, vector in zip(values, vectors.T, strict=True)]
    found += [(pencil.lone_value, members, 1.0) for members in lone]

    values = np.array([value for value, _, _ in found])
    rising = np.argsort(values)
    values = values[rising]
    rising = rising[np.lexsort((rising, _groups(values, EQUAL)))]  # rounding must not decide a tie
    vectors = np.zeros((len(nodes), k))
    for column, index in enumerate(rising[:k]):
        _, members, vector = found[index]
        vectors[members, column] = vector
    typical = pencil.adjacency[nodes].sum() / pencil.divisor[nodes].sum()
    space = _groups(np.append(values, np.finfo(float).max), CLOSE, BLURRED * typical)
    return Modes(values[:k], vectors, space[:k] != space[k])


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


def _solve_piece(adjacency: csr_array, divisor: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    adjacency = adjacency.sorted_indices()
    degree = adjacency.sum(1)
    unit = degree.mean()  # the solver's shift suits weights near 1
    values, vectors = _eigenpairs(csr_array(diags_array(degree) - adjacency) / unit, divisor, count)
    values = np.where(values > ZERO / divisor.mean(), values * unit, 0)
    vectors = vectors * np.sqrt(divisor)[:, None]
    # The solver's signs and rotations are accidents of rounding. Those of projected probes are not.
    probes = np.random.default_rng(0)
    for columns in np.split(np.arange(len(values)), np.flatnonzero(np.diff(_groups(values, EQUAL))) + 1):
        space = vectors[:, columns]
        rotation, triangle = np.linalg.qr((probes.random((len(columns), len(divisor))) @ space).T)
        vectors[:, columns] = space @ (rotation * np.copysign(1, triangle.diagonal()))
    return values, vectors


def _eigenpairs(stiffness: csr_array, divisor: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    try:
        return lowest_eigenpairs(stiffness, divisor, count)
    except ValueError:  # Lanczos stalls on crowded eigenvalues, as at rounding's level
        if len(divisor) > MAX_DENSE_NODES:
            raise
    values, vectors = lowest_eigenpairs(stiffness, divisor, len(divisor))  # asking for all makes it dense
    return values[:count], vectors[:, :count]


def _groups(values: np.ndarray, tolerance: float, floor: float = 0) -> np.ndarray:
    """Number the runs of rising values that agree to a relative ``tolerance``, plus ``floor``."""
    return np.append(0, np.cumsum(np.diff(values) > tolerance * values[1:] + floor))
