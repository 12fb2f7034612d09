import numpy as np
import pytest
import torch

from tgx.graph import cluster_tree
from tgx.models import MNN, load
from tgx.tasks import predict_operator, train_operator
from tgx.tasks.fields.input_range import check_inputs, describe_inputs

SMALL = {"rank": 2, "depth": 1, "steps": 3, "device": "cpu"}
DRAWS = {
    "normal": lambda count: torch.randn(count, 1, 64),
    "mask": lambda count: torch.rand(count, 1, 64).round(),
    "kelvin": lambda count: 290 + torch.randn(count, 1, 64),
    "sparse": lambda count: (torch.rand(count, 1, 64) < 0.02) * torch.rand(count, 1, 64),
    "lognormal": lambda count: torch.randn(count, 1, 64).mul(2).exp(),
    "cauchy": lambda count: torch.empty(count, 1, 64).cauchy_(),
    "amplitudes": lambda count: torch.randn(count, 1, 64) * torch.randn(count, 1, 1).exp(),
}


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize("count", [40, 400])
def test_fresh_samples_pass_and_another_unit_does_not(kind, count):
    described, fresh = describe_inputs(DRAWS[kind](count)), DRAWS[kind](2000)
    for batch in fresh, *fresh[:50].split(1):
        check_inputs(batch, described)
    with pytest.raises(ValueError, match="far out of range"):
        check_inputs(1000 * fresh[:20], described)


@pytest.mark.parametrize(
    ("kind", "spoil", "cause"),
    [
        ("mask", lambda x: 255 * x[:1], "from 0 to 255 in sample 0.* from 0 to 1"),
        ("mask", lambda x: 2 * x - 1, "from -1 to 1 in sample 0.* from 0 to 1"),
        ("mask", lambda x: x / 255, "varies by at most 0.00392"),
        ("kelvin", lambda x: x - 273.15, "far out of range"),
        ("normal", lambda x: x.index_put_(tuple(torch.tensor([3, 0, 5])), torch.tensor(-9999.0)), "sample 3"),
    ],
)
def test_inputs_far_from_the_training_data_are_refused_unless_forced(kind, spoil, cause, tmp_path):
    x = DRAWS[kind](100)
    train_operator(data=(x, x), out=tmp_path / "model", **SMALL)
    far = spoil(DRAWS[kind](10))
    with pytest.raises(ValueError, match=f"{cause}.*--force"):
        predict_operator(tmp_path / "model", far, out=tmp_path / "y.npy")
    assert not (tmp_path / "y.npy").exists()
    forced = predict_operator(tmp_path / "model", far, force=True, device="cpu")
    assert torch.equal(forced, load(tmp_path / "model")(far))


def test_a_channel_that_was_constant_must_stay_so():
    x = torch.stack([torch.randn(40, 16), torch.full((40, 16), 0.01)], 1)
    model = train_operator(data=(x, x[:, 0]), **SMALL).model
    assert predict_operator(model, x.double()).shape == (40, 16)
    x[:, 1] = 0.02
    with pytest.raises(ValueError, match="channel 1 of x"):
        predict_operator(model, x)


def test_inputs_that_were_rounded_too_soon_are_refused():
    x = 1.7e9 + 100 * torch.randn(40, 16).double()
    model = train_operator(data=(x, x - 1.7e9), **SMALL).model
    assert predict_operator(model, x).dtype == torch.float32
    with pytest.raises(ValueError, match="float32, which is too coarse"):
        predict_operator(model, x.float())


@pytest.mark.parametrize(
    ("origin", "store"),
    [(0, torch.clone), (0, torch.Tensor.float), (0, lambda pos: pos.round(decimals=4)), (5.4e6, torch.clone)],
)
def test_points_are_matched_by_position(origin, store, tmp_path):
    pos, x, order = origin + torch.rand(40, 2).double(), torch.randn(3, 2, 40), torch.randperm(40)
    model = MNN(cluster_tree(pos, 8), 2, 1, in_channels=2, out_channels=3)
    np.savez(tmp_path / "x.npz", x=x[..., order], pos=store(pos[order]))
    wanted = model(x)[..., order]
    torch.testing.assert_close(predict_operator(model, tmp_path / "x.npz"), wanted)
    torch.testing.assert_close(predict_operator(model, x[0, :, order], pos=store(pos[order])), wanted[0])


def test_coordinates_too_coarse_to_match_serve_only_in_the_models_order():
    pos, x = 5.4e6 + torch.rand(40, 2).double(), torch.randn(3, 40)
    model = MNN(cluster_tree(pos, 8), 2, 1)
    torch.testing.assert_close(predict_operator(model, x, pos=pos.float()), model(x))
    with pytest.raises(ValueError, match="too few digits"):
        predict_operator(model, x, pos=pos.float().flip(0))


def test_points_at_one_place():
    pos, x = torch.rand(20, 2).repeat(2, 1), torch.randn(3, 40)
    model, order = MNN(cluster_tree(pos, 8), 2, 1), torch.cat([torch.randperm(20), 20 + torch.randperm(20)])
    torch.testing.assert_close(predict_operator(model, x, pos=pos), model(x))
    with pytest.raises(ValueError, match="cannot be told apart"):
        predict_operator(model, x[:, order], pos=pos[order])
    x[:, 20:] = x[:, :20]
    torch.testing.assert_close(predict_operator(model, x[:, order], pos=pos[order]), model(x)[:, order])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda pos: pos + 0.01, "none of the points"),
        (lambda pos: pos[:, :1], r"\[40, 1\]"),
        (lambda pos: pos[torch.arange(40) // 2], "repeats some"),
    ],
)
def test_other_points_are_refused(change, cause):
    pos = torch.rand(40, 2)
    with pytest.raises(ValueError, match=cause):
        predict_operator(MNN(cluster_tree(pos, 8), 2, 1), torch.randn(40), pos=change(pos))
