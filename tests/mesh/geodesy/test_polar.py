import math

import numpy as np
import pytest
import torch

from tests.surfaces import faulty_meshes, sheet, sphere
from tgx.mesh.geodesy.polar import align_origin, polar_patches


def dense(patches, vertices):
    """The log map as complex numbers, [centre, neighbour]."""
    table = torch.zeros(vertices, vertices, dtype=torch.complex128)
    return table.index_put_(tuple(patches.edge_index.flip(0)), torch.polar(patches.rho, patches.theta))


@pytest.mark.parametrize("stretch", [(1, 1, 1), (0.05, 0.05, 1)], ids=["bumpy", "finger"])
def test_patches_are_the_exactly_nearest_vertices(stretch):
    geodesic = pytest.importorskip("pygeodesic.geodesic")
    mesh = sphere(300, bumps=0.4)
    pos = mesh.pos * torch.tensor(stretch)
    patches = polar_patches(pos, mesh.face, neighbors=16)
    oracle = geodesic.PyGeodesicAlgorithmExact(pos.numpy(), mesh.face.T.numpy())
    for centre in range(0, 300, 10):
        exact = oracle.geodesicDistances(np.array([centre]))[0]
        mine = patches.edge_index[1] == centre
        assert mine.sum() >= 15
        np.testing.assert_allclose(patches.rho[mine], exact[patches.edge_index[0, mine]], rtol=1e-5)
        np.testing.assert_allclose(patches.rho[mine], np.sort(exact)[1 : 1 + mine.sum()], rtol=1e-5)


def test_ties_at_the_cut_off_are_dropped():
    grid = sheet(7, 7)
    for neighbors, kept in [(3, 0), (4, 4), (7, 4), (8, 8), (13, 12)]:
        assert (polar_patches(grid.pos, grid.face, neighbors=neighbors).edge_index[1] == 24).sum() == kept


def test_pose_scale_and_order_change_nothing():
    torch.manual_seed(0)
    mesh, order, values = sphere(200, bumps=0.3), torch.randperm(200), torch.randn(200)
    rotation = torch.linalg.qr(torch.randn(3, 3, dtype=torch.float64)).Q
    pos = (1e3 * mesh.pos @ rotation + 5)[order]
    face = order.argsort()[mesh.face][:, torch.randperm(mesh.face.size(1))].roll(1, 0)
    before = dense(align_origin(polar_patches(mesh.pos, mesh.face, 0.6, 12), values), 200)
    after = dense(align_origin(polar_patches(pos, face, 600, 12), values[order]), 200)
    torch.testing.assert_close(after / 1e3, before[order][:, order], atol=1e-5, rtol=0)


def test_origin_follows_the_gradient_despite_flipped_faces():
    mesh = faulty_meshes()["flipped faces"][0]
    patches = align_origin(polar_patches(mesh.pos, mesh.face, 10.0), mesh.pos[:, 1])
    flat = torch.complex(mesh.pos[:, 1], -mesh.pos[:, 0])
    torch.testing.assert_close(dense(patches, 25), flat - flat[:, None], atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", faulty_meshes())
def test_faulty_meshes_give_whole_sorted_patches(name):
    mesh, pairs = faulty_meshes()[name]
    patches = polar_patches(mesh.pos, mesh.face)
    (source, target), rho, theta = align_origin(patches, mesh.pos[:, 0])
    assert len(rho) == pairs == len((source * 100 + target).unique())
    assert (source != target).all()
    assert ((target.diff() > 0) | ((target.diff() == 0) & (rho.diff() >= 0))).all()
    assert ((theta >= 0) & (theta < math.tau) & rho.isfinite()).all()
    assert (rho >= (mesh.pos[source] - mesh.pos[target]).norm(dim=1) - 1e-5).all()
    assert (polar_patches(mesh.pos, mesh.face, neighbors=5).edge_index[1].bincount() <= 5).all()


def test_bad_arguments_are_named():
    mesh = sphere(1000)
    with pytest.raises(ValueError, match=r"radius=50 .* mesh units"):
        polar_patches(mesh.pos, mesh.face, 50)
    with pytest.raises(ValueError, match="got nan"):
        polar_patches(mesh.pos, mesh.face, math.nan)
    with pytest.raises(ValueError, match=r"neighbors .* got 0"):
        polar_patches(mesh.pos, mesh.face, neighbors=0)
    with pytest.raises(ValueError, match=r"1000 vertices, got \[3\]"):
        align_origin(polar_patches(mesh.pos, mesh.face, neighbors=3), torch.zeros(3))
