import warnings
from contextlib import nullcontext
from importlib.util import find_spec
from itertools import product

import pytest
import torch
import torch.distributed as dist

from tests.oracles import assert_near, cycle, dense_laplacian, dense_terms, random_graph
from tests.ranks import on_ranks
from tgx._ops.dispatch import force_path
from tgx.distributed import PartitionedLaplacian
from tgx.filters import Bernstein, Chebyshev, Jacobi
from tgx.graph import Laplacian
from tgx.nn import BernConv, ChebConv, FavardFilter, PolyFilter

NODES, ISLAND = 40, 6
OPTIONS = [
    {},
    {"self_loops": True},
    {"normalization": "rw"},
    {"normalization": None},
    {"normalization": None, "lambda_max": 70.0},
]


def split_graph(directed, island):
    """A graph and this rank's nodes, shuffled. The parts are uneven; with ``island`` the last has no halo."""
    (main, weight), (apart, more) = (
        random_graph(NODES - ISLAND, 70, directed),
        random_graph(ISLAND, 5, directed),
    )
    count = dist.get_world_size()
    owner = torch.multinomial(3.0 ** torch.arange(count - island), NODES, replacement=True)
    owner[-ISLAND:] = count - 1
    order = torch.randperm(NODES)
    nodes = order[owner[order] == dist.get_rank()]
    return torch.cat([main, apart + NODES - ISLAND], 1), torch.cat([weight, more]), nodes


def layers():
    made = [
        PolyFilter(Bernstein(10)),
        PolyFilter(Jacobi(4, 1, 0.5), 3),
        FavardFilter(3, 3),
        BernConv(3, 2, K=4),
        ChebConv(3, 2, 4),
        ChebConv(3, 9, 4),
        ChebConv(3, 2, 1),
        ChebConv(3, 2, 3, flow="target_to_source"),
    ]
    for parameter in torch.nn.ModuleList(made).parameters():
        torch.nn.init.uniform_(parameter, 0.5, 1.5)
    return made


def assert_as_on_one_rank(layer, x, whole, part, nodes):
    own = x.index_select(-2, nodes).to_sparse_csr() if x.is_sparse else x[..., nodes, :].requires_grad_()
    x = x.to_dense().requires_grad_()
    expected, y = layer(x, whole), layer(own, part)
    grad, parameters = torch.randn_like(expected), list(layer.parameters())
    assert_near(y, expected[..., nodes, :], 1e-5)
    wanted = torch.autograd.grad(expected, [*parameters, x], grad)
    got = torch.autograd.grad(y, parameters + [own] * own.requires_grad, grad[..., nodes, :])
    for share, total in zip(got[: len(parameters)], wanted, strict=False):
        dist.all_reduce(share := share.contiguous())
        assert_near(share, total, 1e-5)
    if own.requires_grad:
        assert_near(got[-1], wanted[-1][..., nodes, :], 1e-5)


def check_layers():
    warnings.filterwarnings("ignore", "the graph is directed|Sparse")
    for directed, island, options in product([False, True], [False, True], OPTIONS):
        edge_index, weight, nodes = split_graph(directed, island)
        mine = torch.isin(edge_index[1], nodes) | directed  # either a rank's own edges, or all
        part = PartitionedLaplacian(edge_index[:, mine], nodes, weight[mine], **options)
        senders = edge_index[0, torch.isin(edge_index[1], nodes)]
        assert part.num_halo_nodes == len(set(senders.tolist()) - set(nodes.tolist()))
        assert not (island and dist.get_rank() == dist.get_world_size() - 1 and part.num_halo_nodes)
        whole = Laplacian(edge_index, weight, NODES, **options)
        for layer in layers():
            assert_as_on_one_rank(layer, torch.randn(NODES, 3), whole, part, nodes)
    for x in torch.randn(2, NODES, 3), torch.randn(NODES, 3).relu().to_sparse():
        for layer in layers():
            assert_as_on_one_rank(layer, x, whole, part, nodes)


def check_paths_against_the_dense_formula():
    edge_index, weight, nodes = split_graph(directed=False, island=False)
    x, layer = (
        torch.randn(NODES, 3, dtype=torch.float64),
        PolyFilter(Chebyshev(3), init=torch.randn(4)).double(),
    )
    terms = dense_terms(dense_laplacian(edge_index, weight, NODES) - torch.eye(NODES), 4)
    matrix = torch.einsum("k,kij->ij", layer.theta.detach(), terms)
    part = PartitionedLaplacian(edge_index, nodes, weight).to("cpu")
    interpreted = ["triton"] if find_spec("triton") and not torch.cuda.is_available() else []
    for path in ["reference", "cpu", *interpreted]:
        with force_path(path):
            y = layer(own := x[nodes].requires_grad_(), part)
            y.backward(x[nodes])
        assert_near(y, (matrix @ x)[nodes], 1e-12)
        assert_near(own.grad, (matrix.T @ x)[nodes], 1e-12)


def check_every_rank_refuses():
    rank, count = dist.get_rank(), dist.get_world_size()
    ring, nodes = cycle(12), torch.arange(12)[rank::count]
    last = rank == count - 1
    faults = {
        "edge_weight must be finite and non-negative, got -1": (ring, nodes, torch.ones(12) - 2 * last),
        "node 0 is listed twice": (ring, torch.cat([nodes, torch.zeros(int(last), dtype=torch.long)])),
        "node 3, which no rank owns": (ring, nodes[nodes != 3]),
        "at least one node": (ring, nodes[: 0 if last else None]),
        "edge_index must be .* integers": (ring.float() if last else ring, nodes),
        "no gradient to edge_weight": (ring, nodes, torch.ones(12, requires_grad=True)),
    }
    for message, arguments in faults.items():
        with pytest.raises(ValueError, match=message):
            PartitionedLaplacian(*arguments)
    with pytest.raises(ValueError, match=r"lambda_max is None on rank 0, but 3\.0 on rank"):
        PartitionedLaplacian(ring, nodes, lambda_max=3 if last else None)
    with pytest.warns(UserWarning, match="directed") if rank == 0 else nullcontext():
        part = PartitionedLaplacian(ring, nodes)
    x, layer = torch.ones(len(nodes), 1), PolyFilter(Bernstein(64))
    with pytest.raises(ValueError, match="unstable"):
        layer(x, part)
    layer.register_message_forward_hook(lambda *_: None)
    with pytest.raises(ValueError, match="need each edge"):
        layer(x, part)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("check", [check_layers, check_every_rank_refuses])
def test_on_ranks(count, check):
    on_ranks(count, check)


@pytest.mark.parametrize("count", [1, 3])
def test_each_kernel_path_equals_the_dense_formula(count):
    on_ranks(count, check_paths_against_the_dense_formula)


def test_it_needs_a_process_group():
    with pytest.raises(ValueError, match="init_process_group"):
        PartitionedLaplacian(cycle(3), torch.arange(3))
