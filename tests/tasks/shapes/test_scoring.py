import pytest
import torch
from torch_geometric.data import Data

from tests.stored.files import MODELS_1
from tests.surfaces import blob
from tgx.mesh import write
from tgx.models import ShapeMatcher, load
from tgx.tasks import evaluate_matcher, outputs, train_matcher

SMALL = {"steps": 2, "width": 4, "depth": 1, "root": None}
SHAPES = [Data(pos=blob(80).pos * torch.tensor([1, 1, 1 + n / 20]), face=blob(80).face) for n in range(5)]


def test_a_model_file_knows_its_training_shapes_under_any_name(tmp_path):
    result = train_matcher(SHAPES, holdout=2, out=tmp_path / "model", **SMALL)
    for name, shape in zip(["e.obj", "a.off", "c.ply", "b.ply", "d.obj"], SHAPES, strict=True):
        write(tmp_path / name, shape)
    scores = evaluate_matcher(tmp_path / "model", tmp_path)
    assert (scores.left_out, result.scores.left_out) == (3, 0)
    assert torch.equal(scores.errors, result.scores.errors)
    assert evaluate_matcher(result.model, tmp_path, last=2).left_out == 1
    everything = evaluate_matcher(result.model, SHAPES, include_trained=True)
    assert (everything.errors.shape, everything.left_out) == ((5, 80), 0)
    with pytest.raises(ValueError, match=r"trained on all 3 shape.*--include-trained"):
        evaluate_matcher(result.model, SHAPES[:3])


def test_a_version_1_file_scores_everything_and_says_so():
    model = load(MODELS_1 / "matcher.safetensors")
    with pytest.warns(UserWarning, match="does not record its training shapes"):
        scores = evaluate_matcher(model, [model.template] * 2)
    assert (len(scores.errors), scores.left_out) == (2, None)


def test_copies_of_a_shape_stay_on_one_side():
    first, second, third = SHAPES[:3]
    result = train_matcher([first, second, third, third, first], holdout=2, **SMALL)
    expected = train_matcher([first, second, third], holdout=1, **SMALL)
    assert torch.equal(result.scores.errors, expected.scores.errors)
    assert (result.copies, result.scores.left_out) == (2, 1)
    assert train_matcher([first, first], holdout=1, **SMALL).scores is None


def test_a_held_out_shape_unlike_the_template_is_scored():
    long = Data(pos=SHAPES[0].pos * torch.tensor([1, 1, 5]), face=SHAPES[0].face)
    result = train_matcher([SHAPES[0], long], holdout=1, **SMALL)
    assert result.scores.errors.shape == (1, 80)
    with pytest.raises(ValueError, match="too unlike"):
        result.model.match(long)


def test_a_held_out_shape_without_area_is_refused_before_training():
    with pytest.raises(ValueError, match="shape 1 has no area"):
        train_matcher([SHAPES[0], Data(pos=SHAPES[0].pos * 0, face=SHAPES[0].face)], holdout=1, **SMALL)


@pytest.mark.parametrize(("owner", "name"), [(ShapeMatcher, "match"), (outputs, "write_figure")])
def test_a_failure_after_training_keeps_the_model(owner, name, monkeypatch, tmp_path):
    def fail(*_, **__):
        raise MemoryError

    expected = train_matcher(SHAPES[:2], holdout=1, **SMALL).model
    monkeypatch.setattr(owner, name, fail)
    with pytest.warns(UserWarning, match="the model is trained, but .* failed: MemoryError"):
        result = train_matcher(SHAPES[:2], holdout=1, plot=tmp_path / "curve.png", **SMALL)
    torch.testing.assert_close(result.model.state_dict(), expected.state_dict())
    assert (result.scores is None) == (name == "match")
