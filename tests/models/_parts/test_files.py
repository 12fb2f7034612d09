import json
import os
import re

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.box_oracles import with_biases
from tests.stored.files import MODELS_1
from tgx._storage import checksum
from tgx.graph import cluster_tree, periodic_grid
from tgx.models import MNN, BernNet, DecoupledNet, load, save
from tgx.models._parts.registry import MODELS

X = torch.tensor([[1.0, 0, 2], [0, -1, 1], [3, 1, 0], [0, 0, 1]])
EDGES = torch.tensor([[0, 1, 2, 2], [1, 2, 1, 3]])


@pytest.fixture
def path(tmp_path):
    save(BernNet(3, 2), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def rewrite(path, arguments=None, tree=None, signed=True, **changes):
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    config = json.loads(metadata["config"])
    config["arguments"] |= arguments or {}
    if tree:
        config["tree"] |= tree
    tensors = {key: value.clone() for key, value in load_file(path).items()}
    metadata |= {"config": json.dumps(config)}
    if signed:  # as if another program had written it
        metadata["crc32"] = checksum(metadata["config"], tensors)
    save_file(tensors, path, metadata | changes)


@pytest.mark.parametrize("cls", [*MODELS.values(), DecoupledNet])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_round_trip(tmp_path, cls, dtype):
    model = cls(3, 2, dropout=0.25).to(dtype).eval()
    model.class_names = ["007", "naïve"]
    save(model, tmp_path / "model")
    random_state = torch.get_rng_state()
    loaded = load(tmp_path / "model")
    assert torch.equal(torch.get_rng_state(), random_state)
    assert (type(loaded), loaded.dropout, loaded.class_names) == (cls, 0.25, ["007", "naïve"])
    assert [p.requires_grad for p in loaded.parameters()] == [p.requires_grad for p in model.parameters()]
    edges = torch.cat([EDGES, EDGES.flip(0)], 1)
    torch.testing.assert_close(loaded(X.to(dtype), edges), model(X.to(dtype), edges), atol=0, rtol=0)


@pytest.mark.parametrize("name", [*sorted(MODELS.keys() - {"deep"}), "decoupled"])
def test_version_1_files_keep_their_outputs(name):
    model = load(MODELS_1 / f"{name}.safetensors")
    expected = json.loads((MODELS_1 / "outputs.json").read_text())[name]
    torch.testing.assert_close(model(X, EDGES), torch.tensor(expected), atol=1e-4, rtol=1e-4)
    assert model.class_names == ["no", "yes"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "pt"}, "not a tgx model"),
        ({"format_version": "99"}, "version 99.*upgrade"),
        ({"format_version": "one"}, "damaged"),
        ({"model": "os.system"}, "unknown model 'os.system'"),
        ({"config": "{"}, "damaged"),
        ({"config": "[]"}, "damaged"),
        ({"config": "{}"}, "checksum"),
        ({"config": "[" * 100_000}, "damaged"),
        ({"arguments": {"hidden_channels": 10**12}}, "shape"),
        ({"arguments": {"in_channels": 10**30}}, "damaged"),
        ({"arguments": {"K": 10**9}}, "K"),
        ({"arguments": {"K": 10**9}, "model": "chebnet"}, "damaged"),
        ({"arguments": {"K": "ten"}}, "damaged"),
        ({"arguments": {"dropout": 0.1}, "signed": False}, "checksum"),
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


TREES = {
    "line": lambda: periodic_grid((16,), 2),
    "rectangle": lambda: periodic_grid((4, 16), (1, 2), boundary="zero"),
    "points": lambda: cluster_tree(torch.rand(29, 2), 4, eta=0.7),
    "ties": lambda: cluster_tree(torch.randint(4, (37, 3)) / 10, 3),
}


@pytest.mark.parametrize(
    ("tree", "options", "dtype", "channel_axis"),
    [
        ("line", {"bias": False, "act": None}, torch.float32, None),
        ("line", {"sharing": "local"}, torch.bfloat16, True),
        ("rectangle", {"sharing": "mixed", "nested": True, "in_channels": 2}, torch.float64, False),
        ("points", {"act": "gelu", "in_channels": 2, "out_channels": 3}, torch.float32, True),
        ("ties", {"nested": True}, torch.float16, None),
    ],
)
def test_multiscale_round_trip(path, tree, options, dtype, channel_axis):
    model = with_biases(MNN(TREES[tree](), 3, 2, **options))
    model.set_normalization(
        *(0.5 + torch.rand(2, model.in_channels)), *(0.5 + torch.rand(2, model.out_channels))
    )
    model.to(dtype).channel_axis = channel_axis
    save(model, path)
    random_state = torch.get_rng_state()
    loaded = load(path)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert loaded.channel_axis is channel_axis
    assert all(parameter.requires_grad for parameter in loaded.parameters())
    v = torch.randn(2, model.in_channels, *model.tree.field_shape).to(dtype)
    torch.testing.assert_close(loaded(v), model(v), atol=0, rtol=0)


def test_a_compressed_matrix_round_trips(path):
    A = torch.randn(29, 29).double()
    save(MNN.from_matrix(A, TREES["points"](), 8), path)
    torch.testing.assert_close(load(path)(torch.eye(29).double()), A.T)


@pytest.mark.parametrize("name", ["mnn_grid", "mnn_nested_grid", "mnn_points"])
def test_version_1_multiscale_files_keep_their_outputs(name):
    model = load(MODELS_1 / f"{name}.safetensors")
    expected = torch.tensor(json.loads((MODELS_1 / "mnn_outputs.json").read_text())[name])
    v = torch.arange(model.in_channels * len(model.tree.point_slot)).square().sin()
    torch.testing.assert_close(model(v.view(1, -1, *model.tree.field_shape)), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("tree", "changes", "message"),
    [
        ("line", {"arguments": {"rank": 10**6}}, "shape"),
        ("line", {"arguments": {"rank": 10**30}}, "damaged"),
        ("line", {"arguments": {"depth": 10**9}}, "depth"),
        ("line", {"arguments": {"depth": 3}}, "missing"),
        ("line", {"arguments": {"act": "gelu"}, "signed": False}, "checksum"),
        ("line", {"arguments": {"act": []}}, "damaged"),
        ("line", {"arguments": {"colour": 1}}, "colour"),
        ("line", {"tree": {"shape": [0]}}, "at least 1"),
        ("line", {"tree": {"shape": [32]}}, "shape"),
        ("line", {"tree": {"shape": [1 << 40]}}, "limit"),
        ("line", {"tree": {"shape": "16"}}, "damaged"),
        ("line", {"tree": {"leaf": [0]}}, "at least 1"),
        ("line", {"tree": {"boundary": None}}, "boundary"),
        ("points", {"tree": {"pos": []}}, "pos"),
        ("points", {"tree": {"pos": [[0, 1], [2]]}}, "damaged"),
        ("points", {"tree": {"pos": [[float("nan")]]}}, "finite"),
        ("points", {"tree": {"pos": "here"}}, "damaged"),
        ("points", {"tree": {"leaf": 0}}, "leaf"),
        ("points", {"tree": {"eta": -1}}, "eta"),
        ("points", {"arguments": {"sharing": "conv"}}, "share"),
    ],
)
def test_a_damaged_multiscale_configuration_is_refused(path, tree, changes, message):
    save(MNN(TREES[tree](), 2, 2), path)
    rewrite(path, **changes)
    with pytest.raises(ValueError, match="is damaged") as error:
        load(path)
    assert re.search(message, str(error.value).removeprefix(str(path)))
    assert "\n" not in str(error.value)


def test_a_damaged_grid_size_is_refused_before_the_grid_is_built(path):
    save(MNN(periodic_grid((8, 8), 1), 2, 2), path)
    rewrite(path, tree={"shape": [64, 64]}, signed=False)
    with (
        torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
        ) as profile,
        pytest.raises(ValueError, match="damaged"),
    ):
        load(path)
    assert max((event.cpu_memory_usage for event in profile.events()), default=0) < 1 << 20
