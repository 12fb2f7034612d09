import json
import os
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tgx.models import BernNet, load, save
from tgx.models.registry import MODELS

VERSION_1 = Path(__file__).with_name("version1")
X = torch.tensor([[1.0, 0, 2], [0, -1, 1], [3, 1, 0], [0, 0, 1]])
EDGES = torch.tensor([[0, 1, 2, 2], [1, 2, 1, 3]])


@pytest.fixture
def path(tmp_path):
    save(BernNet(3, 2), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def rewrite(path, arguments=None, **changes):
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    config = json.loads(metadata["config"])
    config["arguments"] |= arguments or {}
    tensors = {key: value.clone() for key, value in load_file(path).items()}
    save_file(tensors, path, metadata | {"config": json.dumps(config)} | changes)


@pytest.mark.parametrize("cls", MODELS.values())
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_round_trip(tmp_path, cls, dtype):
    model = cls(3, 2, hidden_channels=4, dropout=0.25).to(dtype).eval()
    model.class_names = ["007", "naïve"]
    save(model, tmp_path / "model")
    random_state = torch.get_rng_state()
    loaded = load(tmp_path / "model")
    assert torch.equal(torch.get_rng_state(), random_state)
    assert (type(loaded), loaded.dropout, loaded.class_names) == (cls, 0.25, ["007", "naïve"])
    assert [p.requires_grad for p in loaded.parameters()] == [p.requires_grad for p in model.parameters()]
    edges = torch.cat([EDGES, EDGES.flip(0)], 1)
    torch.testing.assert_close(loaded(X.to(dtype), edges), model(X.to(dtype), edges), atol=0, rtol=0)


@pytest.mark.parametrize("name", MODELS)
def test_version_1_files_keep_their_outputs(name):
    model = load(VERSION_1 / f"{name}.safetensors")
    expected = json.loads((VERSION_1 / "outputs.json").read_text())[name]
    torch.testing.assert_close(model(X, EDGES), torch.tensor(expected), atol=1e-4, rtol=1e-4)
    assert model.class_names == ["no", "yes"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "pt"}, "not a tgx model"),
        ({"format_version": "2"}, "version 2.*upgrade"),
        ({"format_version": "one"}, "damaged"),
        ({"model": "os.system"}, "unknown model 'os.system'"),
        ({"config": "{"}, "damaged"),
        ({"config": "[]"}, "damaged"),
        ({"config": "{}"}, "has no 'arguments'"),
        ({"config": "[" * 100_000}, "damaged"),
        ({"arguments": {"hidden_channels": 10**12}}, "shape"),
        ({"arguments": {"in_channels": 10**30}}, "damaged"),
        ({"arguments": {"K": 10**9}}, "K"),
        ({"arguments": {"K": 10**9}, "model": "chebnet"}, "damaged"),
        ({"arguments": {"K": "ten"}}, "damaged"),
        ({"arguments": {"dropout": 0.1}}, "checksum"),
    ],
)
def test_bad_metadata_is_refused(path, changes, message):
    rewrite(path, **changes)
    with pytest.raises(ValueError, match=message) as error:
        load(path)
    assert str(path) in str(error.value)
    assert "\n" not in str(error.value)


def test_damaged_bytes_are_refused(path):
    whole = path.read_bytes()
    for content in b"", whole[:50], whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1]), b"\xff" * 64:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            load(path)


def test_a_pickle_is_refused(path):
    torch.save(BernNet(3, 2).state_dict(), path)
    with pytest.raises(ValueError, match="not a tgx model"):
        load(path)


def test_only_what_would_load_is_saved(path):
    with pytest.raises(TypeError, match="Linear"):
        save(torch.nn.Linear(2, 2), path)
    altered = BernNet(3, 2)
    altered.lin2 = torch.nn.Linear(64, 5)
    with pytest.raises(ValueError, match="lin2"):
        save(altered, path)


def test_a_failed_write_keeps_the_old_file(path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="space"):
        save(BernNet(3, 2), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_permissions_are_those_of_any_new_file(path):
    path.with_name("plain").touch()
    assert path.stat().st_mode == path.with_name("plain").stat().st_mode
