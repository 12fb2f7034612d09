import math

import numpy as np
import pytest
import torch

from tgx.models import load
from tgx.tasks import predict_operator, train_operator
from tgx.tasks.fields.samples import split_samples
from tgx.tasks.fields.steps import Step

SMALL = {"rank": 2, "depth": 2, "steps": 5, "device": "cpu"}


def pairs(*shape):
    x = 3 + torch.randn(40, *shape)
    return x, 100 * (x + x.roll(1, -1))


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
def test_the_saved_model_gives_the_reported_errors(tmp_path, recipe):
    x, y = pairs(32)
    result = train_operator(data=(x, y), out=tmp_path / "m", recipe=recipe, **SMALL)
    errors = (predict_operator(tmp_path / "m", x, device="cpu") - y).norm(dim=1) / y.norm(dim=1)
    _, validation, test = split_samples(40, 0)
    assert result.relative_error == pytest.approx(errors[test].mean().item(), rel=1e-4)
    assert result.validation_error == pytest.approx(errors[validation].mean().item(), rel=1e-4)
    assert result.parameters == sum(each.numel() for each in load(tmp_path / "m").parameters())
    assert result.settings["augment"] is False


def test_it_learns():
    assert (
        train_operator(data=pairs(16), **SMALL | {"steps": 150, "depth": 1, "lr": 0.03}).relative_error < 0.02
    )


def test_a_run_repeats_and_never_sees_the_test_samples():
    x, y = pairs(16)
    state = torch.get_rng_state()
    first = train_operator(data=(x, y), augment=True, **SMALL)
    assert torch.equal(state, torch.get_rng_state())
    test = split_samples(40, 0)[2]
    x[test], y[test] = 2 * x[test], -y[test]
    second = train_operator(data=(x, y), augment=True, **SMALL)
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)
    assert first.relative_error != second.relative_error


@pytest.mark.parametrize(
    ("x", "y", "options"),
    [
        ((16,), (3, 16), {"nested": True}),
        ((2, 16), (16,), {"sharing": "mixed", "leaf": 2}),
        ((16,), (1, 16), {}),
        ((16, 16), (16, 16), {"boundary": "zero", "augment": True}),
        ((2, 16, 40), (3, 16, 40), {"augment": True}),
    ],
)
def test_predictions_are_shaped_like_the_targets(x, y, options):
    x, y = torch.rand(12, *x), torch.rand(12, *y)
    model = train_operator(data=(x, y), **SMALL, **options).model
    batch, single = predict_operator(model, x), predict_operator(model, x[0].numpy())
    assert batch.shape == y.shape
    torch.testing.assert_close(single, batch[0], rtol=1e-4, atol=1e-4)


def test_scattered_points(tmp_path):
    x, y = pairs(12, 10)
    picked = train_operator(data=(x, y), points=70, leaf=8, plot=tmp_path / "a.png", **SMALL)
    pos = picked.model.tree.points
    rows, columns = (12 * pos).round().long().T
    own = train_operator(data=(x[:, rows, columns], y[:, rows, columns], pos), leaf=8, **SMALL)
    assert own.relative_error == pytest.approx(picked.relative_error)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
@pytest.mark.parametrize("zeros", [np.s_[:], np.s_[::2], np.s_[:, 0]])
def test_constant_channels_and_zero_targets(recipe, zeros):
    x, y = pairs(2, 16)
    x[:, 0], x[:, 1], y[zeros] = 0, 0.1, 0
    assert math.isfinite(train_operator(data=(x, y), recipe=recipe, **SMALL).relative_error)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_units_do_not_matter(scale):
    x, y = pairs(16)
    plain, scaled = (
        train_operator(data=(x * each, y * each), optimizer="adam", **SMALL) for each in (1, scale)
    )
    assert scaled.relative_error == pytest.approx(plain.relative_error, rel=1e-2)


@pytest.mark.parametrize("optimizer", ["soap", "adam"])
@pytest.mark.parametrize("lr", [100.0, 1e30])
def test_a_diverged_run_leaves_the_old_model(tmp_path, optimizer, lr):
    (tmp_path / "m").write_bytes(b"old")
    with pytest.raises(FloatingPointError, match="diverged"):
        train_operator(data=pairs(16), out=tmp_path / "m", optimizer=optimizer, lr=lr, **SMALL)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("during", ["tgx.tasks.fields.steps.Step.__call__", "os.fsync"])
def test_an_interrupted_run_leaves_the_old_model(tmp_path, monkeypatch, during):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "m").write_bytes(b"old")
    monkeypatch.setattr(during, interrupt)
    with pytest.raises(KeyboardInterrupt):
        train_operator(data=pairs(16), out=tmp_path / "m", **SMALL)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"out": "absent/m"}, "no folder"),
        ({"plot": "a.txt"}, "figure"),
        ({"optimizer": "sgd"}, "sgd"),
        ({"recipe": "best"}, "best"),
        ({"batch_size": 2.5}, "whole number"),
        ({"augment": "off"}, "True or False"),
        ({"problem": "nlse1d"}, "either"),
    ],
)
def test_mistakes_are_found_before_training(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(Step, "__call__")
    with pytest.raises((ValueError, OSError), match=cause):
        train_operator(data=pairs(16), **SMALL, **options)


def test_each_channel_is_learned_and_reported_beside_the_mean():
    x = torch.randn(200, 16)
    y = torch.stack([101325 + 500 * x, 0.01 * x.roll(1, 1), torch.full_like(x, 0.003)], 1)
    result = train_operator(data=(x, y), **SMALL | {"steps": 150, "depth": 1, "lr": 0.03})
    train, _, test = split_samples(200, 0)
    guesses = predict_operator(result.model, x[test]), y[train].double().mean(0)
    errors, baselines = (((each - y[test]).norm(dim=2) / y[test].norm(dim=2)).mean(0) for each in guesses)
    assert result.channel_errors == pytest.approx(errors.tolist(), rel=1e-3)
    assert result.channel_baseline_errors == pytest.approx(baselines.tolist(), rel=1e-3)
    assert (errors <= 0.03 * baselines).all()


@pytest.mark.parametrize("optimizer", ["soap", "adam"])
def test_a_large_offset_costs_no_digits(optimizer, tmp_path):
    x = torch.randn(100, 16).double()
    y, options = x + x.roll(1, 1), SMALL | {"steps": 150, "depth": 1, "lr": 0.05, "optimizer": optimizer}
    np.savez(tmp_path / "a.npz", x=1.7e9 + 0.1 + x, y=-1e10 / 3 + y)
    result = train_operator(data=tmp_path / "a.npz", out=tmp_path / "m", **options)
    predict_operator(tmp_path / "m", tmp_path / "a.npz", out=tmp_path / "y.npy")
    assert np.linalg.norm(np.load(tmp_path / "y.npy") + 1e10 / 3 - y.numpy()) < 0.03 * y.norm()
    assert 0 < result.relative_error < 0.03 * result.baseline_error


def test_a_target_that_is_zero_but_for_rounding_does_not_swamp_the_rest():
    x = torch.randn(100, 16)
    x[::10] *= 1e-12
    result = train_operator(data=(x, x.roll(1, 1)), **SMALL | {"steps": 150, "depth": 1, "lr": 0.03})
    assert max(result.relative_error, result.validation_error) < 0.03


def test_a_run_that_diverges_late_keeps_its_best_weights(tmp_path, monkeypatch):
    rates, set_lr = iter([0.03] * 100 + [1e30] * 50), Step._set_lr
    monkeypatch.setattr(Step, "_set_lr", lambda self, _: set_lr(self, next(rates)))
    x = torch.randn(100, 16)
    with pytest.warns(UserWarning, match="diverged.*best weights"):
        train_operator(data=(x, x), out=tmp_path / "m", **SMALL | {"steps": 150, "depth": 1})
    assert (predict_operator(tmp_path / "m", x) - x).norm() < 0.2 * x.norm()


def test_a_checkpoint_gives_the_settings_that_are_left_out(tmp_path):
    options = {"data": pairs(16), "checkpoint": tmp_path / "state", "steps": 5, "device": "cpu"}
    first, second = train_operator(boundary="zero", rank=2, **options), train_operator(**options)
    assert (second.boundary, second.settings, second.relative_error) == (
        "zero",
        first.settings,
        first.relative_error,
    )
    for other in {"rank": 3}, {"recipe": "paper"}, {"boundary": "periodic"}:
        with pytest.raises(ValueError, match="checkpoint of a job with"):
            train_operator(**options, **other)
