import numpy as np
import pytest
import torch
from scipy.sparse.linalg import eigsh

from tests.surfaces import blob, renumbered
from tgx.datasets import creatures
from tgx.mesh import SpectralMesh, find_functional_map, functional_map, match_scores, point_map, zoom_out
from tgx.mesh.maps import pairs
from tgx.mesh.maps.spectral_mesh import nearest

SHAPES = creatures(3)[1:]
TRUTH = torch.arange(len(SHAPES[0].pos))


@pytest.fixture(scope="module")
def meshes():
    return [SpectralMesh(shape, 60, len(TRUTH)) for shape in SHAPES]


def error(meshes, matrix):
    return match_scores(SHAPES[1], point_map(*meshes, matrix), TRUTH).mean_error


def test_the_basis_and_the_map_follow_their_formulas(meshes):
    laplacian = pytest.importorskip("robust_laplacian").mesh_laplacian
    stiffness, mass = laplacian(SHAPES[0].pos.numpy(), SHAPES[0].face.T.numpy())
    mass = mass / mass.sum()
    values = np.sort(eigsh(stiffness, 12, mass, sigma=-1)[0])
    np.testing.assert_allclose(meshes[0].values[:12], values, rtol=1e-4, atol=1e-6)
    own, theirs = (mesh.basis[:, :12].double().numpy() for mesh in meshes)
    np.testing.assert_allclose(stiffness @ own, mass @ own * values, atol=1e-4)
    np.testing.assert_allclose(functional_map(*meshes, TRUTH, 12), own.T @ (mass @ theirs), atol=1e-4)


def test_a_renumbered_copy_has_the_identity_as_its_map():
    mesh, order = blob(300), torch.randperm(300)
    both = SpectralMesh(renumbered(mesh, order), 30, 300), SpectralMesh(mesh, 30, 300)
    matrix = functional_map(*both, order, 30)
    torch.testing.assert_close(matrix.abs(), torch.eye(30), atol=1e-3, rtol=0)
    assert torch.equal(point_map(*both, matrix), order)


def test_zooming_out_mends_a_small_and_noisy_map(meshes):
    noisy = TRUTH.where(torch.rand(len(TRUTH)) < 0.5, torch.randperm(len(TRUTH)))
    small = functional_map(*meshes, noisy, 14)
    large = zoom_out(*meshes, small)
    assert large.shape == (60, 60)
    assert error(meshes, large) < min(0.02, error(meshes, small) / 2)


def test_the_search_keeps_left_from_right_and_front_from_back(meshes):
    assert error(meshes, find_functional_map(*meshes)) < 0.025  # about 0.3 if it does not


def test_searching_by_cells_finds_the_nearest_points():
    centres, points, among = (torch.rand(count, 2) for count in (200, 3000, 3000))
    found = pairs._nearest_by_cells(points, among, centres)
    expected = torch.cdist(points.double(), among.double()).argmin(1)
    assert (found == expected).double().mean() > 0.99
    assert (nearest(points, among) == expected).double().mean() > 0.99


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda both: functional_map(*both, TRUTH, 61), "size"),
        (lambda both: functional_map(*both, TRUTH[1:]), "matches must have the shape"),
        (lambda both: functional_map(*both, TRUTH + 1), "the target has"),
        (lambda both: point_map(*both, torch.eye(3, 4)), "must be square"),
        (lambda both: zoom_out(*both, torch.eye(3) / 0), "must be finite"),
        (lambda both: zoom_out(*both, torch.eye(9), 8), "size"),
        (lambda both: find_functional_map(both[0], SpectralMesh(blob(), 9, 150)), "51 modes"),
    ],
)
def test_bad_arguments(meshes, call, message):
    with pytest.raises(ValueError, match=message):
        call(meshes)
