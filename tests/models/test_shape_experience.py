"""Which shapes a matcher refuses. Its weights play no part, so untrained ones stand for briefly trained."""

import pytest
import torch
from torch_geometric.data import Data

from tests.surfaces import as_mesh, blob, cut_away, sphere, with_seam
from tgx.datasets import creatures, read_shapes
from tgx.mesh.normal_form import normal_form
from tgx.mesh.resampling import decimate, subdivide, unchanged, voronoi_dual
from tgx.models import ShapeMatcher, load, save
from tgx.models.shape_experience import misfit
from tgx.tasks import train_matcher

TEMPLATE, *POSES = creatures(4)
DIRECTIONS = [(0, 1, 0), (0, -1, 0), (1, 0, 0), (0, 0, 1), (1, 1, -1)]


def triangulations(shape):
    mesh = unchanged(shape.pos * 100 + 7, shape.face)
    fine = subdivide(mesh)
    seeds = torch.randperm(len(fine.pos))[:1200]
    return [
        Data(pos=each.pos, face=each.face) for each in (fine, decimate(mesh, 500), voronoi_dual(fine, seeds))
    ]


@pytest.fixture(scope="module")
def model():
    return ShapeMatcher(TEMPLATE, "extrinsic")


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_shape_with_45_percent_cut_away_is_refused_unless_forced(model, direction):
    part = cut_away(POSES[0], 0.45, direction).update({"name": "part.obj"})
    with pytest.raises(ValueError, match=r"part\.obj is too unlike .* its spectrum differs .* --force"):
        model.match(part)
    assert model.match(part, force=True).shape == (len(part.pos),)


def test_another_kind_of_shape_is_refused(model):
    with pytest.raises(ValueError, match="too unlike"):
        model.match(sphere(500))


def test_whole_shapes_are_matched(model):
    holed = Data(pos=POSES[1].pos, face=POSES[1].face[:, torch.rand(POSES[1].face.size(1)) > 0.02])
    for mesh in *POSES, *triangulations(POSES[0]), with_seam(POSES[2])[0], holed:
        assert torch.equal(model.match(mesh), model.match(mesh, force=True))


def test_a_second_piece_is_refused_if_it_is_large():
    def with_piece(scale):
        mesh = blob()
        return as_mesh(
            torch.cat([mesh.pos, mesh.pos * scale + 9]), torch.cat([mesh.face, mesh.face + 150], 1).T
        )

    model = ShapeMatcher(blob(), "extrinsic")
    assert model.match(with_piece(0.17)).shape == (300,)
    with pytest.raises(ValueError, match="in 2 sizeable pieces and the template in 1"):
        model.match(with_piece(0.5))


def test_a_model_accepts_what_it_was_trained_on_however_varied(tmp_path):
    shapes = [Data(pos=blob().pos * torch.tensor([1, 1, length]), face=blob().face) for length in (1, 4, 3.8)]
    with pytest.raises(ValueError, match="too unlike"):
        ShapeMatcher(shapes[0], "extrinsic").match(shapes[2])
    save(train_matcher(shapes[:2], design="extrinsic", steps=1, root=None).model, tmp_path / "model")
    assert load(tmp_path / "model").match(shapes[2]).shape == (150,)


@pytest.mark.parametrize(
    ("first", "second", "places"),
    [
        ("bodies", "bodies", range(35, 100, 10)),
        ("samba", "samba", [80]),
        ("horse_gallop", "horse_poses", [9]),
    ],
)
def test_real_shapes(real_data, first, second, places):
    folder = real_data("correspondence")
    template, shapes = (
        normal_form(read_shapes(folder / f"{first}.npz")[0]),
        read_shapes(folder / f"{second}.npz"),
    )
    for mesh in *(shapes[place] for place in places), *triangulations(shapes[-1])[1:]:
        assert misfit(normal_form(mesh), template, None) is None
    for direction in DIRECTIONS[:3]:
        assert "spectrum" in misfit(normal_form(cut_away(shapes[-1], 0.45, direction)), template, None)
