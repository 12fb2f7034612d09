import json
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch

from tgx.cli import main
from tgx.datasets.nodes.generated import block_graph
from tgx.models import load
from tgx.tasks import classify, predict
from tgx.tasks.nodes import classification, proposals, search, training
from tgx.tasks.nodes.search import HeldOutScore
from tgx.tasks.nodes.settings import DEFAULTS, Settings, resolve
from tgx.tasks.nodes.training import Run

pytestmark = pytest.mark.filterwarnings("ignore:the graph is directed", "ignore:the winner ran out")


@pytest.fixture
def data():
    graph, part = block_graph(90, 0.75), torch.randperm(90) % 3
    return graph.update({"train_mask": part == 0, "val_mask": part == 1, "test_mask": part == 2})


@pytest.fixture
def two_starts(monkeypatch):
    """So that a short search reaches Optuna's trials."""
    monkeypatch.setattr(proposals, "STARTS", [("gcn", {}), ("chebnet", {})])


def choices(result):
    return [replace(trial, seconds=0) for trial in result.trials]


def on_each_epoch(monkeypatch, act):
    epoch = Run.epoch
    monkeypatch.setattr(Run, "epoch", lambda run: (epoch(run), act()))


def test_the_test_labels_change_no_choice(data):
    first = classify(data, model="auto", trials=18, epochs=5)
    data.y = torch.where(data.test_mask, 1 - data.y, data.y)
    second = classify(data, model="auto", trials=18, epochs=5)
    assert {trial.model for trial in first.trials} == DEFAULTS.keys()
    assert choices(first) == choices(second)
    assert torch.equal(first.probabilities, second.probabilities)
    assert first.accuracy == pytest.approx(1 - second.accuracy)
    data.y = torch.where(data.val_mask, 1 - data.y, data.y)
    assert choices(classify(data, model="auto", trials=18, epochs=5)) != choices(first)


def test_the_winner_leads_and_its_flags_repeat_it(data, two_starts, tmp_path, capsys):
    np.savez(file := tmp_path / "graph.npz", **{key: value.numpy() for key, value in data})
    common = ["classify", "--graph", str(file), "--runs", "2", "--json"]
    assert main([*common, "--model", "auto", "--trials", "8", "--epochs", "9", "--directed"]) == 0
    found = json.loads(capsys.readouterr().out)
    values = [trial["validation"] for trial in found["trials"]]
    assert values == sorted(values, reverse=True)
    assert len({trial["flags"] for trial in found["trials"]}) == 8
    assert found["flags"].startswith(f"--model {found['model']} --runs 2 --epochs 9 --directed")
    assert main([*common[:3], "--json", *found["flags"].split()]) == 0
    again = json.loads(capsys.readouterr().out)
    assert again == {key: value for key, value in found.items() if key not in ("flags", "trials")}

    assert main([*common[:3], "--model", "auto", "--trials", "2", "--epochs", "2"]) == 0
    assert "The winner's flags: --model" in capsys.readouterr().out


@pytest.mark.parametrize("runs", [1, 4])
def test_it_ends_on_time_and_uses_the_time(data, two_starts, monkeypatch, runs):
    """By a clock on which an epoch takes a second, so no model can finish."""
    epochs = []
    on_each_epoch(monkeypatch, lambda: epochs.append(1))
    for module in classification, search, training:
        monkeypatch.setattr(module, "perf_counter", lambda: float(len(epochs)))
    result = classify(data, model="auto", minutes=3, runs=runs)
    assert 130 < len(epochs) <= 180
    assert len(result.accuracies) == runs
    assert len(result.trials) > 4
    winner = result.trials[0]
    assert (winner.state, winner.settings["epochs"]) == ("timed out", winner.epochs)
    assert classify(data, model=winner.model, **winner.settings).accuracy == result.accuracies[0]


def test_no_time_still_gives_a_model(data):
    with pytest.warns(UserWarning, match="give more minutes"):
        assert len(classify(data, model="auto", minutes=1e-6, runs=2).accuracies) == 2


@pytest.mark.parametrize(("layers", "first"), [(3.5, ("deep", {"num_layers": 3})), (0.5, ("bernnet", {}))])
def test_a_large_graph_gets_models_that_fit_in_memory(data, monkeypatch, layers, first):
    monkeypatch.setattr(proposals, "MAX_ACTIVATIONS", int(90 * 64 * layers))
    (trial,) = classify(data, model="auto", trials=1, epochs=1).trials
    assert (trial.model, trial.settings) == first


def test_trials_that_fall_behind_are_pruned(data, two_starts, monkeypatch):
    monkeypatch.setattr(proposals, "WARM_UP_EPOCHS", 2)
    monkeypatch.setattr(search, "REPORT_EPOCHS", 2)
    trials = classify(data, model="auto", trials=14, epochs=8).trials
    assert min(trial.epochs for trial in trials if trial.state == "pruned") < 8
    assert trials[0].state == "complete"


@pytest.mark.parametrize("interrupted_at", [3, 6, 14, 27])
def test_an_interrupted_search_keeps_its_leader_and_resumes(
    data, two_starts, monkeypatch, tmp_path, request, interrupted_at
):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    options = {"model": "auto", "trials": 4, "epochs": 6, "runs": 2}
    whole, epochs = classify(data, **options), []

    def interrupt():
        epochs.append(1)
        if len(epochs) == interrupted_at:
            signal.raise_signal(signal.SIGINT)

    on_each_epoch(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        classify(data, checkpoint=tmp_path / "state", save=tmp_path / "model", **options)
    assert predict(load(tmp_path / "model"), data).scored == 30
    resumed = classify(data, checkpoint=tmp_path / "state", **options)
    assert choices(resumed) == choices(whole)
    assert resumed.accuracies == whole.accuracies
    assert torch.equal(resumed.probabilities, whole.probabilities)
    assert len(epochs) == 30  # four trials and one more run, with no epoch done twice
    with pytest.raises(ValueError, match="trials = 4, not 5"):
        classify(data, checkpoint=tmp_path / "state", **options | {"trials": 5})


def test_given_settings_are_kept_and_narrow_the_models(data):
    result = classify(data, model="auto", trials=6, epochs=2, num_layers=1, lr=0.003)
    assert {trial.model for trial in result.trials} == {"deep"}
    assert not any(trial.settings.keys() & {"num_layers", "lr"} for trial in result.trials)
    decoupled = classify(data, model="auto", trials=8, epochs=2, precompute=True)
    assert type(decoupled.model).__name__ == "DecoupledNet"


def test_a_model_that_fails_does_not_end_the_search(data, monkeypatch):
    monkeypatch.setattr(proposals, "STARTS", [("monet", {}), ("gcn", {})])
    data.edge_weight = torch.full((data.num_edges,), 2.0)
    trials = classify(data, model="auto", trials=3, epochs=2).trials
    assert [(trial.model, trial.state) for trial in trials][1:] == [("gcn", "complete"), ("monet", "failed")]
    with pytest.raises(ValueError, match="weight"):
        classify(data, model="auto", trials=3, kernel_size=2)


def test_luck_over_many_epochs_does_not_raise_a_trials_score():
    y, found, best = torch.arange(200) % 4, [], []
    for _ in range(10):
        score, epochs = HeldOutScore(y, "score"), torch.randn(50, 200, 4)
        found.append([score.add(logits) for logits in epochs][-1])
        best.append((epochs.argmax(2) == y).float().mean(1).max())
    assert np.mean(found) == pytest.approx(0.25, abs=0.025)
    assert np.mean(best) > 0.3


def test_every_start_and_choice_is_a_valid_setting():
    for model, changes in proposals.STARTS:
        assert changes.items() <= resolve(model, "", "", Settings(**changes)).items()
    for name, values in proposals.CHOICES.items():
        for value in values:
            Settings(**{name: value}).check()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "gcn", "minutes": 1}, "for the model auto"),
        ({"minutes": 1, "trials": 2}, "minutes or trials, not both"),
        ({"minutes": 0}, "minutes must be positive"),
        ({"num_layers": 2, "gamma": 1}, "no model has all of the settings"),
        ({"plot": "filter.png"}, "no filter to plot"),
        ({"direction": "along"}, "needs directed"),
    ],
)
def test_bad_options_are_refused_before_training(data, options, message, monkeypatch):
    monkeypatch.delattr(Run, "epoch")
    with pytest.raises(ValueError, match=message):
        classify(data, **{"model": "auto"} | options)
