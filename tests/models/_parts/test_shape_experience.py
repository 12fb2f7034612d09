"""Which shapes a matcher refuses. Untrained weights stand for briefly trained ones."""

import pytest
import torch
from torch_geometric.data import Data

from tests.surfaces import as_mesh, blob, cut_away, sphere, with_seam
from tgx.datasets import creatures, read_shapes
from tgx.mesh.normal_form import normal_form
from tgx.mesh.resampling import decimate, subdivide, unchanged, voronoi_dual
from tgx.models import ShapeMatcher, load, save
from tgx.models._parts.shape_experience import misfit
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


def reason(mesh, template, matches=None):
    matches = torch.zeros(len(mesh.pos), dtype=torch.int64) if matches is None else matches
    return misfit(normal_form(mesh), normal_form(template), None, matches)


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


def test_an_unlike_shape_is_matched_if_its_matches_are_whole_and_unbroken():
    template = blob(1500)
    longer = Data(pos=template.pos * torch.tensor([1, 1, 3]), face=template.face)
    assert reason(longer, template, torch.arange(1500)) is None
    assert "spectrum" in reason(longer, template, torch.randperm(1500))
    assert "spectrum" in reason(longer, template)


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
    template, shapes = read_shapes(folder / f"{first}.npz")[0], read_shapes(folder / f"{second}.npz")
    for mesh in *(shapes[place] for place in places), *triangulations(shapes[-1])[1:]:
        assert reason(mesh, template) is None
    for direction in DIRECTIONS[:3]:
        assert "spectrum" in reason(cut_away(shapes[-1], 0.45, direction), template)


def test_a_body_may_be_riddled_with_holes_but_not_lack_its_legs(real_data):
    bodies = read_shapes(real_data("correspondence") / "bodies.npz")
    pos, face, *_ = subdivide(subdivide(unchanged(bodies[97].pos, bodies[97].face)))
    is_kept = torch.cdist(pos[face].mean(0), pos[torch.randint(len(pos), (100,))]).amin(1) > 0.025
    assert reason(Data(pos=pos, face=face[:, is_kept]), bodies[0]) is None
    for share in 0.3, 0.45:
        assert "opening" in reason(cut_away(bodies[97], share, (0, -1, 0)), bodies[0])
