import pytest
import torch

from tgx._ops import dense


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("widths", [(1, 1), (1, 9), (9, 1), (5, 5), (3, 20), (20, 3), (130, 140)])
def test_gram_on_every_route(widths, dtype, monkeypatch):
    monkeypatch.setattr(dense, "MIN_CONVOLUTION_WORK", 0)
    monkeypatch.setattr(dense, "MIN_ROWS_PER_THREAD", 4)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    left, right = (torch.randn(103, width, dtype=dtype) for width in widths)
    expected = left.double().T @ right.double()
    torch.testing.assert_close(dense.gram(left, right).double(), expected, rtol=0, atol=1e-4)
