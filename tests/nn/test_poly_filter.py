import copy

import pytest
import torch

from tests.oracles import (
    FORMS,
    P3,
    assert_near,
    assert_same_with_gradients,
    cycle,
    dense_laplacian,
    dense_terms,
    eigen_filter,
    in_form,
    leaf,
    random_graph,
)
from tgx.filters import Bernstein, Chebyshev, Monomial, band_pass, comb
from tgx.graph import Laplacian
from tgx.nn import BernConv, PolyFilter

NODES = 24
LAM = torch.linspace(0, 2, 101)


def check_against_eigendecomposition(basis, device, form="edge_index", shape=(NODES, 5), channels=None):
    edge_index, weight = random_graph(NODES, 50)
    theta = torch.randn(basis.K + 1, *([channels] if channels else []))
    layer, x = PolyFilter(basis, channels, init=theta).to(device), leaf(torch.randn(shape), device=device)
    if form == "Laplacian":
        graph = (Laplacian(edge_index, weight, NODES).to(device),)
    else:
        graph = in_form(form, edge_index.to(device), weight.to(device), (NODES, NODES))
    exact = leaf(theta, torch.float64), leaf(x, torch.float64, "cpu")
    expected = eigen_filter(
        type(basis).__name__, exact[0], dense_laplacian(edge_index, weight, NODES), exact[1]
    )
    assert_same_with_gradients(layer(x, *graph), (layer.theta, x), expected, exact)


@pytest.mark.parametrize("basis", [Bernstein, Chebyshev])
@pytest.mark.parametrize("K", [0, 1, 2, 10, 30, 64, 200])
def test_equals_the_eigendecomposition(device, basis, K):
    check_against_eigendecomposition(basis(K), device)


def test_every_degree_up_to_200():
    for K in range(201):
        check_against_eigendecomposition(Bernstein(K), "cpu")
        check_against_eigendecomposition(Chebyshev(K), "cpu")


@pytest.mark.parametrize("form", [*FORMS, "Laplacian"])
def test_every_input_form_runs_the_fused_path(device, form, monkeypatch):
    monkeypatch.delattr("tgx._ops.series.reference.chebyshev_terms")
    check_against_eigendecomposition(Bernstein(10), device, form)


@pytest.mark.parametrize("channels", [None, 3])
@pytest.mark.parametrize("batch", [(), (2,), (2, 1, 2)])
def test_leading_dimensions_and_a_filter_for_each_channel(device, channels, batch):
    check_against_eigendecomposition(Bernstein(4), device, shape=(*batch, NODES, 3), channels=channels)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("K", [3, 64])
def test_edge_weight_gradient(form, K):
    edge_index, weight = random_graph(NODES, 50)
    layer, x = PolyFilter(Chebyshev(K), init=torch.randn(K + 1)), torch.randn(NODES, 4)
    ours, exact = leaf(weight), leaf(weight, torch.float64)
    terms = dense_terms(dense_laplacian(edge_index, exact, NODES) - torch.eye(NODES), K + 1)
    expected = torch.einsum("k,kij->ij", layer.theta.double(), terms) @ x.double()
    assert_same_with_gradients(
        layer(x, *in_form(form, edge_index, ours, (NODES, NODES))), ours, expected, exact
    )


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.bfloat16, 8e-3), (torch.float16, 1e-3)]
)
def test_dtypes_round_only_once(device, dtype, tolerance):
    edge_index, weight = random_graph(NODES, 50)
    layer = PolyFilter(Bernstein(30), init=torch.rand(31)).to(device, dtype)
    x = leaf(torch.randn(NODES, 4), dtype, device)
    y = layer(x, edge_index.to(device), weight.to(device))
    exact = leaf(layer.theta, torch.float64, "cpu"), leaf(x, torch.float64, "cpu")
    expected = eigen_filter("Bernstein", exact[0], dense_laplacian(edge_index, weight, NODES), exact[1])
    assert y.dtype == dtype
    assert_same_with_gradients(y, (layer.theta, x), expected, exact, tolerance)


def test_saved_memory_is_x_and_the_graph_whatever_K():
    def saved(K):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            PolyFilter(Bernstein(K))(x, laplacian)
        return sum(sizes) - (K + 1) * (K + 2)  # less the coefficients and the change of basis

    x, laplacian = torch.randn(500, 64, requires_grad=True), Laplacian(*random_graph(500, 1000), 500)
    assert x.numel() < saved(2) == saved(50) < 1.5 * x.numel()


def test_reaches_exactly_K_hops():
    path = torch.cat([cycle(12)[:, 1:], cycle(12)[:, 1:].flip(0)], dim=1)
    y = PolyFilter(Bernstein(5), init=torch.rand(6))(torch.eye(12)[:, :1], path)
    assert (y[:, 0] != 0).tolist() == [True] * 6 + [False] * 6


def test_is_permutation_equivariant():
    edge_index, weight = random_graph(NODES, 50)
    layer, x, new_name = (
        PolyFilter(Bernstein(6), init=torch.rand(7)),
        torch.randn(NODES, 3),
        torch.randperm(NODES),
    )
    assert_near(
        layer(x[new_name.argsort()], new_name[edge_index], weight)[new_name],
        layer(x, edge_index, weight),
        1e-6,
    )


@pytest.mark.parametrize("constraint", [None, "relu", "softplus", "unit"])
def test_starts_all_pass_or_at_init_and_resets_to_it(constraint):
    x = torch.randn(3, 2)
    assert_near(PolyFilter(Bernstein(5), constraint=constraint)(x, P3), x, 1e-6)
    layer = copy.deepcopy(PolyFilter(Bernstein(1), 2, init=[0.9, 0.1], constraint=constraint))
    layer.theta.data.normal_()
    layer.reset_parameters()
    assert_near(layer.response(LAM), (0.9 - 0.4 * LAM)[:, None].expand(-1, 2), 1e-6)


def train_towards(layer, gain, steps=150):
    edge_index, x = random_graph(NODES, 30)[0], torch.randn(NODES, 8)
    wanted = eigen_filter(
        "Bernstein",
        torch.tensor(gain).double(),
        dense_laplacian(edge_index, torch.ones(edge_index.size(1)), NODES),
        x.double(),
    )
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        (layer(x, edge_index) - wanted).square().mean().backward()
        optimizer.step()
        schedule.step()
    return layer.response(LAM).detach()


@pytest.mark.parametrize(("constraint", "high"), [("relu", torch.inf), ("softplus", torch.inf), ("unit", 1)])
def test_a_trained_response_keeps_its_bounds(constraint, high):
    response = train_towards(PolyFilter(Bernstein(2), constraint=constraint), [4.0, 0.0, -4.0])
    assert 0 <= response.min() < 0.1
    assert 0.9 < response.max() <= high


@pytest.mark.parametrize(("constraint", "expected"), [("relu", 0), ("softplus", 0.5), ("unit", 0.5)])
def test_only_relu_is_stuck_at_zero(constraint, expected):
    response = train_towards(PolyFilter(Bernstein(1), init=[0, 0], constraint=constraint), [0.5, 0.5], 300)
    assert (response - expected).abs().max() < 0.02


def test_a_start_outside_the_constraint_is_refused():
    with pytest.raises(ValueError, match="init holds -1"):
        PolyFilter(Bernstein(1), init=[-1, 2], constraint="unit")
    with pytest.raises(ValueError, match="pass constraint=None"):
        BernConv(2, 2, init=Bernstein(10).fit(band_pass()))


@pytest.mark.parametrize("channels", [None, 3, -1])
@pytest.mark.parametrize("basis", [Bernstein(40), Monomial(20)], ids=repr)
def test_coefficients_that_cancel_keep_their_filter_in_a_float32_layer(basis, channels):
    theta, (edge_index, weight), x = basis.fit(comb()), random_graph(12, 30), torch.randn(12, 3)
    lam, vectors = torch.linalg.eigh(dense_laplacian(edge_index, weight, 12))
    expected = vectors @ (basis.response(theta, lam)[:, None] * (vectors.T @ x.double()))
    layer, loaded = PolyFilter(basis, channels, theta), PolyFilter(basis, channels)
    assert_near(layer(x, edge_index, weight), expected, 1e-4)
    loaded.load_state_dict(layer.state_dict())
    for twin in loaded, copy.deepcopy(layer).half().float():
        y = twin(x, edge_index, weight)
        assert y.dtype == torch.float32
        assert_near(y, expected, 1e-4)


def test_ordinary_coefficients_follow_the_layers_dtype():
    layer = PolyFilter(Bernstein(10), init=Bernstein(10).fit(band_pass()))
    assert (layer.theta.dtype, layer.double().half().theta.dtype) == (torch.float32, torch.float16)


def test_a_layer_built_on_the_meta_device_loads():
    trained, x = PolyFilter(Bernstein(3), init=torch.rand(4)), torch.randn(3, 2)
    with torch.device("meta"):
        layer = PolyFilter(Bernstein(3))
    layer.to_empty(device="cpu").load_state_dict(trained.state_dict())
    assert torch.equal(layer(x, P3), trained(x, P3))


def test_casts_and_weight_averaging_leave_the_basis_alone():
    layer, x = PolyFilter(Bernstein(10), init=torch.rand(11)), torch.randn(3, 2)
    expected, average = layer(x, P3), torch.optim.swa_utils.AveragedModel(layer, use_buffers=True)
    for _ in range(50):
        average.update_parameters(layer)
    assert_near(average(x, P3), expected, 1e-6)
    assert_near(layer.type(torch.float64)(x.double(), P3), expected, 1e-6)


class TestCache:
    @pytest.fixture
    def layers(self):
        theta = torch.rand(4)
        return PolyFilter(Bernstein(3), init=theta, cached=True), PolyFilter(Bernstein(3), init=theta)

    def test_is_reused_for_equal_contents(self, layers, monkeypatch):
        x = torch.randn(3, 2)
        first = layers[0](x, P3)
        monkeypatch.delattr("tgx.graph.cache.Laplacian")
        assert torch.equal(layers[0](x, P3.clone()), first)

    def test_is_never_stale(self, layers):
        x, edge_index, weight = torch.randn(4, 2), P3.clone(), torch.ones(4)

        def check(*arguments):
            assert torch.equal(layers[0](*arguments), layers[1](*arguments))

        check(x, edge_index, weight)
        weight.numpy()[:2] = 5  # no version counter sees this
        check(x, edge_index, weight)
        edge_index.numpy()[:] += 1
        check(x, edge_index, weight)
        check(x, edge_index)
        check(torch.randn(5, 2).double(), edge_index)

    def test_trains_after_inference_mode_and_with_learned_weights(self, layers):
        x, weight = torch.randn(3, 2), torch.ones(4, requires_grad=True)
        with torch.inference_mode():
            layers[0](x, P3)
        for given in None, weight, weight:
            inputs = [[layer.theta] + ([] if given is None else [given]) for layer in layers]
            assert_same_with_gradients(layers[0](x, P3, given), inputs[0], layers[1](x, P3, given), inputs[1])


@pytest.mark.parametrize("widths", [(3, 7), (7, 3), (-1, 4)])
@pytest.mark.parametrize("layout", [torch.strided, torch.sparse_coo, torch.sparse_csr])
def test_bern_conv_is_a_linear_map_and_the_filter(widths, layout):
    edge_index, weight = random_graph(NODES, 50)
    layer, x = BernConv(*widths, K=6), torch.randn(NODES, abs(widths[0])).relu()
    layer.theta.data.normal_(), layer.bias.data.normal_()
    y = layer(x if layout == torch.strided else x.to_sparse(layout=layout), edge_index, weight)
    ours = layer.theta, layer.lin.weight, layer.bias
    theta, matrix, bias = exact = [leaf(tensor, torch.float64) for tensor in ours]
    laplacian = dense_laplacian(edge_index, weight, NODES)
    expected = eigen_filter("Bernstein", theta.relu(), laplacian, x.double() @ matrix.T) + bias
    assert_same_with_gradients(y, ours, expected, exact)
    assert list(layer.state_dict()) == ["theta", "bias", "lin.weight"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PolyFilter(Bernstein(2), constraint="abs"), "got 'abs'"),
        (lambda: PolyFilter(Bernstein(2), init=[1, 1]), r"shape \[3\].*got \[2\]"),
        (lambda: PolyFilter(Bernstein(0), init=[torch.nan]), "got nan"),
        (lambda: PolyFilter(Bernstein(2), channels=0), "got 0"),
        (lambda: PolyFilter(Bernstein(2), channels=4)(torch.ones(3, 2), P3), "2 channels.*each of 4"),
        (lambda: PolyFilter(Bernstein(2))(torch.ones(3), P3), r"got \[3\]"),
        (lambda: PolyFilter(Bernstein(2))(torch.ones(3, 1).long(), P3), "int64"),
        (lambda: PolyFilter(Bernstein(2))(torch.ones(4, 1), Laplacian(P3)), "4 nodes.*has 3"),
        (
            lambda: PolyFilter(Bernstein(2))(torch.ones(3, 1), Laplacian(P3), torch.ones(4)),
            "give edge_weight",
        ),
        (lambda: PolyFilter(Bernstein(2))(torch.ones(3, 1), Laplacian(P3).to("meta")), "is on meta"),
        (lambda: BernConv(4, 2)(torch.ones(3, 5), P3), "5 channels.*takes 4"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
