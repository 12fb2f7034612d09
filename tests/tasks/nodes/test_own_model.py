import pytest
import torch
from torch_geometric.nn import GraphSAGE, SAGEConv

from tgx.datasets.nodes.generated import block_graph
from tgx.models import BernNet, DeepSpectralNet, load
from tgx.nn import ChebConv
from tgx.tasks import classify, predict


@pytest.fixture
def data():
    return block_graph(200, 0.95)


def sage(in_channels, out_channels):
    return GraphSAGE(in_channels, 16, 2, out_channels, norm="batch_norm")


def lazy(_, out_channels):
    return SAGEConv(-1, out_channels)


@pytest.mark.parametrize("build", [sage, lazy])
def test_it_learns_and_takes_the_raw_graph_afterwards(data, build, tmp_path):
    data.x = data.x * torch.logspace(-3, 3, 16) - 50
    data.edge_index = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    result = classify(data, model=build, epochs=40, runs=2)
    assert result.accuracy > 0.85  # the features alone allow 0.7
    assert isinstance(result.model.module, GraphSAGE | SAGEConv)
    torch.save(result.model, tmp_path / "model")
    kept = torch.load(tmp_path / "model", weights_only=False)
    torch.testing.assert_close(kept(data.x, data.edge_index).softmax(1), result.probabilities)
    assert predict(result.model, data).left_out == 160
    assert classify(data, model=build, epochs=40, runs=2).accuracies == result.accuracies


def test_sparse_features_arrive_dense(data):
    data.x = (data.x > 1.3).float().to_sparse()
    assert classify(data, model=lazy, epochs=40).accuracy > 0.7


def test_one_of_tgxs_classes_trains_as_under_its_name_and_can_be_saved(data, tmp_path):
    own = classify(data, model=BernNet, epochs=5, weight_decay=0, save=tmp_path / "model")
    assert torch.equal(own.probabilities, classify(data, epochs=5, weight_decay=0).probabilities)
    assert isinstance(load(tmp_path / "model"), BernNet)


def test_edge_weights_are_passed_on_or_refused(data):
    def build(in_channels, out_channels):
        return ChebConv(in_channels, out_channels, 2)

    plain = classify(data, model=build, epochs=2)
    data.edge_weight = 1.0 + data.edge_index.sum(0) % 5
    assert not torch.allclose(classify(data, model=build, epochs=2).probabilities, plain.probabilities)
    for ignoring in lazy, sage:
        with pytest.raises(ValueError, match="takes no edge_weight"):
            classify(data, model=ignoring)


def test_a_checkpoint_belongs_to_one_network(data, tmp_path):
    first, again = (classify(data, model=lazy, epochs=3, checkpoint=tmp_path / "state") for _ in range(2))
    assert torch.equal(first.probabilities, again.probabilities)
    with pytest.raises(ValueError, match="checkpoint of a job with network"):
        classify(data, model=sage, epochs=3, checkpoint=tmp_path / "state")


def test_mistakes_are_named(data, tmp_path):
    shared = sage(16, 2)
    for options, kind, message in [
        ({"model": shared}, TypeError, "function that builds a new module"),
        ({"model": lambda *_: 3}, TypeError, "must return a torch Module"),
        ({"model": lambda *_: shared}, ValueError, "same parameters twice"),
        ({"model": lambda *_: torch.nn.ReLU()}, ValueError, "no parameters"),
        ({"model": lambda i, _: sage(i, 5)}, ValueError, r"here \[200, 2\], not \[200, 5\]"),
        ({"model": sage, "save": tmp_path / "model"}, ValueError, "cannot hold a module of your own"),
        ({"model": lambda *sizes: DeepSpectralNet(*sizes, directed=True)}, ValueError, "pass directed=True"),
        ({"model": sage, "K": 3}, ValueError, "your own has no setting K"),
        ({"model": sage, "precompute": True}, ValueError, "precompute needs"),
    ]:
        with pytest.raises(kind, match=message):
            classify(data, **options)
