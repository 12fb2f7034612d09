import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.box_oracles import cells, members
from tgx.graph import cluster_tree, periodic_grid
from tgx.models import MNN

TREES = {
    "line": lambda: periodic_grid((128,), 4),
    "open line": lambda: periodic_grid((128,), 4, boundary="zero"),
    "square": lambda: periodic_grid((16, 16), 2),
    "open rectangle": lambda: periodic_grid((8, 24), (2, 3), boundary="zero"),
    "odd rectangle": lambda: periodic_grid((19, 13), 2),
    "points 1D": lambda: cluster_tree(torch.rand(150, 1), 6),
    "points 2D": lambda: cluster_tree(torch.rand(203, 2), 8),
    "points 3D": lambda: cluster_tree(torch.rand(150, 3), 10),
    "duplicates": lambda: cluster_tree(torch.rand(40, 2)[torch.randint(40, (150,))], 6),
}
FEW = {
    "odd block": lambda: periodic_grid((11, 5, 3), (1, 2, 2), boundary="zero"),
    "short ring": lambda: periodic_grid((5,), 3),
    "periodic block": lambda: periodic_grid((9, 3, 5), (1, 2, 1)),
    "one point": lambda: cluster_tree(torch.rand(1, 2)),
    "one leaf": lambda: cluster_tree(torch.rand(5, 2)),
    "identical": lambda: cluster_tree(torch.zeros(21, 2), 3),
}


def matrix(net):
    """Column j is the network's output for the j-th unit vector."""
    weight, points = net.pool.weight, len(net.tree.point_slot)
    units = torch.eye(points).to(weight).view(points, *net.tree.field_shape)
    return net(units).flatten(1).T.detach()


def smooth_kernel(tree):
    """Not symmetric, so that rows and columns need different bases."""
    shape = tree.field_shape
    pos = tree.points if tree.boundary is None else torch.tensor(cells(shape)).double() / torch.tensor(shape)
    step = pos[:, None] - pos
    distance = ((torch.pi * step).sin() if tree.boundary == "periodic" else step).norm(dim=2)
    return (2 + (5 * pos[:, :1]).sin() + step[..., -1]) / (0.05 + distance)


@pytest.mark.parametrize("name", TREES | FEW)
def test_any_matrix_is_exact_at_full_rank(name):
    tree = (TREES | FEW)[name]()
    inside = members(tree)
    A = torch.randn(inside.size(1), inside.size(1)).double()
    assert_close(matrix(MNN.from_matrix(A, tree, int(inside.sum(1).max()))), A, atol=1e-11, rtol=0)


@pytest.mark.parametrize("name", TREES)
def test_smooth_kernels_are_as_accurate_as_their_block_svds(name):
    """No rank-r bases beat the tails of the block rows or columns, and the two projections lose their sum."""
    tree = TREES[name]()
    A, inside = smooth_kernel(tree), members(tree)
    source, target = tree.edge_index[:, tree.admissible]

    def spectra(A, own, other):
        blocks = (A[inside[box]][:, inside[other[own == box]].any(0)] for box in own.unique())
        return [np.linalg.svd(block.numpy(), compute_uv=False) for block in blocks]

    sides = spectra(A, target, source), spectra(A.T, source, target)
    errors = []
    for rank in 1, 3, 8:
        tails = [sum((values[rank:] ** 2).sum() for values in side) for side in sides]
        errors.append(float((matrix(MNN.from_matrix(A, tree, rank)) - A).norm()))
        assert max(tails) ** 0.5 - 1e-10 <= errors[-1] <= sum(tails) ** 0.5 + 1e-10
    assert errors[-1] < errors[0] / 10


@pytest.mark.parametrize("name", ["line", "open rectangle", "points 2D"])
def test_the_bands_are_zero_off_the_admissible_edges(name):
    tree = TREES[name]()
    net = MNN.from_matrix(smooth_kernel(tree), tree, 2)
    assert torch.equal(net.far[0].weight.flatten(1).any(1), tree.admissible)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_the_network_has_the_matrixs_dtype(dtype):
    A = torch.randn(16, 16).to(dtype)
    net = MNN.from_matrix(A, periodic_grid((16,), 2), 4)
    assert {value.dtype for value in net.state_dict().values()} == {dtype}
    assert_close(matrix(net), A, atol=100 * torch.finfo(dtype).eps if dtype.itemsize > 2 else 0.05, rtol=0)


def test_each_path_applies_the_matrix(device):
    A, v = torch.randn(21, 21, device=device), torch.randn(3, 21, device=device)
    net = MNN.from_matrix(A, cluster_tree(torch.rand(21, 1, device=device), 3), 6)
    assert_close(net(v), v @ A.T, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["line", "points 2D"])
def test_it_trains_further_and_leaves_the_matrix_alone(name):
    tree = TREES[name]()
    A = (smooth_kernel(tree) / 100).requires_grad_()
    target, net, units = 2 * A.detach(), MNN.from_matrix(A, tree, 1), torch.eye(len(A)).double()
    before = [parameter.detach().clone() for parameter in net.parameters()]
    start, optimizer = (matrix(net) - target).norm(), torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(30):
        optimizer.zero_grad()
        (net(units).T - target).square().sum().backward()
        optimizer.step()
    assert (matrix(net) - target).norm() < 0.5 * start
    assert not any(map(torch.equal, before, net.parameters()))
    assert A.grad is None
    assert torch.equal(2 * A, target)


@pytest.mark.parametrize(
    ("A", "message"),
    [
        (torch.ones(16, 15), r"\[16, 16\].*\[16, 15\]"),
        (torch.ones(16, 16).long(), "int64"),
        (torch.ones(16, 16, dtype=torch.complex64), "complex64"),
        (torch.eye(16).to_sparse(), "dense"),
        (torch.ones(256).index_fill(0, torch.tensor(35), torch.nan).view(16, 16), r"A\[2, 3\] is nan"),
    ],
)
def test_a_bad_matrix_is_named(A, message):
    with pytest.raises(ValueError, match=message):
        MNN.from_matrix(A, periodic_grid((16,), 2), 2)
