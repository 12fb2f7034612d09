"""Dense float64 formulas that share no code with tgx, and graphs to try them on."""

import pytest
import torch
from numpy.polynomial.chebyshev import chebvander
from scipy.stats import binom
from torch_geometric import EdgeIndex
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
from torch_geometric.utils import coalesce

TORCH_SPARSE = pytest.param(
    "SparseTensor", marks=pytest.mark.skipif(not WITH_TORCH_SPARSE, reason="torch-sparse is not installed")
)
SPARSE_FORMS = ["coo", "csr", "csc", TORCH_SPARSE]
FORMS = ["edge_index", "int32", "EdgeIndex", *SPARSE_FORMS]
P2 = torch.tensor([[0, 1], [1, 0]])
P3 = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])


def random_graph(nodes, edges, directed=False):
    """Unsorted weighted edges with a hub, loops and duplicates. The last node is isolated."""
    edge_index = torch.randint(nodes - 1, (2, edges))
    edge_index[0, : edges // 4] = 0
    edge_index = torch.cat([edge_index, edge_index[:, -2:], torch.tensor([[1], [1]])], dim=1)
    weight = torch.rand(edge_index.size(1)) + 0.1
    if not directed:
        edge_index, weight = torch.cat([edge_index, edge_index.flip(0)], dim=1), weight.repeat(2)
    order = torch.randperm(len(weight))
    return edge_index[:, order], weight[order]


def cycle(nodes):
    """A directed cycle."""
    return torch.stack([torch.arange(nodes), torch.arange(nodes).roll(1)])


def in_form(form, edge_index, value, size):
    """The graph and edge-value arguments of a layer. ``size`` counts sources and targets."""
    if form in ("edge_index", "int32"):
        return edge_index.int() if form == "int32" else edge_index, value
    if form == "EdgeIndex":
        return EdgeIndex(edge_index, sparse_size=size), value
    if form == "SparseTensor":
        return SparseTensor(row=edge_index[1], col=edge_index[0], value=value, sparse_sizes=size[::-1]), None
    index, value = coalesce(edge_index.flip(0), value, max(size))
    adj_t = torch.sparse_coo_tensor(index, value, (*size[::-1], *value.shape[1:])).coalesce()
    return adj_t.to_sparse(layout=getattr(torch, f"sparse_{form}")), None


def dense_laplacian(edge_index, weight, nodes, normalization="sym", self_loops=False, in_degrees=False):
    """Rows are targets. PyG takes degrees at the sources, and tgx takes ``in_degrees`` at the targets."""
    eye = torch.eye(nodes, dtype=torch.float64)
    adj_t = torch.zeros_like(eye).index_put((edge_index[1], edge_index[0]), weight.double(), accumulate=True)
    adj_t = adj_t * (1 - eye) + self_loops * eye
    degree = adj_t.sum(0)
    if normalization is None:
        return degree.diag() - adj_t
    inverse = (degree > 0) / (degree + (degree == 0))
    if normalization == "rw":
        return eye - adj_t * inverse
    root = (degree > 0) / (degree + (degree == 0)).sqrt()
    arriving = (adj_t.sum(1) + (adj_t.sum(1) == 0)).rsqrt() if in_degrees else root
    return eye - arriving[:, None] * adj_t * root


def basis_values(name, K, lam):
    lam = lam.detach().numpy()
    if name == "Chebyshev":
        return torch.from_numpy(chebvander(lam - 1, K))
    return torch.from_numpy(binom.pmf(range(K + 1), K, lam.clip(0, 2)[:, None] / 2))


def eigen_filter(name, theta, laplacian, x):
    """U h(Λ) Uᵀ x, with one h or one for each channel."""
    lam, basis = torch.linalg.eigh(laplacian)
    response = basis_values(name, len(theta) - 1, lam) @ theta.view(len(theta), -1)
    return basis @ (response * (basis.T @ x))


def dense_terms(operator, count):
    """T_k of a matrix, for k < count."""
    terms = [torch.eye(len(operator), dtype=operator.dtype, device=operator.device), operator]
    while len(terms) < count:
        terms.append(2 * operator @ terms[-1] - terms[-2])
    return torch.stack(terms[:count])


def leaf(tensor, dtype=None, device=None):
    return tensor.detach().to(device, dtype).clone().requires_grad_()


def assert_near(got, expected, tolerance):
    """Compare in the largest entry's units."""
    assert got.shape == expected.shape
    got, expected = got.detach().cpu().double(), expected.detach().cpu().double()
    assert (got - expected).abs().max() <= tolerance * expected.abs().max()


def assert_same_with_gradients(got, inputs, expected, expected_inputs, tolerance=1e-5):
    """Outputs to ``tolerance``, and gradients to ten times that."""
    assert_near(got, expected, tolerance)
    grad = torch.randn(got.shape, dtype=torch.float64)
    ours = torch.autograd.grad(got, inputs, grad.to(got))
    theirs = torch.autograd.grad(expected, expected_inputs, grad.to(expected))
    for actual, wanted in zip(ours, theirs, strict=True):
        assert_near(actual, wanted, 10 * tolerance)
