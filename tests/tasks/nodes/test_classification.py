import csv
import inspect
import json

import pytest
import torch
from torch_geometric.data import Data

from tgx.datasets import load_dataset
from tgx.datasets.nodes.generated import block_graph
from tgx.models import DecoupledNet, load
from tgx.models._parts.registry import MODELS
from tgx.tasks import classify, predict
from tgx.tasks.nodes import classification
from tgx.tasks.nodes.feature_scaling import default_normalization
from tgx.tasks.nodes.settings import DEFAULTS, PRESETS, Settings, resolve
from tgx.tasks.nodes.splitting import split_nodes


@pytest.fixture
def data():
    return block_graph(200, 0.95)


def test_every_model_has_defaults():
    assert DEFAULTS.keys() == MODELS.keys()


@pytest.mark.parametrize("model", MODELS)
def test_a_class_and_its_job_have_the_same_defaults(model):
    choices = [(MODELS[model], False)] + [(DecoupledNet, True)] * hasattr(MODELS[model], "response")
    for cls, precompute in choices:
        settings, arguments = (
            resolve(model, "", "", Settings(), precompute),
            inspect.signature(cls).parameters,
        )
        shared = settings.keys() & arguments.keys()
        assert shared
        assert {name: settings[name] for name in shared} == {name: arguments[name].default for name in shared}


def test_every_preset_is_valid():
    for model, rows in json.loads(PRESETS.read_text()).items():
        for preset in rows.values():
            assert preset.items() <= resolve(model, "", "", Settings(**preset)).items()


def test_settings_go_over_presets_and_presets_over_defaults():
    settings = resolve("bernnet", "Texas", "dense", Settings(weight_decay=0))
    wanted = {"lr": 0.05, "filter_lr": 0.002, "weight_decay": 0, "K": 10, "normalize": "rows"}
    assert wanted.items() <= settings.items()
    rates = [resolve("bernnet", "Cora", split, Settings())["filter_dropout"] for split in ("dense", "public")]
    assert rates == [0, 0.8]


@pytest.mark.parametrize("model", MODELS)
def test_learns_and_its_file_predicts_the_same(data, model, tmp_path):
    data.x = data.x * torch.logspace(-3, 3, 16) - 50  # signed, and on many scales
    data.edge_index = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    result = classify(data, model=model, epochs=40, save=tmp_path / "model")
    assert min(result.accuracy, result.roc_auc) > 0.85  # the features alone allow 0.7
    torch.testing.assert_close(predict(tmp_path / "model", data).probabilities, result.probabilities)
    logits = load(tmp_path / "model")(data.x, data.edge_index)
    torch.testing.assert_close(logits.softmax(1), result.probabilities)


def test_only_word_counts_are_normalised_by_rows():
    assert default_normalization(torch.eye(30)) == "none"
    words = 3 * torch.eye(30)
    assert default_normalization(words) == "rows"
    for other in -words, torch.rand(30, 3), torch.cat([words, 1e5 * torch.rand(30, 1)], 1):
        assert default_normalization(other) == "standard"


def test_sparse_and_dense_features_train_alike(data):
    data.x = 2.0 * (data.x > 1.3)
    dense = classify(data, epochs=5, device="cpu")
    sparse = classify(data.update({"x": data.x.to_sparse()}), epochs=5, device="cpu")
    assert dense.settings["normalize"] == "rows"
    torch.testing.assert_close(sparse.probabilities, dense.probabilities)


def test_the_seed_alone_decides_the_result(data):
    state = torch.get_rng_state()
    first = classify(data, epochs=3, device="cpu").probabilities
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(5)
    assert torch.equal(classify(data, epochs=3, device="cpu").probabilities, first)
    assert not torch.equal(classify(data, epochs=3, device="cpu", seed=1).probabilities, first)


def test_test_labels_reach_only_the_score(data):
    part = torch.arange(200) // 2 % 4
    data.train_mask, data.val_mask, data.test_mask = part < 2, part == 2, part == 3
    honest = classify(data, epochs=10, runs=3, device="cpu")
    data.y = data.y.where(~data.test_mask, 1 - data.y)
    flipped = classify(data, epochs=10, runs=3, device="cpu")
    assert honest.split == "public"
    assert torch.equal(flipped.probabilities, honest.probabilities)
    assert flipped.accuracy == pytest.approx(1 - honest.accuracy)


def test_the_random_split_tests_small_classes_and_skips_unlabelled_nodes():
    y = torch.tensor([0] * 90 + [1] * 10 + [-1] * 5)
    parts = split_nodes(Data(y=y), y, "random", 0, 0)
    assert [y[nodes].bincount().tolist() for nodes in parts] == [[54, 6], [18, 2], [18, 2]]
    assert torch.cat(parts).sort().values.tolist() == list(range(100))


def test_direction_is_kept_on_request(data):
    both = classify(data, epochs=3, device="cpu").probabilities
    data.edge_index = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    torch.testing.assert_close(classify(data, epochs=3, device="cpu").probabilities, both)
    with pytest.warns(UserWarning, match="directed"):
        assert not torch.allclose(classify(data, epochs=3, device="cpu", directed=True).probabilities, both)


def test_predictions_keep_names_and_defuse_formulas(data, tmp_path):
    data.node_names = ["007", "=1+1", 'a,"b"\nc', "-5", "-A1", *map(str, range(195))]
    data.class_names = ["01", "@é"]
    result = classify(data, epochs=10, predictions=tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["node"] for row in rows[:5]] == ["007", "'=1+1", 'a,"b"\nc', "-5", "'-A1"]
    assert [row["class"] for row in rows] == [["01", "'@é"][k] for k in result.probabilities.argmax(1)]


def test_predict_matches_labels_by_name(data):
    data.class_names = ["a", "b"]
    model = classify(data, epochs=10).model
    expected = predict(model, data)
    data.class_names, data.y = ["b", "a"], 1 - data.y
    assert predict(model, data).accuracy == expected.accuracy
    assert predict(model, data).roc_auc == expected.roc_auc
    del data.y
    assert predict(model, data).accuracy is None


def test_divergence_is_an_error(data):
    with pytest.raises(FloatingPointError, match="diverged"):
        classify(data, lr=1e30, epochs=5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "gat"}, "unknown model 'gat'"),
        ({"model": "gcn", "K": 3}, "no setting K"),
        ({"model": "gcn", "plot": "x.png"}, "cannot plot GCN"),
        ({"split": "public"}, "no public split"),
        ({"split": "other"}, "unknown split 'other'"),
        ({"runs": 0}, "runs"),
        ({"partition": "other"}, "unknown partition"),
        ({"seed": -1}, "seed"),
        ({"lr": float("nan")}, "lr.*nan"),
        ({"device": "cuda:99"}, "CUDA"),
        ({"device": "gpu"}, "unknown device 'gpu'"),
        ({"plot": "x.txt"}, "png"),
        ({"save": "."}, "a folder"),
        ({"save": "absent/x"}, "no folder"),
        ({"save": "x", "predictions": "./x"}, "two outputs"),
    ],
)
def test_mistakes_are_caught_before_training(data, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(classification, "train_runs")
    with pytest.raises((ValueError, OSError), match=message):
        classify(data, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.full((200, 2), torch.nan)}, "NaN"),
        ({"x": torch.ones(200)}, r"\[200\]"),
        ({"y": torch.zeros(200, dtype=torch.int64)}, "2 classes"),
        ({"y": torch.rand(200)}, "integer"),
        ({"y": torch.arange(200)}, "3 labelled nodes"),
        ({"y": torch.arange(200) % 2 * 10**12}, "largest label"),
        ({"edge_index": torch.tensor([[0], [200]])}, "index 200"),
    ],
)
def test_bad_graphs_are_refused(data, change, message):
    with pytest.raises(ValueError, match=message):
        classify(data.update(change), epochs=1)


def test_cora(real_data):
    assert classify(load_dataset("Cora", real_data("planetoid")), split="dense", epochs=120).accuracy > 0.85
