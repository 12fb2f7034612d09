import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from tgx.models import MNN, MultiscaleOperator
from tgx.tasks import predict_operator, train_operator
from tgx.tasks.fields.networks import choose_leaf
from tgx.tasks.fields.samples import split_samples
from tgx.tasks.fields.settings import OperatorSettings

BRIEF = {"steps": 2, "depth": 1, "device": "cpu"}
SMALL = BRIEF | {"width": 8, "steps": 100, "lr": 0.03, "batch_size": 8}


def waves(count, size, time=0.0):
    """Heat that drifts around a ring, at i / size."""
    k, s = torch.arange(1, 3)[:, None], torch.arange(size) / size
    sizes, phases = torch.rand(2, count, 2, 1, generator=torch.Generator().manual_seed(count))
    return 5 + (
        sizes * (-0.1 * k**2 * time).exp() * (2 * torch.pi * (k * (s - 0.02 * time) + phases)).sin()
    ).sum(1)


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({}, MultiscaleOperator),
        ({"leaf": 2, "activation": "relu"}, MultiscaleOperator),
        ({"data": None, "problem": "darcy2d", "resolution": 9, "samples": 5}, MultiscaleOperator),
        ({"data": None, "problem": "nlse1d", "samples": 5}, MNN),
        ({"rank": 2}, MNN),
        ({"nested": False}, MNN),
        ({"sharing": "conv"}, MNN),
        ({"recipe": "paper"}, MNN),
    ],
)
def test_which_network_is_trained(options, kind):
    result = train_operator(**{"data": (waves(9, 15), waves(9, 15, 1)), "root": None} | BRIEF | options)
    assert (type(result.model), result.recipe == "deep") == (kind, kind is MultiscaleOperator)


def test_a_checkpoint_keeps_its_network(tmp_path):
    options = {"data": (waves(9, 16), waves(9, 16, 1)), "checkpoint": tmp_path / "state", **BRIEF}
    first, second = train_operator(rank=2, **options), train_operator(**options)
    assert (type(second.model), second.relative_error) == (MNN, first.relative_error)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"recipe": "deep", "rank": 2}, "rank is a setting of the MNN"),
        ({"rank": 2, "width": 2}, "width is a setting of the deep"),
        ({"rollout": 2}, "for trajectories"),
        ({"time_last": True}, "for trajectories"),
        ({"resolution": 9}, "for darcy2d"),
        ({"test": (np.ones((3, 2, 16)), np.ones((3, 16)))}, "the test has x"),
        ({"test": (np.ones((3, 8, 8)),) * 2}, "not a finer or coarser copy"),
    ],
)
def test_mistakes(options, cause):
    with pytest.raises(ValueError, match=cause):
        train_operator(data=(waves(9, 16), waves(9, 16, 1)), **BRIEF, **options)


@pytest.mark.parametrize("options", [{}, {"width": None, "rank": 2, "optimizer": "adam"}])
def test_an_odd_3d_grid_trains(options, tmp_path):
    x = torch.randn(30, 2, 5, 9, 8)
    options = SMALL | {"steps": 60, "boundary": "zero", "plot": tmp_path / "a.png"} | options
    assert train_operator(data=(x, x[:, 0] - x[:, 1]), **options).relative_error < 0.1


def test_scattered_points_train():
    pos = torch.rand(200, 2)
    x = (pos @ torch.randn(60, 2, 1) * 3).sin()[..., 0]
    result = train_operator(data=(x, x + x.mean(1, keepdim=True) * pos[:, 0], pos), **SMALL)
    assert result.relative_error < 0.1 * result.baseline_error


def test_another_resolution_and_a_test_file(tmp_path):
    x, y = waves(20, 48), waves(20, 48, 3)
    np.savez(tmp_path / "test.npz", x=x, y=y)
    result = train_operator(data=(waves(200, 16), waves(200, 16, 3)), test=tmp_path / "test.npz", **SMALL)
    errors = (predict_operator(result.model, x) - y).norm(dim=1) / y.norm(dim=1)
    assert result.relative_error == pytest.approx(errors.mean().item(), rel=1e-3)
    assert result.relative_error < 0.1 * result.baseline_error
    coarse = waves(20, 12, 3)
    assert (predict_operator(result.model, waves(20, 12)) - coarse).norm() < 0.1 * (coarse - 5).norm()


def test_a_transposed_grid_is_refused():
    x = torch.randn(9, 21, 10)
    model = train_operator(data=(x, x), **BRIEF).model
    with pytest.raises(ValueError, match=r"10 × 21 is not a finer or coarser copy.*--force"):
        predict_operator(model, x.mT)


@pytest.mark.parametrize(
    ("kept", "nodes"), [(np.s_[:], "ends"), (np.s_[:-1], "start"), (np.s_[1:-1], "centres")]
)
def test_the_targets_show_where_the_walls_are(kept, nodes):
    x = torch.randn(9, 17)
    y = x * torch.arange(17) * torch.arange(17).flip(0)
    assert train_operator(data=(x[:, kept], y[:, kept]), **BRIEF).model.trained_on["nodes"] == nodes


def test_predictions_follow_the_training_files_layout(tmp_path):
    np.savez(path := tmp_path / "a.npz", a=torch.randn(9, 16, 12, 2), u=torch.randn(9, 16, 12, 3))
    model = train_operator(data=path, x="a", y="u", channels_last=True, subsample=2, **BRIEF).model
    full, thin = predict_operator(model, path), predict_operator(model, path, subsample=2)
    assert full.shape == (9, 16, 12, 3)
    assert_close(full[:, ::2, ::2], thin)
    assert_close(thin.movedim(-1, 1), model(torch.tensor(np.load(path)["a"][:, ::2, ::2]).movedim(-1, 1)))


def test_leaves_are_as_large_as_the_targets_allow():
    s, settings = torch.linspace(0, 1, 128), OperatorSettings(width=24)
    smooth = (torch.randn(9, 1, 1, 1) * s + torch.randn(9, 1, 1, 1) * s[:, None]).sin()
    assert choose_leaf(smooth, None, "zero", settings) == [8, 8]
    assert choose_leaf(torch.randn_like(smooth), None, "zero", settings) == [3, 3]
    assert choose_leaf(torch.randn_like(smooth), None, "periodic", settings) == [2, 2]
    assert choose_leaf(torch.randn(2, 1, 31, 31, 31), None, "zero", settings) == [2, 2, 2]
    assert min(choose_leaf(torch.randn(1, 1, 8, 8, 40_000), None, "zero", settings)) > 1


@pytest.mark.parametrize("options", [{}, {"width": None, "rank": 2, "rollout": 1}])
def test_trajectories(options, tmp_path):
    states = torch.stack([waves(60, 16, time) for time in range(7)], 1)
    result = train_operator(
        data=states, trajectories=True, out=tmp_path / "m", boundary="periodic", **SMALL | options
    )
    files = {"out": tmp_path / "y.npy", "plot": tmp_path / "y.gif"}
    rolled = predict_operator(tmp_path / "m", states[:, 0], steps=6, **files)
    test = split_samples(60, 0)[2]
    errors = (rolled - states[:, 1:]).flatten(1).norm(dim=1) / states[:, 1:].flatten(1).norm(dim=1)
    assert result.relative_error == pytest.approx(errors[test].mean().item(), rel=1e-3)
    assert result.relative_error < 0.1 * result.baseline_error
    assert_close(predict_operator(tmp_path / "m", rolled[:, 2]), rolled[:, 3])
    rippled = waves(60, 64) + 0.1 * (torch.arange(64) % 2)  # which the model's grid cannot hold
    finer = predict_operator(tmp_path / "m", rippled, steps=6)
    assert_close(finer, predict_operator(tmp_path / "m", waves(60, 64), steps=6))
    assert_close(finer[..., ::4], rolled)
    assert predict_operator(tmp_path / "m", states[0, 0], steps=2).shape == (2, 16)
    assert (np.load(files["out"]).shape, Image.open(files["plot"]).n_frames) == ((60, 6, 16), 7)


def test_a_channel_that_stands_still_stays_exact():
    states = torch.randn(9, 3, 2, 8, 8)
    states[:, :, 1] = states[:, :1, 1]
    result = train_operator(data=states, trajectories=True, **BRIEF)
    assert [result.relative_error, 0] == result.channel_errors
    assert torch.equal(predict_operator(result.model, states[:, 0], steps=2)[:, :, 1], states[:, 1:, 1])


def test_a_rollout_needs_matching_channels():
    x = torch.randn(9, 2, 16)
    with pytest.raises(ValueError, match="takes 2 channels and gives 1"):
        predict_operator(train_operator(data=(x, x[:, 0]), **BRIEF).model, x, steps=2)
