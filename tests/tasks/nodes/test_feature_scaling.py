import numpy as np
import pytest
import torch

from tgx.datasets import load_dataset, read_graph
from tgx.datasets.nodes.generated import block_graph
from tgx.models import load
from tgx.tasks import classify, predict
from tgx.tasks.nodes.feature_scaling import default_normalization
from tgx.tasks.nodes.splitting import split_nodes


def amounts(per_row, columns, low=2, high=1002, count=600):
    places = torch.rand(count, columns).argsort(1)[:, :per_row]
    return torch.zeros(count, columns).scatter(1, places, torch.empty(count, per_row).uniform_(low, high))


def guess(x, y):
    return default_normalization(x, y, split_nodes(None, y, "random", 0, 0))


def separable(kind):
    """A graph whose features give away the class, with every fifth pair of nodes a test pair."""
    data, part = block_graph(200, 0.7, degree=4), torch.arange(200) // 2 % 5
    data.train_mask, data.val_mask, data.test_mask = part < 3, part == 3, part == 4
    if kind == "standard":
        data.x = torch.cat([2 * data.y[:, None] + 0.2 * torch.randn(200, 1), torch.randn(200, 2)], 1)
    else:
        rate = 0.3 * (torch.arange(60) % 2 != data.y[:, None])
        data.x = torch.poisson(rate).clamp(max=1 if kind == "none" else 99)
    return data


@pytest.mark.parametrize("kind", ["standard", "none", "rows"])
@pytest.mark.parametrize("node", [0, 6, 8], ids=["training", "validation", "test"])
def test_one_wild_value_does_not_spoil_the_other_nodes(kind, node):
    data, others = separable(kind), torch.arange(200) != node
    data.x[node, 0] = 999999
    result = classify(data, epochs=80)
    assert result.settings["normalize"] == kind
    assert (result.probabilities.argmax(1) == data.y)[others].float().mean() > 0.99


@pytest.mark.parametrize("kind", ["standard", "none", "rows"])
def test_nor_does_one_that_a_saved_model_meets(kind, tmp_path):
    data = separable(kind)
    expected = classify(data, epochs=80, save=tmp_path / "model").probabilities.argmax(1)
    data.x[8, 0] = 999999
    for logits in (
        predict(tmp_path / "model", data).probabilities,
        load(tmp_path / "model")(data.x, data.edge_index),
    ):
        assert torch.equal(logits.argmax(1)[torch.arange(200) != 8], expected[torch.arange(200) != 8])


@pytest.mark.parametrize(
    "wild", [[-9999.0] * 30, [10.0**power for power in range(3, 11)]], ids=["code", "eight"]
)
def test_nor_do_many(wild):
    data, order = separable("standard"), torch.randperm(200)
    data.x[order[: len(wild)], 0] = torch.tensor(wild)
    is_right = classify(data, epochs=80).probabilities.argmax(1) == data.y
    assert is_right[order[len(wild) :]].float().mean() > 0.95


def test_amounts_are_not_erased():
    data = block_graph(600, 0.5).update({"x": amounts(1, 10)})
    data.y = (data.x.sum(1) > 500).long()
    accuracies = [classify(data, epochs=60, normalize=each).accuracy for each in (None, "standard")]
    assert accuracies[0] == accuracies[1] > 0.8


@pytest.mark.parametrize("shape", [(3, 40), (1, 150), (10, 120), (1, 10, 1e-4, 1e-3)])
def test_amounts_of_other_shapes_are_kept_too(shape):
    x = amounts(*shape)
    assert guess(x, (x.sum(1) > x.sum(1).median()).long()) == "standard"


def test_an_amount_that_some_nodes_lack_does_not_swamp_their_categories():
    x = torch.cat([torch.eye(30)[torch.randint(30, (600,))], amounts(1, 2)[:, :1]], 1)
    assert default_normalization(x) == "standard"


@pytest.mark.parametrize("vocabulary", [80, 1000])
def test_documents_of_any_length_are_scaled_by_rows(vocabulary):
    y = torch.arange(600) % 3
    topics = torch.rand(3, vocabulary) ** 3 / torch.arange(5, vocabulary + 5)
    lengths = vocabulary / 10 * (0.7 * torch.randn(600, 1) + 0.1 * y[:, None]).exp()
    counts = torch.poisson(lengths * (topics / topics.sum(1, keepdim=True))[y])
    assert guess(counts, y) == "rows"


def test_weighted_words_are_scaled_by_rows(real_data):
    data = load_dataset("Cora", real_data("planetoid"))
    rarity = (len(data.x) / data.x.sum(0).clamp(min=1)).log()
    for weights in torch.randint_like(data.x, 1, 6), rarity, torch.randint(1, 100, (len(data.x), 1)):
        assert guess(data.x * weights, data.y) == "rows"


@pytest.mark.parametrize("precompute", [False, True])
def test_times_are_centred_before_they_are_rounded(precompute, tmp_path):
    seconds, edges = torch.randint(60, (200, 1)), block_graph(200, 0.5).edge_index
    np.savez(tmp_path / "graph.npz", x=1_700_000_000 + seconds, edge_index=edges, y=seconds >= 30)
    data, options = read_graph(tmp_path / "graph.npz"), {"epochs": 30, "K": 1, "precompute": precompute}
    result = classify(data, save=tmp_path / "model", **options)
    near_zero = classify(data.clone().update({"x": seconds.float()}), **options)
    assert result.accuracy > 0.85
    for probabilities in [
        near_zero.probabilities,
        load(tmp_path / "model").float()(data.x, edges).softmax(1),
        predict(tmp_path / "model", data).probabilities,
        predict(tmp_path / "model", data.update({"x": data.x.long()})).probabilities,
    ]:
        torch.testing.assert_close(probabilities, result.probabilities, atol=1e-4, rtol=0)
