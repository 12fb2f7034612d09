import math

import numpy as np
import pytest
import torch

from tgx.models import load
from tgx.tasks import predict_operator, train_operator
from tgx.tasks.field_samples import split_samples
from tgx.tasks.field_steps import Step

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


@pytest.mark.parametrize("during", ["tgx.tasks.field_steps.Step.__call__", "os.fsync"])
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
