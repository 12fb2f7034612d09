"""Training with no correspondence."""

import math

import pytest
import torch
from torch_geometric.data import Data

from tests.surfaces import blob, cut_away, renumbered
from tgx.datasets import read_shapes
from tgx.mesh import match_scores, write
from tgx.mesh.resampling import decimate, unchanged
from tgx.models import load
from tgx.tasks import evaluate_matcher, match_pair, predict_matches, train_matcher

OPTIONS = {"unlabelled": True, "width": 32, "depth": 2, "root": None}


def shape(number):
    """A stretched blob with triangles of its own, and its vertex for each of the blob's."""
    whole, stretch = blob(500), torch.rand(3, generator=torch.Generator().manual_seed(number))
    own = decimate(unchanged(whole.pos * (1 + stretch / 5), whole.face), 300 + 10 * number)
    return Data(pos=own.pos, face=own.face, point_index=own.nearest_vertices())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    for number in range(3):
        write(folder / f"{number}.ply", shape(number))
    return folder


@pytest.fixture(scope="module")
def model(folder):
    result = train_matcher(folder, steps=160, out=folder / "model", **OPTIONS)
    assert (result.holdout, result.scores) == (0, None)
    return load(folder / "model")


def test_it_matches_new_shapes_to_the_template_and_to_each_other(model):
    template, one, other = map(shape, (0, 4, 5))
    found = predict_matches(model, one)[one.point_index]
    assert match_scores(template, found, template.point_index).mean_error < 0.04  # about 0.45 by chance
    found = match_pair(other, one, model=model)[other.point_index]
    expected = match_scores(one, found, one.point_index).mean_error
    order = torch.randperm(len(shape(1).pos))
    shuffled = renumbered(shape(1), order).update({"point_index": order.argsort()[shape(1).point_index]})
    scores = evaluate_matcher(model, [other, shuffled, one], last=3)
    assert (scores.left_out, math.isnan(scores.mean_error)) == (1, True)
    scores = evaluate_matcher(model, [other, one])
    assert scores.pairwise_error == pytest.approx(expected, rel=1e-3)
    assert expected < 0.04


def test_shapes_with_no_truth_have_no_scores(model, folder):
    assert evaluate_matcher(model, folder, include_trained=True).pairwise_error is None
    with pytest.raises(ValueError, match="must share their vertex numbering"):
        read_shapes(folder)
    with pytest.raises(ValueError, match="there is no truth"):
        train_matcher(folder, steps=1, plot=folder / "curve.png", **OPTIONS)


def test_a_truth_serves_only_for_scoring():
    shapes, options = list(map(shape, range(4))), OPTIONS | {"steps": 2, "holdout": 2}
    known = train_matcher(shapes, **options)
    others = [each.clone().update({"point_index": each.point_index.flip(0)}) for each in shapes]
    assert torch.equal(known.model.classes.weight, train_matcher(others, **options).model.classes.weight)
    assert (known.scores.mean_error > 0, known.scores.pairwise_error > 0) == (True, True)


def test_a_part_is_no_template_and_gives_no_labels():
    part = cut_away(shape(1), 0.4, (0, 0, 1)).update({"name": "part"})
    with pytest.raises(ValueError, match="must be whole, but part has a large opening"):
        train_matcher([part, part, shape(2)], steps=1, **OPTIONS)
    with pytest.warns(UserWarning, match="such as part, are not trained on"):
        assert train_matcher([shape(0), part], steps=1, **OPTIONS).copies == 1
