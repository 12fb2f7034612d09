import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import ArpackNoConvergence, eigs, eigsh
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from tgx._ops.series.laplacian_entries import check_normalization, laplacian_entries, sum_at
from tgx.graph.edges import check_indices, check_length, edge_list, extremes, graph_of
from tgx.graph.pattern import check_weights, is_symmetric

DENSE_NODES = 256
ROUND_UP = 1 + 2e-7  # still a bound after batching has rounded it to float32


class LaplacianLambdaMax(BaseTransform):
    """Set ``data.lambda_max`` to the Laplacian's largest eigenvalue, repeatably and rounded up.

    The weights are ``edge_weight`` or, as in PyG, an ``edge_attr`` of one value an edge. A directed graph
    gives the largest modulus. A Laplacian that is zero gives 2, because layers divide by the value.

    Args:
        normalization: ``"sym"``, ``"rw"`` or None, as for ``Laplacian``.
        is_undirected: Accepted as in PyG. Symmetry is detected, so it changes nothing.

    >>> import torch
    >>> path = Data(edge_index=torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]), num_nodes=3)
    >>> round(LaplacianLambdaMax()(path).lambda_max, 4)
    3.0
    """

    def __init__(self, normalization: str | None = None, is_undirected: bool = False) -> None:
        check_normalization(normalization)
        self.normalization = normalization
        self.is_undirected = is_undirected

    def forward(self, data: Data) -> Data:
        edge_index, weight = _weighted_edges(data)
        num_nodes = data.num_nodes
        check_indices(edge_index, num_nodes, "edge_index")
        normalization = None if self.normalization is None else "sym"  # "rw" has the same eigenvalues
        check_weights(edge_index, weight, extremes(weight)[0], num_nodes, normalization is not None)
        value, diagonal = laplacian_entries(edge_index, weight, num_nodes, normalization, False, None)
        radii = diagonal.abs() + sum_at(edge_index[0], value.abs(), num_nodes)  # Gershgorin's
        largest = radii if weight is not None and (weight < 0).any() else 2 * diagonal
        bound = float(largest.max()) if num_nodes else 0.0
        if bound == 0:
            data.lambda_max = 2.0
            return data
        matrix = csr_array((value.numpy(), tuple(edge_index.numpy())), shape=(num_nodes, num_nodes))
        matrix = (matrix + diags_array(diagonal.numpy())) / bound
        radius = _spectral_radius(matrix, bool(is_symmetric(edge_index, weight, num_nodes)))
        data.lambda_max = min(radius, 1.0) * bound * ROUND_UP
        return data

    def __repr__(self) -> str:
        return f"{type(self).__name__}(normalization={self.normalization})"


def _weighted_edges(data: Data) -> tuple[Tensor, Tensor | None]:
    graph = graph_of(data)
    name, weight = "edge_weight", data.edge_weight
    if weight is None and data.edge_attr is not None and data.edge_attr.numel() == data.num_edges:
        name, weight = "edge_attr", data.edge_attr
    edge_index, weight, _ = edge_list(graph, weight, name)
    check_length(weight, name, edge_index.size(1), "edges")
    return edge_index.cpu(), None if weight is None else weight.detach().cpu().double().flatten()


def _spectral_radius(matrix: csr_array, symmetric: bool) -> float:
    """An estimate from above for a matrix whose radius is at most 1."""
    size = matrix.shape[0]
    if size <= DENSE_NODES:
        return float(np.abs(np.linalg.eigvals(matrix.toarray())).max())
    start = np.random.default_rng(0).standard_normal(size)
    for tolerance in 1e-6, 1e-3:  # on long chains and grids the top eigenvalues crowd together
        try:
            values = (eigsh if symmetric else eigs)(matrix, k=1, v0=start, ncv=32, tol=tolerance, maxiter=40)[
                0
            ]
        except ArpackNoConvergence:
            continue
        return float(np.abs(values).max()) * (1 + 10 * tolerance)  # the iteration approaches from below
    return 1.0
