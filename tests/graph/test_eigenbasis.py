import pickle

import pytest
import torch

from tests.oracles import FORMS, P3, assert_near, cycle, dense_laplacian, in_form, random_graph
from tests.symmetric_graphs import GRAPHS, complete, grid, ring, star, union, wheel
from tgx._ops import eigensolver
from tgx._ops import eigensolver_shifts as shifts
from tgx.graph import Eigenbasis, Laplacian

KINDS = {
    "sym": {},
    "rw": {"normalization": "rw"},
    "plain": {"normalization": None},
    "sym with loops": {"self_loops": True},
    "rw with loops": {"normalization": "rw", "self_loops": True},
}


def assert_lowest_pairs(basis, matrix, tolerance=1e-9):
    root, vectors = basis.mass.sqrt(), basis.vectors
    symmetric, scale = root[:, None] * matrix / root, matrix.abs().max()
    assert_near(symmetric, symmetric.T, tolerance)
    assert (basis.values - torch.linalg.eigvalsh(symmetric)[: basis.k]).abs().max() <= tolerance * scale
    assert (matrix @ vectors - vectors * basis.values).abs().max() <= tolerance * scale * vectors.abs().max()
    assert_near(vectors.T @ (basis.mass[:, None] * vectors), torch.eye(basis.k), tolerance)


def unweighted(edge_index, nodes, **options):
    return dense_laplacian(edge_index, torch.ones(edge_index.size(1)), nodes, **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("nodes", "k"), [(12, 1), (12, 12), (260, 9)])
def test_weighted_graphs_with_loops_duplicates_and_isolated_nodes(kind, nodes, k):
    edge_index, weight = random_graph(nodes, 3 * nodes)
    basis = Eigenbasis(edge_index, weight, nodes, k=k, **KINDS[kind])
    assert_lowest_pairs(basis, dense_laplacian(edge_index, weight, nodes, **KINDS[kind]))


@pytest.mark.parametrize("normalization", ["sym", None])
@pytest.mark.parametrize(
    "graph",
    [*GRAPHS.values(), grid(16), ring(240), star(240), complete(210), wheel(400)],
    ids=[*GRAPHS, "large grid", "large ring", "large star", "large complete", "large wheel"],
)
def test_repeated_eigenvalues_are_all_found_and_repeat(graph, normalization):
    edge_index, nodes = graph
    first, second = (Eigenbasis(edge_index, None, nodes, k=8, normalization=normalization) for _ in range(2))
    assert_lowest_pairs(first, unweighted(edge_index, nodes, normalization=normalization))
    assert torch.equal(first.values, second.values)
    if "rng" in eigensolver.signature(eigensolver.eigsh).parameters or nodes <= 200:
        assert torch.equal(first.vectors, second.vectors)


def test_whole_eigenspaces_get_the_same_vectors_from_both_solvers(monkeypatch):
    sparse = Eigenbasis(grid(16)[0], k=8)
    monkeypatch.setattr(eigensolver, "DENSE_SIZE", 1000)
    assert_near(Eigenbasis(grid(16)[0], k=8).vectors, sparse.vectors, 1e-7)


def test_a_stalled_search_is_finished_densely_or_reported(monkeypatch):
    monkeypatch.setattr(eigensolver, "MAX_ROUNDS", 0)
    assert_lowest_pairs(Eigenbasis(wheel(210)[0], k=5), unweighted(*wheel(210)))
    with pytest.raises(ValueError, match="4001 vertices do not converge"):
        Eigenbasis(ring(4001)[0], k=5)


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_masses_and_weights_of_any_scale(scale):
    edge_index, weight = random_graph(230, 900)
    weight, mass = scale * weight.double(), torch.rand(230).double() + 0.01
    basis = Eigenbasis(edge_index, weight, k=6, mass=mass)
    assert torch.equal(basis.mass, mass)
    assert_lowest_pairs(basis, dense_laplacian(edge_index, weight, 230, None) / mass[:, None])


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_graph(form):
    edge_index, weight = random_graph(10, 30)
    basis = Eigenbasis(*in_form(form, edge_index, weight.double(), (10, 10)), 10, k=5)
    assert_lowest_pairs(basis, dense_laplacian(edge_index, weight, 10))


def test_each_graph_of_a_shuffled_batch_is_as_it_is_alone():
    graphs = [ring(5), grid(6), union(star(4), ring(3), (P3[:, :0], 1)), complete(6)]
    edge_index, nodes = union(*graphs)
    batch = torch.repeat_interleave(torch.tensor([size for _, size in graphs]))[torch.randperm(nodes)]
    basis = Eigenbasis(batch.argsort(stable=True)[edge_index], k=4, batch=batch)
    x = torch.randn(2, nodes, 3).double()
    x[:, batch == 3] = torch.nan
    spectrum = basis.fourier(x)
    back = basis.inverse_fourier(spectrum)
    for index, (edges, size) in enumerate(graphs[:3]):
        alone, own = Eigenbasis(edges, None, size, k=4), batch == index
        assert torch.equal(basis.values[index], alone.values)
        assert torch.equal(basis.vectors[own], alone.vectors)
        assert_near(spectrum[:, index], alone.vectors.T @ x[:, own], 1e-12)
        assert_near(back[:, own], alone.vectors @ alone.vectors.T @ x[:, own], 1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_the_transform_inverts_and_convolving_with_a_kernel_diffuses_heat(kind):
    edge_index, weight = random_graph(12, 30)
    basis, f = Eigenbasis(edge_index, weight, 12, k=12, **KINDS[kind]), torch.randn(2, 12, 3).double()
    assert_near(basis.inverse_fourier(basis.fourier(f)), f, 1e-9)
    kernel = basis.inverse_fourier(torch.exp(-basis.values)[:, None])
    heat = torch.matrix_exp(-dense_laplacian(edge_index, weight, 12, **KINDS[kind]))
    assert_near(basis.convolve(f, kernel), heat @ f, 1e-9)
    assert_near(basis.convolve(kernel, f), heat @ f, 1e-9)
    half = basis.convolve(f.half(), kernel.half())
    assert half.dtype == torch.float16
    assert_near(half, heat @ f, 3e-3)


def test_moving_and_pickling():
    basis = Eigenbasis(union(ring(4), star(9))[0], k=3, batch=torch.tensor([0] * 4 + [1] * 9))
    moved = basis.to("meta")
    assert (basis.device.type, moved.device.type, moved._blocks.slot.device.type) == ("cpu", "meta", "meta")
    x = torch.randn(13, 2)
    assert torch.equal(pickle.loads(pickle.dumps(basis)).fourier(x), basis.fourier(x))
    with pytest.raises(ValueError, match="x is on cpu but the eigenbasis is on meta"):
        moved.fourier(x)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 10**9}, "k must be .* on 3 nodes"),
        ({"batch": torch.tensor([0, 0, 0, 2])}, "graph 1 of the batch has no nodes"),
        ({"edge_index": P3[:, :0]}, "no nodes"),
        ({"k": 0}, "got 0"),
        ({"k": 1.5}, "got 1.5"),
        ({"edge_index": cycle(3)}, r"edge \(0, 2\) weighs 1 and its reverse 0"),
        ({"edge_weight": torch.tensor([1.0, 1, 2, 3])}, r"edge \(2, 1\) weighs 3 and its reverse 2"),
        ({"edge_weight": torch.tensor([1.0, 1, -2, -2])}, "got -2"),
        ({"num_nodes": 2}, "index 2"),
        ({"batch": torch.tensor([0, 0, 1])}, "joins the graphs"),
        ({"mass": torch.tensor([1.0, 0, 1])}, "mass must be finite and positive, got 0"),
        ({"mass": torch.ones(3), "normalization": "rw"}, "'rw'"),
    ],
)
def test_bad_graphs_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        Eigenbasis(**{"edge_index": P3, "k": 2, **arguments})


def test_a_built_laplacian_is_refused():
    with pytest.raises(TypeError, match="arguments of a Laplacian"):
        Eigenbasis(Laplacian(P3), k=2)


def test_bad_signals_are_named():
    basis = Eigenbasis(P3, k=2)
    with pytest.raises(ValueError, match=r"x must be \[..., 3, channels\] floats .* got \[3\]"):
        basis.fourier(torch.ones(3))
    with pytest.raises(ValueError, match=r"spectrum must be \[..., 2, channels\] floats .* got \[3, 1\]"):
        basis.inverse_fourier(torch.ones(3, 1))
    with pytest.raises(ValueError, match=r"broadcast, got \[3, 2\] and \[3, 4\]"):
        basis.convolve(torch.ones(3, 2), torch.ones(3, 4))


def test_random_walk_modes_refuse_a_vanishing_degree():
    with pytest.raises(ValueError, match="use normalization='sym'"):
        Eigenbasis(P3, torch.tensor([1, 1, 1e-30, 1e-30]), k=3, normalization="rw")


def test_a_virtual_node_crowds_the_eigenvalues_but_does_not_stall_the_solver():
    """On a wheel, L = D - A has 0, then the rim's values plus 1, each of them twice."""
    rim = torch.arange(5000)
    edges = torch.stack([rim.repeat(2), torch.cat([rim.roll(1), torch.full_like(rim, 5000)])])
    edges = torch.cat([edges, edges.flip(0)], 1)
    basis = Eigenbasis(edges, k=9, normalization=None)
    waves = torch.arange(1, 5, dtype=torch.float64).repeat_interleave(2)
    torch.testing.assert_close(
        basis.values[1:], 3 - 2 * (waves * 2 * torch.pi / 5000).cos(), atol=1e-9, rtol=0
    )
    applied = torch.zeros_like(basis.vectors).index_add(0, edges[0], -basis.vectors[edges].diff(dim=0)[0])
    assert (applied - basis.vectors * basis.values).abs().max() < 1e-7


def test_the_ordering_never_sees_a_hub(monkeypatch):
    """Its time grows as the square of the largest degree."""
    factorise, degrees = shifts.splu, []

    def watch(matrix, method, **options):
        degrees.append(0 if method == "NATURAL" else torch.tensor(matrix.indptr).diff().max())
        return factorise(matrix, method, **options)

    monkeypatch.setattr(shifts, "splu", watch)
    basis = Eigenbasis(star(2000)[0], k=4)
    assert basis.values.tolist() == pytest.approx([0, 1, 1, 1], abs=1e-9)
    assert max(degrees) == 1
