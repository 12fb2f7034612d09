import copy

import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

from tests.oracles import P3, assert_near, assert_same_with_gradients, dense_laplacian, leaf, random_graph
from tests.symmetric_graphs import GRAPHS, grid, ring, star, union
from tgx._ops import eigensolver
from tgx.graph import Eigenbasis
from tgx.nn.spectral_conv import SpectralConv
from tgx.nn.spline_spectral_conv import SplineSpectralConv

K = 6
LAYERS = pytest.mark.parametrize("layer", [SpectralConv, SplineSpectralConv])
ROUTES = pytest.mark.parametrize("route", ["products", "messages"])


def make(layer, route="products", **options):
    conv = layer(3, 4, K, **options).double()
    torch.nn.init.normal_(conv.bias)
    if route == "messages":
        conv.register_message_forward_hook(lambda *_: None)
    return conv


def formula(conv, x, matrix, k=K, mass=None):
    """The sum over modes, from a dense decomposition of the symmetric ``matrix``."""
    root = torch.ones(len(matrix)).double() if mass is None else mass.sqrt()
    values, vectors = torch.linalg.eigh(matrix / root / root[:, None])
    maps = conv.weight
    if isinstance(conv, SplineSpectralConv):
        count, top = conv.num_splines, conv.lambda_max or max(values[k - 1].item(), 1e-3)
        knots = top * np.arange(-3, count + 1) / (count - 3)
        splines = torch.tensor(BSpline(knots, np.eye(count), 3)(values[:k].clamp(0, top).numpy()))
        if k < len(values):
            splines[values[:k] > values[k] - 1e-9] = 0
        maps = (splines[:, :, None, None] * conv.weight).sum(1)
    projectors = [torch.outer(vector / root, vector * root) for vector in vectors.T[:k]]
    return sum(projector @ x @ own for projector, own in zip(projectors, maps, strict=True)) + conv.bias


def weighted_ring(nodes):
    """Connected, with simple eigenvalues."""
    return ring(nodes)[0], (torch.rand(nodes).double() + 0.1).repeat(2)


def small_case():
    edge_index, weight = weighted_ring(9)
    return torch.randn(9, 3).double(), Eigenbasis(edge_index, weight, k=K)


@LAYERS
@ROUTES
@pytest.mark.parametrize("leading", [(), (2, 3)])
@pytest.mark.parametrize("kind", ["sym", "rw", None, "mass"])
def test_layers_equal_their_formulas_with_gradients(layer, route, leading, kind):
    (edge_index, weight), conv = weighted_ring(11), make(layer, route)
    matrix, mass = dense_laplacian(edge_index, weight, 11, "sym" if kind == "sym" else None), None
    if kind == "mass":
        mass = torch.rand(11).double() + 0.1
    elif kind == "rw":  # I - A D⁻¹ is M⁻¹ (D⁻¹ (D - A) D⁻¹) with M = D⁻¹
        mass = 1 / matrix.diag()
        matrix = mass[:, None] * matrix * mass
    options = {"mass": mass} if kind == "mass" else {"normalization": kind}
    x = leaf(torch.randn(*leading, 11, 3).double())
    got, inputs = conv(x, Eigenbasis(edge_index, weight, k=K, **options)), [x, conv.weight, conv.bias]
    assert_same_with_gradients(got, inputs, formula(conv, x, matrix, mass=mass), inputs, 1e-9)


@LAYERS
@ROUTES
@pytest.mark.parametrize("leading", [(), (2,)])
def test_each_graph_of_a_batch_equals_its_own_formula(layer, route, leading):
    sizes, conv = [6, 25, 8], make(layer, route)
    weights = [weighted_ring(size)[1] for size in sizes]
    batch = torch.repeat_interleave(torch.tensor(sizes))
    basis = Eigenbasis(union(*map(ring, sizes))[0], torch.cat(weights), k=K, batch=batch)
    x = leaf(torch.randn(*leading, 39, 3).double())
    expected = [
        formula(conv, part, dense_laplacian(ring(size)[0], weight, size))
        for part, size, weight in zip(x.split(sizes, -2), sizes, weights, strict=True)
    ]
    inputs = [x, conv.weight]
    assert_same_with_gradients(conv(x, basis), inputs, torch.cat(expected, -2), inputs, 1e-9)


@LAYERS
@ROUTES
def test_signs_do_not_matter(layer, route):
    (x, basis), conv = small_case(), make(layer, route)
    expected = conv(x, basis)
    basis.vectors = basis.vectors * torch.tensor([-1, 1, -1, -1, 1, -1])
    assert_near(conv(x, basis), expected, 1e-12)


@pytest.mark.parametrize("name", [*GRAPHS, "large grid", "large star"])
def test_splines_ignore_the_choice_of_eigenvectors_wherever_the_cut_off_falls(name):
    edge_index, nodes = {**GRAPHS, "large grid": grid(15), "large star": star(210)}[name]
    conv, x = make(SplineSpectralConv), torch.randn(nodes, 3).double()
    matrix, order = dense_laplacian(edge_index, torch.ones(edge_index.size(1)), nodes), torch.randperm(nodes)
    for k in range(1, nodes + 1) if nodes < 200 else (2, 3):
        renumbered = Eigenbasis(order.argsort()[edge_index], None, nodes, k=k)
        expected = formula(conv, x, matrix, k)[order]
        if (expected == conv.bias).all():
            with pytest.raises(ValueError, match="only the bias"):
                conv(x[order], renumbered)
        else:
            assert_near(conv(x[order], renumbered), expected, 1e-8)


def test_only_brunas_layer_sees_a_rotation_within_an_eigenspace():
    basis, x = Eigenbasis(ring(12)[0], k=K), torch.randn(12, 3).double()
    rotated = copy.deepcopy(basis)
    rotated.vectors[:, 1:3] = basis.vectors[:, 1:3] @ torch.tensor([[3, 4], [-4, 3]]).double() / 5
    spline, bruna = make(SplineSpectralConv), make(SpectralConv)
    assert_near(spline(x, rotated), spline(x, basis), 1e-10)
    assert (bruna(x, rotated) - bruna(x, basis)).abs().max() > 0.01


def test_a_fixed_range_is_one_function_on_every_graph():
    conv = make(SplineSpectralConv, lambda_max=0.9)
    for nodes in 8, 15:
        (edge_index, weight), x = random_graph(nodes, 40), torch.randn(nodes, 3).double()
        expected = formula(conv, x, dense_laplacian(edge_index, weight, nodes), nodes)
        assert_near(conv(x, Eigenbasis(edge_index, weight, nodes, k=nodes)), expected, 1e-9)


def test_splines_refuse_when_no_eigenspace_is_whole():
    with pytest.raises(ValueError, match="graph 0 has more than k=3 eigenvectors"):
        SplineSpectralConv(1, 1, 4)(torch.ones(20, 1), Eigenbasis(GRAPHS["many pieces"][0], k=3))


@LAYERS
def test_overrides_and_masks_act_between_nodes_and_modes(layer):
    class Doubled(layer):
        def message(self, x_j, entry):
            return 2 * super().message(x_j, entry)

    (x, basis), conv, doubled = small_case(), make(layer), make(Doubled, flow="target_to_source")
    doubled.load_state_dict(conv.state_dict())
    assert_near(doubled(x, basis) - conv.bias, 4 * (conv(x, basis) - conv.bias), 1e-12)

    mask, masked = leaf(torch.rand(9 * K).double()), copy.copy(basis)
    masked.vectors = basis.vectors * mask.view(9, K)
    expected = conv(x, masked)
    set_masks(conv, mask, basis.pair_index, apply_sigmoid=False)
    assert_same_with_gradients(conv(x, basis), [mask], expected, [mask], 1e-12)
    clear_masks(conv)
    set_masks(conv, torch.ones(18), ring(9)[0])
    with pytest.raises(ValueError, match=r"mask has 18 entries .* 54 pairs"):
        conv(x, basis)


@LAYERS
def test_the_fast_path_neither_solves_nor_propagates(layer, monkeypatch):
    (x, basis), conv = small_case(), make(layer)
    monkeypatch.setattr(eigensolver, "eigh", None)
    conv.propagate = None
    assert_near(conv(x.to_sparse(), basis), conv(x, basis), 1e-12)


@LAYERS
@ROUTES
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 1e-3), (torch.bfloat16, 8e-3)])
def test_half_types_are_rounded_once_and_autocast_changes_nothing(layer, route, dtype, tolerance):
    (x, basis), conv = small_case(), make(layer, route).to(dtype)
    x = x.to(dtype)
    got, expected = conv(x, basis), conv.double()(x.double(), basis)
    assert got.dtype == dtype
    assert_near(got, expected, tolerance)
    with torch.autocast("cpu", dtype):
        assert_near(conv.float()(x.float(), basis), expected, 1e-5)


@LAYERS
def test_a_basis_made_in_inference_mode_serves_training(layer):
    lazy = layer(-1, 4, K).double()
    with torch.inference_mode():
        x, basis = small_case()
        lazy(x, basis)
    lazy(x.clone(), basis).sum().backward()
    assert lazy.weight.grad.shape == (K, 3, 4)
    assert repr(lazy) == repr(make(layer))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SpectralConv(3, 4, 0), "k must be .* got 0"),
        (lambda: SpectralConv(-2, 4, 2), "in_channels must be .* got -2"),
        (lambda: SpectralConv(3, 4, 2, aggr="mean"), "got 'mean'"),
        (lambda: SpectralConv(3, 4, 2, node_dim=0), "node_dim must be -2, got 0"),
        (lambda: SplineSpectralConv(3, 4, 3), "at least 4, got 3"),
        (lambda: SplineSpectralConv(3, 4, 5, lambda_max=float("nan")), "got nan"),
        (lambda: SpectralConv(1, 1, 3)(torch.ones(3, 1), Eigenbasis(P3, k=2)), "k=3 modes, .* has 2"),
        (lambda: SpectralConv(1, 1, 2)(torch.ones(4, 1), Eigenbasis(P3, k=2)), r"3, channels.* got \[4, 1\]"),
        (lambda: SpectralConv(1, 1, 2)(torch.ones(3, 5), Eigenbasis(P3, k=2)), "5 channels, .* takes 1"),
    ],
)
def test_bad_values_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_edges_in_place_of_a_basis_are_refused():
    with pytest.raises(TypeError, match="must be an Eigenbasis, got Tensor"):
        SpectralConv(1, 1, 2)(torch.ones(3, 1), P3)


@pytest.mark.filterwarnings("ignore:the lowest eigenvalue")
@pytest.mark.parametrize("bridge", [1e-6, 1e-8, 1e-9, 1e-10, 1e-11, 1e-12])
def test_splines_ignore_the_numbering_of_a_ring_of_barely_joined_cliques(bridge):
    cliques = torch.block_diag(*[torch.ones(8, 8, dtype=torch.float64)] * 5)
    cliques[torch.arange(0, 40, 8), torch.arange(9, 49, 8) % 40] = bridge
    adjacency, order = cliques + cliques.T, torch.randperm(40)
    layer, x = SplineSpectralConv(2, 2, 4).double(), torch.randn(40, 2, dtype=torch.float64)
    outcomes = []
    for nodes in torch.arange(40), order:
        try:
            basis = Eigenbasis(adjacency[nodes][:, nodes].to_sparse(), k=2)
            outcomes.append(layer(x[nodes], basis)[nodes.argsort()])
        except ValueError:  # rounding cannot tell the cliques from separate pieces
            outcomes.append(None)
    torch.testing.assert_close(*outcomes, rtol=0, atol=1e-3)


@pytest.mark.parametrize("layer", [SpectralConv, SplineSpectralConv])
def test_a_graph_with_fewer_nodes_than_modes_gives_what_it_gives_alone(layer):
    (small, weight), (large, other) = weighted_ring(5), weighted_ring(11)
    batch, x = torch.tensor([0] * 5 + [1] * 11), torch.randn(16, 3).double()
    basis = Eigenbasis(torch.cat([small, large + 5], 1), torch.cat([weight, other]), k=8, batch=batch)
    assert not basis.vectors[:5, 5:].any()
    conv = layer(3, 2, 8).double()
    y, five = conv(x, basis), copy.deepcopy(conv)
    assert_near(y[:5], conv(x[:5], Eigenbasis(small, weight, k=8)), 1e-12)
    assert_near(y[5:], conv(x[5:], Eigenbasis(large, other, k=8)), 1e-12)
    if layer is SpectralConv:
        five.weight.data = conv.weight.data[:5]
    assert_near(y[:5], formula(five, x[:5], dense_laplacian(small, weight, 5), 5), 1e-9)
