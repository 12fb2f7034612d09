import pytest
import torch

from tests.oracles import dense_laplacian, random_graph
from tgx.nn import FavardFilter


def on_the_graph(layer, adjacency, x):
    """The paper's recurrence, on the features themselves."""
    b = layer.scale.clamp(min=0.01)
    terms = [torch.zeros_like(x), x / b[0]]
    for k in range(1, layer.K + 1):
        terms.append((adjacency @ terms[-1] - layer.shift[k - 1] * terms[-1] - b[k - 1] * terms[-2]) / b[k])
    return sum(theta * term for theta, term in zip(layer.theta, terms[1:], strict=True))


@pytest.mark.parametrize("channels", [None, 3])
@pytest.mark.parametrize("K", [0, 1, 7])
def test_it_is_the_recurrence_on_the_graph(device, K, channels):
    edge_index, weight = random_graph(12, 30)
    layer = FavardFilter(K, channels).double()
    for parameter in layer.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    layer.scale.data[-1] = -1
    x = torch.randn(12, 3, dtype=torch.float64, requires_grad=True)
    leaves = [x, layer.theta, layer.scale, layer.shift][: 4 if K else 3]
    expected = on_the_graph(layer, torch.eye(12) - dense_laplacian(edge_index, weight.double(), 12), x)
    expected_gradients = torch.autograd.grad(expected.square().sum(), leaves)
    lam = torch.linspace(0, 2, 12, dtype=torch.float64)
    response = on_the_graph(layer, (1 - lam).diag(), torch.ones(12, channels or 1).double()).squeeze(1)
    torch.testing.assert_close(layer.response(lam), response)

    y = layer.to(device)(x.to(device), edge_index.to(device), weight.double().to(device))
    torch.testing.assert_close(y.cpu(), expected)
    gradients = torch.autograd.grad(y.square().sum(), leaves)
    torch.testing.assert_close([each.cpu() for each in gradients], list(expected_gradients))


def test_it_starts_all_pass_and_names_a_bad_degree():
    x = torch.randn(12, 2)
    torch.testing.assert_close(FavardFilter(20, 2)(x, *random_graph(12, 30)), x)
    with pytest.raises(ValueError, match="got -1"):
        FavardFilter(-1)


def test_a_basis_that_has_blown_up_is_refused():
    layer = FavardFilter(20)
    layer.scale.data.fill_(0.01)
    layer.theta.data.fill_(1)
    with pytest.raises(FloatingPointError, match=r"scales down to 0\.01"):
        layer(torch.ones(2, 1), torch.tensor([[0, 1], [1, 0]]))
