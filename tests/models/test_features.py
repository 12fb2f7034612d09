import pytest
import torch

from tgx._ops.sparse.features import SparseFeatures, dropout, linear


@pytest.mark.parametrize("density", [0, 0.3])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
def test_linear_equals_the_dense_one_after_dropout(device, density, dtype, tolerance):
    x = (torch.randn(13, 21) * (torch.rand(13, 21) < density)).to(device, dtype)
    layer = torch.nn.Linear(21, 5).to(device, dtype)
    sparse = dropout(SparseFeatures.from_tensor(x), 0.5, True)
    grad = torch.randn(13, 5).to(x)
    results = [
        (y, *torch.autograd.grad(y, list(layer.parameters()), grad))
        for y in (linear(layer, sparse), layer(sparse.to_tensor().to_dense()))
    ]
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("p", [0.1, 0.9])
def test_dropout_has_its_rate_and_keeps_the_mean(p):
    y = dropout(torch.ones(100_000), p, True)
    assert (y == 0).float().mean().item() == pytest.approx(p, abs=0.005)
    assert y.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
