import pytest
import torch
from torch_geometric.data import Data

from tests.oracles import P3, cycle
from tgx.graph import Eigenbasis, Laplacian, coarsen


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value] * bool(value.dim())  # a flag stays on the host
    parts = value if isinstance(value, tuple) else getattr(value, "__dict__", {}).values()
    return [tensor for part in parts for tensor in tensors_in(part)]


@pytest.mark.filterwarnings("ignore:the graph is directed")
@pytest.mark.parametrize("method", ["cuda", "cpu"])
def test_prepared_graphs_follow_their_data(method, monkeypatch):
    data = Data(
        laplacian=Laplacian(cycle(4)),
        basis=Eigenbasis.concatenate([Eigenbasis(P3, k=2)] * 2),
        levels=[coarsen(P3, pos=torch.rand(3, 2))],
    )
    # The meta device stands in for the other side, so that this runs with no GPU.
    move = torch.Tensor.to
    monkeypatch.setattr(torch.Tensor, "to", lambda t, to, **_: move(t, "meta") if to.type == method else t)
    moved = getattr(data, method)()
    for prepared in moved.laplacian, moved.basis, *moved.levels:
        assert {tensor.device.type for tensor in tensors_in(prepared)} == {"meta"}


def test_detaching_a_data_detaches_its_laplacian():
    data = Data(laplacian=Laplacian(P3, torch.ones(4, requires_grad=True)))
    assert any(tensor.requires_grad for tensor in tensors_in(data.laplacian))
    assert not any(tensor.requires_grad for tensor in tensors_in(data.detach().laplacian))
