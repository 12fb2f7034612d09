import io

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from scipy.spatial.transform import Rotation
from torch_geometric.data import Data

from tgx.datasets.shapes.creatures import creatures
from tgx.plot import matches, raster
from tgx.plot.matches import correspondence, princeton_curve
from tgx.plot.views import aligned_view, upright_view

NOT_MATH = r"_a $\nonsense{$"
TURN = torch.from_numpy(Rotation.from_rotvec([1, 2, 3]).as_matrix())


@pytest.fixture(autouse=True)
def small_pictures(monkeypatch):
    monkeypatch.setattr(matches, "PIXELS", 150)


def pictures(figure):
    return [np.asarray(ax.images[0].get_array()) for ax in figure.axes]


def test_the_curve_is_the_share_within_each_error():
    ax = Figure().subplots()
    figure = princeton_curve({NOT_MATH: torch.tensor([0.12, 0, torch.inf, 0.02, 0])}, ax=ax)
    assert figure is ax.figure
    assert np.interp([0, 0.01, 0.1, 0.25], *ax.lines[0].get_data()) == pytest.approx([0.4, 0.4, 0.6, 0.8])
    assert "√area" in ax.get_xlabel()
    assert ax.get_legend().get_texts()[0].get_text() == NOT_MATH
    figure.savefig(io.BytesIO())


@pytest.mark.parametrize(("values", "message"), [([], "empty"), ([0, -1], "got -1"), ([np.nan], "got nan")])
def test_bad_errors(values, message):
    with pytest.raises(ValueError, match=message):
        princeton_curve({"model": torch.tensor(values)})


def test_a_moved_and_shuffled_copy_looks_like_the_template():
    template = creatures(1)[0]
    match = torch.randperm(len(template.pos))
    mesh = Data(pos=template.pos[match] @ TURN * 40 + 7, face=match.argsort()[template.face], name=NOT_MATH)
    figure = correspondence(template, mesh, match)
    left, right = pictures(figure)
    assert 0.15 < left[..., 3].mean() < 0.6
    assert abs(left - right).mean() < 1e-4
    assert abs(pictures(correspondence(mesh, template, match.argsort()))[0] - left).mean() < 1e-4
    figure.savefig(io.BytesIO())


def test_a_figure_is_shown_head_up_and_never_mirrored():
    pos = creatures(1)[0].pos
    pos, weights = pos - pos.mean(0), torch.full((len(pos),), 1 / len(pos), dtype=torch.float64)
    assert torch.cosine_similarity(upright_view(pos @ TURN, weights)[:, 1], pos[:, 1], dim=0) > 0.99
    aligned = aligned_view(pos, pos * torch.tensor([-1, 1, 1]), weights)
    assert torch.linalg.lstsq(pos, aligned).solution.det() == pytest.approx(1)


@pytest.mark.parametrize("at_once", [10, 10**6])
def test_each_pixel_shows_the_nearest_triangle(at_once, monkeypatch):
    monkeypatch.setattr(raster, "PIXELS_AT_ONCE", at_once)
    corners, colors = torch.rand(3, 3, 3, dtype=torch.float64) * 50 - 10, torch.eye(3).double()
    image = raster.render(
        corners.view(9, 3), torch.arange(9).view(3, 3).T, colors.repeat_interleave(3, 0), 24, 30
    )
    row, column = np.indices((24, 30)).reshape(2, -1)
    depths = [np.full(len(row), -99)]
    for x, y, z in corners.mT.numpy():
        weights = np.linalg.solve([x, y, np.ones(3)], [column, row, np.ones(len(row))])
        depths.append(np.where(weights.min(0) >= 0, z @ weights, -np.inf))
    shown = (image[..., :3].argmax(2) + 1) * image[..., 3]
    assert len(np.unique(shown)) == 4
    np.testing.assert_array_equal(shown.ravel(), np.argmax(depths, 0))


@pytest.mark.parametrize(
    ("match", "message"),
    [([0, 1], r"got \[2\]"), ([0.0, 1, 2], "float32"), ([0, 1, 3], "holds 3"), ([0, -1, 2], "holds -1")],
)
def test_bad_matches(match, message):
    triangle = Data(pos=torch.eye(3), face=torch.arange(3)[:, None])
    with pytest.raises(ValueError, match=message):
        correspondence(triangle, triangle, torch.tensor(match))
