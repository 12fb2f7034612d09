import numpy as np
import pytest
import torch
from scipy.special import eval_legendre

from tests.oracles import P3, cycle, dense_laplacian, random_graph
from tgx import plot
from tgx.filters import Jacobi, heat
from tgx.graph import Laplacian


def drawn_shares(graph):
    (bars,) = plot.responses({}, graph=graph).axes[1].patches
    return bars.get_data()[:2]


@pytest.mark.parametrize(("nodes", "normalization"), [(100, "sym"), (400, "sym"), (400, "rw"), (100, None)])
def test_histogram_is_that_of_the_eigenvalues(nodes, normalization):
    edge_index, weight = random_graph(nodes, 3 * nodes)
    laplacian = Laplacian(edge_index, weight, nodes, normalization)
    dense = dense_laplacian(edge_index, weight, nodes, normalization and "sym")
    lam = (2 * torch.linalg.eigvalsh(dense) / laplacian.lambda_max).clamp(0, 2)
    state = torch.get_rng_state()
    shares, edges = drawn_shares(laplacian)
    assert torch.equal(state, torch.get_rng_state())
    assert shares.sum() == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(shares.cumsum(), np.histogram(lam, edges)[0].cumsum() / nodes, atol=0.035)


def test_a_long_ring_has_the_arcsine_law():
    shares, edges = drawn_shares(torch.cat([cycle(20_000), cycle(20_000).flip(0)], dim=1))
    np.testing.assert_allclose(shares, np.diff(np.arccos(1 - edges)) / np.pi, atol=0.002)


def test_wanted_is_drawn_and_labels_stay_text():
    figure = plot.responses({"_a": heat(1), r"$\oops$": lambda lam: 0.5}, wanted=heat(2), graph=P3)
    lam, wanted = figure.axes[0].lines[2].get_data()
    np.testing.assert_allclose(wanted, np.exp(-2 * lam), atol=1e-6)
    labels = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert labels == ["_a", r"$\oops$", "wanted", "eigenvalues"]
    figure.draw_without_rendering()


@pytest.mark.parametrize("K", [0, 3])
def test_polynomials_are_the_basis(K):
    figure = plot.polynomials(Jacobi(K, 0, 0))
    for k in range(K + 1):
        lam, values = figure.axes[0].lines[k].get_data()
        np.testing.assert_allclose(values, eval_legendre(k, 1 - lam), atol=1e-12)
    figure.draw_without_rendering()


def test_signals_as_images():
    before = torch.rand(4, 6, requires_grad=True)
    left, right = (ax.images[0] for ax in plot.signals(before, before - 0.5).axes[:2])
    np.testing.assert_allclose([left.get_array(), right.get_array() + 0.5], 2 * [before.detach()], atol=1e-6)
    assert right.norm(0) == 0.5


def test_signals_at_nodes():
    pos, x = np.array([[0, 0], [1, 0], [1, 2]]), torch.tensor([[1.0], [2], [3]])
    edges, nodes = plot.signals(x, 2 * x, pos=pos, edge_index=P3).axes[1].collections
    np.testing.assert_array_equal(edges.get_segments(), [pos[:2], pos[1:]])
    np.testing.assert_array_equal(nodes.get_offsets(), pos)
    assert nodes.get_array().tolist() == [2, 4, 6]


@pytest.mark.filterwarnings("ignore:.*directed")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: drawn_shares(Laplacian(P3, lambda_max=1.5)), r"leaves \[0, 2\]"),
        (lambda: drawn_shares(cycle(5)), "directed"),
        (lambda: drawn_shares(P3[:, :0]), "0 nodes"),
        (lambda: plot.responses({"short": lambda lam: lam[:3]}), r"'short'.*\[3\]"),
        (lambda: plot.signals(np.eye(2), np.eye(3)), r"\[2, 2\] and \[3, 3\]"),
        (lambda: plot.signals(np.eye(2), np.full((2, 2), np.nan)), "after must be finite, got nan"),
        (lambda: plot.signals([1, 2], [1, 2]), r"pos.*\[2\]"),
        (lambda: plot.signals([1, 2], [1, 2], pos=np.eye(3)), r"got \[3, 3\]"),
        (lambda: plot.signals([1, 2], [1, 2], pos=np.eye(2), edge_index=P3), "holds 2"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_response_that_is_not_finite_is_refused():
    with pytest.raises(ValueError, match=r"'inverse' must be finite on .* got inf"):
        plot.responses({"inverse": torch.reciprocal})
