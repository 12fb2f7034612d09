import math

import pytest
import torch

from tests.surfaces import faulty_meshes
from tgx.mesh.scores import match_scores


def test_scores_on_two_flat_squares():
    template, side = faulty_meshes()["two components"][0], math.sqrt(32)
    scores = match_scores(template, torch.tensor([0, 1, 4, 25]), torch.zeros(4, dtype=torch.long))
    assert scores.errors.tolist() == pytest.approx([0, 1 / side, 4 / side, math.inf])
    assert (scores.exact, scores.unreachable) == (0.25, 0.25)
    assert scores.mean_error == pytest.approx((5 / side + 1) / 4)
    assert scores.curve([0, 0.2, 0.8, math.inf]).tolist() == [0.25, 0.5, 0.75, 0.75]


def test_scores_need_an_area_and_matches():
    template, index = faulty_meshes()["all on a line"][0], torch.tensor([0])
    with pytest.raises(ValueError, match="area is 0"):
        match_scores(template, index, index)
    with pytest.raises(ValueError, match="not empty"):
        match_scores(template, index[:0], index[:0])
