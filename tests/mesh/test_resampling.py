import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.surfaces import as_mesh, sheet, sphere
from tgx.mesh.normal_form import normal_form
from tgx.mesh.resampling import decimate, to_resolution, unchanged
from tgx.mesh.surface import area, face_normals, wind_consistently
from tgx.mesh.variants import decimated, evenly_remeshed


def points(mesh):
    return (mesh.pos[mesh.corners] * mesh.weights[..., None]).sum(1)


def test_the_normal_form_forgets_pose_size_order_and_winding():
    mesh, order = sphere(200, 0.3), torch.randperm(200)
    turn = Rotation.random(random_state=1).as_matrix()
    face = order.argsort()[mesh.face][:, torch.randperm(mesh.face.size(1))].roll(1, 0)
    face[:, 50:] = face[:, 50:].flip(0)
    one, other = normal_form(mesh), normal_form(as_mesh(mesh.pos[order].numpy() @ turn * 1e4 + 1e6, face.T))
    assert torch.equal(one.face, other.face)
    assert torch.equal(one.corners[order], other.corners)
    torch.testing.assert_close(one.pos @ torch.tensor(turn), other.pos)
    assert area(one.pos, one.face) == pytest.approx(1)
    assert ((face_normals(one.pos, one.face) * one.pos[one.face].mean(0)).sum(1) > 0).all()


def test_the_normal_form_welds_a_soup_and_sets_crumbs_aside():
    mesh = sphere(60)
    soup = mesh.pos[mesh.face.T.flatten()]
    soup[::2] += 1e-7 * torch.randn_like(soup[::2])
    crumb = mesh.pos[7] * 1.01 + 1e-3 * torch.eye(3)
    pos = torch.cat([soup, crumb, mesh.pos[9:10] * 1.01])
    messy = as_mesh(pos, torch.arange(len(pos) - 1))
    clean, found = normal_form(mesh), normal_form(messy)
    assert torch.equal(found.face, clean.face)
    assert torch.equal(found.corners, clean.corners[[*mesh.face.T.flatten(), 7, 7, 7, 9]])
    assert len(normal_form(messy, pieces=2).pos) == 63


def test_winding_follows_most_of_the_area():
    mesh = sphere(80)
    face = mesh.face.clone()
    face[:, ::4] = face[[0, 2, 1], ::4]
    assert torch.equal(wind_consistently(mesh.pos, face), mesh.face)
    assert torch.equal(wind_consistently(mesh.pos, face[[0, 2, 1]]), mesh.face[[0, 2, 1]])


@pytest.mark.parametrize("remesher", [decimated, evenly_remeshed])
@pytest.mark.parametrize("seed", range(4))
def test_remeshing_keeps_track_of_the_points(remesher, seed):
    mesh = normal_form(sphere(600, 0.1))
    copy = remesher(mesh, 500, np.random.default_rng(seed))
    assert 240 <= len(copy.pos) <= 580
    assert (copy.weights >= 0).all()
    assert (points(copy) - points(mesh)).norm(dim=1).mean() < 0.004  # an edge is about 0.05


def test_points_stay_on_their_own_side_of_a_crossing():
    one = sheet(15, 15, 0.3)
    wavy = one.pos + torch.tensor([0, 0, 0.02]) * one.pos[:, :1].sin()
    pos, face = torch.cat([wavy, wavy * torch.tensor([1, 1, -1])]), torch.cat([one.face, one.face + 225], 1)
    coarse = decimate(unchanged(pos, face), 200)
    assert len(coarse.pos) < 250
    assert not set(coarse.corners[:225].flatten().tolist()) & set(coarse.corners[225:].flatten().tolist())


def test_many_small_holes_do_not_keep_a_mesh_fine():
    mesh = sphere(3000)
    mesh.face = mesh.face[:, torch.rand(mesh.face.size(1)) > 0.03]
    coarse = to_resolution(normal_form(mesh), 200)
    assert 180 < len(coarse.pos) <= 250
    assert area(coarse.pos, coarse.face) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("vertices", "low", "high"), [(10, 80, 250), (150, 150, 150), (1000, 195, 205)])
def test_only_a_much_finer_or_coarser_mesh_is_remeshed(vertices, low, high):
    mesh = normal_form(sphere(vertices))
    fitted = to_resolution(mesh, 200)
    assert low <= len(fitted.pos) <= high
    assert (points(fitted) - points(mesh)).norm(dim=1).max() < 0.01
