import pytest
import torch
from torch_geometric.data import Data

from tests.oracles import random_graph
from tgx.tasks import classify, predict


@pytest.mark.parametrize(
    ("density", "convert"),
    [(0.1, torch.Tensor.bool), (0.5, torch.Tensor.long), (0.5, torch.Tensor.requires_grad_)],
)
def test_features_of_any_kind_train_like_constant_floats(density, convert):
    x, graph = (
        (torch.rand(20, 30) < density).float(),
        {"edge_index": random_graph(20, 30)[0], "y": torch.arange(20) % 2},
    )
    results = [classify(Data(x=features, **graph), epochs=3) for features in (x, convert(x.clone()))]
    assert torch.equal(results[0].probabilities, results[1].probabilities)


def test_a_list_of_graphs_is_named():
    with pytest.raises(TypeError, match=r"dataset\[0\], not a list"):
        classify([Data()])


def test_masks_and_labels_that_would_mislead_are_named():
    data = Data(x=torch.randn(20, 3), edge_index=random_graph(20, 30)[0], y=torch.arange(20) % 2)
    data.train_mask = torch.arange(20) < 10
    data.val_mask = data.test_mask = ~data.train_mask
    with pytest.raises(ValueError, match="10 test nodes of the public split are also validation"):
        classify(data)
    model = classify(data, split="random", epochs=1).model
    data.train_mask = torch.arange(10)
    with pytest.raises(ValueError, match=r"train_mask.*20 nodes, got \[10\]"):
        classify(data)
    del data.train_mask, data.val_mask  # a random split would train on the test nodes
    with pytest.raises(ValueError, match="no train_mask, val_mask"):
        classify(data)
    data.y += 1
    with pytest.raises(ValueError, match="y holds 2"):
        predict(model, data)
