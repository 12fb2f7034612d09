"""The job's runs, and what its files keep. A version 1 file is made here by taking out what it lacked."""

import json
from unittest.mock import patch

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests import jobs
from tgx._storage import checksum
from tgx.datasets.nodes.generated import block_graph
from tgx.models import load
from tgx.tasks import classify, predict
from tgx.tasks.checkpoints import CHECKPOINT, Checkpoint
from tgx.tasks.nodes import classification, splitting
from tgx.tasks.nodes.job import NodeJob

pytestmark = pytest.mark.filterwarnings("ignore:the graph is directed", "ignore:the model has no record")


def test_too_many_runs_are_refused_and_no_split_is_drawn_early(monkeypatch):
    with pytest.raises(ValueError, match="from 1 to 10,000, not 1000000000"):
        jobs.classify(runs=10**9)
    monkeypatch.setattr(classification, "train_runs", lambda *_: 1 / 0)
    with (
        patch.object(splitting, "split_nodes", wraps=splitting.split_nodes) as draw,
        pytest.raises(ZeroDivisionError),
    ):
        jobs.classify(runs=10_000)
    assert draw.call_count < 5


def test_a_later_runs_split_is_checked_before_training(monkeypatch):
    monkeypatch.delattr(classification, "train_runs")
    data, part = block_graph(30, 0.8), (torch.arange(30)[:, None] + torch.arange(4)) % 3
    data.train_mask, data.val_mask, data.test_mask = part == 0, part == 1, part == 2
    with pytest.raises(ValueError, match="at most 4 runs"):
        classify(data, runs=5)
    data.test_mask[:, 3] = data.val_mask[:, 3]
    with pytest.raises(ValueError, match="also validation nodes"):
        classify(data, runs=4)


def test_a_resumed_job_takes_the_settings_that_are_left_out_from_its_checkpoint(tmp_path):
    first = jobs.classify(checkpoint=tmp_path / "state", lr=0.03, normalize="rows")
    assert jobs.classify(checkpoint=tmp_path / "state").settings == first.settings


def train_as_version_1(data, file, **options):
    """Leaves the checkpoint of the third epoch, and gives the finished result."""
    settle, write, contents = NodeJob.settle, Checkpoint.save, []
    old = {"guarded": False, "source_degrees": options.get("directed", False)}

    def write_without_new_keys(self, state):
        self.job = {
            key: value for key, value in self.job.items() if key not in (*old, "select", "consistency")
        }
        write(self, state)
        contents.append(file.read_bytes())

    with (
        patch.object(NodeJob, "settle", lambda self, _: settle(self, old)),
        patch.object(Checkpoint, "save", write_without_new_keys),
        patch("tgx.tasks.checkpoints.CHECKPOINT", CHECKPOINT._replace(version=1)),
    ):
        result = classify(data, checkpoint=file, checkpoint_seconds=0, **options)
    file.write_bytes(contents[2])
    return result


@pytest.mark.parametrize("choice", [{}, {"precompute": True}, {"model": "chebnet"}], ids=str)
def test_a_directed_model_keeps_the_operator_that_it_began_with(choice, tmp_path):
    data, options = block_graph(40, 0.8), {"epochs": 6, "K": 3, "directed": True} | choice
    data.edge_index = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    old = train_as_version_1(data, tmp_path / "state", **options)
    resumed = classify(data, checkpoint=tmp_path / "state", save=tmp_path / "old", **options)
    new = classify(data, save=tmp_path / "new", **options)
    assert torch.equal(resumed.probabilities, old.probabilities)
    assert not torch.allclose(new.probabilities, old.probabilities, atol=1e-3)
    for name, result in {"old": old, "new": new}.items():
        assert load(tmp_path / name).source_degrees == (name == "old")
        torch.testing.assert_close(predict(tmp_path / name, data).probabilities, result.probabilities)


def test_a_version_1_job_goes_on_with_its_rounded_features_and_its_masks(tmp_path):
    data = block_graph(40, 0.8)
    data.train_mask = torch.arange(40) < 20
    data.val_mask = data.test_mask = ~data.train_mask
    times = 1_700_000_000 + 100 * data.x.double()
    with pytest.warns(UserWarning, match="too kind"):
        old = train_as_version_1(data.update({"x": times.float()}), tmp_path / "state", epochs=6)
    with pytest.warns(UserWarning, match="too kind"):
        resumed = classify(data.update({"x": times}), epochs=6, checkpoint=tmp_path / "state")
    assert torch.equal(resumed.probabilities, old.probabilities)


def test_a_version_1_model_rounds_its_features_as_it_did(tmp_path):
    data, file = block_graph(40, 0.8), tmp_path / "model"
    data.x = (1_700_000_000 + 100 * data.x.double()).round()
    classify(data, epochs=2, save=file)
    new_keys = ("seen_nodes", "mean_remainder", "low", "high", "rounds_first")
    state = {key: value.clone() for key, value in load_file(file).items() if not key.endswith(new_keys)}
    with safe_open(file, "pt") as opened:
        metadata = opened.metadata()
    config = {key: json.loads(metadata["config"])[key] for key in ("arguments", "class_names")}
    config = json.dumps(config | {"preprocessing": {"normalize": "standard", "undirected": True}})
    save_file(
        state, file, metadata | {"format_version": "1", "config": config, "crc32": checksum(config, state)}
    )
    data.x[0, 0] = 999999
    expected = (data.x.float() - state["preprocessing.mean"]) / state["preprocessing.std"]
    torch.testing.assert_close(load(file).prepare(data.x, data.edge_index)[0], expected)
    assert not load(file).source_degrees
    assert (predict(file, data).scored, predict(file, data).left_out) == (40, None)
