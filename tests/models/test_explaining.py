import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.utils import to_undirected

from tests.oracles import assert_near, random_graph
from tgx.tasks import classify


def test_a_trained_model_keeps_masks_on_the_callers_edges():
    x, edge_index = torch.randn(12, 4), to_undirected(random_graph(12, 20)[0])
    model = classify(
        Data(x=x, edge_index=edge_index, y=torch.arange(12) % 2), model="chebnet", epochs=2
    ).model
    mask, outputs = torch.randn(edge_index.size(1)), []
    for order in torch.arange(len(mask)), torch.randperm(len(mask)):
        set_masks(model, mask[order], edge_index[:, order])
        outputs.append(model(x, edge_index[:, order]))
    assert_near(*outputs, 1e-5)
    with pytest.raises(ValueError, match="to_undirected"):
        model(x, edge_index[:, edge_index[0] < edge_index[1]])
