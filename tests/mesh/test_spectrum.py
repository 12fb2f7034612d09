import numpy as np
import pytest
import torch
from scipy.linalg import eigh

from tgx._ops import eigensolver
from tgx.mesh.spectrum import intrinsic_laplacian, spectrum

trimesh = pytest.importorskip("trimesh")
pytest.importorskip("robust_laplacian")

TRIANGLE = [[0, 0, 0], [1, 0, 0], [0.5, 0.75**0.5, 0]]


def tensors(pos, face):
    return torch.tensor(np.array(pos), dtype=torch.float64), torch.tensor(np.array(face)).T


def sphere(subdivisions):
    mesh = trimesh.creation.icosphere(subdivisions)
    return tensors(mesh.vertices, mesh.faces)


def square(side):
    x, y = np.mgrid[0 : 1 : side * 1j, 0 : 1 : side * 1j].reshape(2, -1)
    corner = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    face = np.vstack([corner + offsets for offsets in ([0, side, side + 1], [0, side + 1, 1])])
    return tensors(np.c_[x, y, 0 * x], face)


def book(pages):
    angle = np.arange(pages) * 2 * np.pi / pages
    pos = np.r_[[[0, 0, -1], [0, 0, 1]], np.c_[np.cos(angle), np.sin(angle), 0 * angle]]
    return tensors(pos, [[0, 1, page + 2] for page in range(pages)])


def spheres():
    (large, large_face), (small, small_face) = sphere(2), sphere(1)
    return torch.cat([small + 5, 2 * large]), torch.cat([small_face, large_face + len(small)], 1)


def check_against_dense(pos, face, count, tolerance=1e-8):
    values, vectors, mass = (part.numpy() for part in spectrum(pos, face, count))
    stiffness = intrinsic_laplacian(pos, face)[0].toarray()
    expected = eigh(stiffness, np.diag(mass), eigvals_only=True)[:count]
    np.testing.assert_allclose(values, expected, rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(vectors.T @ (mass[:, None] * vectors), np.eye(len(values)), atol=1e-8)
    np.testing.assert_allclose(stiffness @ vectors, mass[:, None] * vectors * values, atol=100 * tolerance)


def test_a_sphere_has_the_eigenvalues_of_the_harmonics():
    values, _, mass = spectrum(*sphere(3), 16)
    assert values.tolist() == pytest.approx(
        [n * (n + 1) for n in range(4) for _ in range(2 * n + 1)], rel=0.02
    )
    assert mass.sum() == pytest.approx(4 * np.pi, rel=0.01)


def test_a_square_has_the_eigenvalues_of_a_free_boundary():
    values, _, mass = spectrum(*square(25), 8)
    assert (values / np.pi**2).tolist() == pytest.approx([0, 1, 1, 2, 4, 4, 5, 5], rel=0.01)
    assert mass.sum() == pytest.approx(1)


def test_weights_are_cotangents_where_the_mesh_is_delaunay():
    stiffness, mass = intrinsic_laplacian(*tensors(TRIANGLE, [[0, 1, 2]]))
    np.testing.assert_allclose(stiffness.toarray(), (3 * np.eye(3) - 1) / (2 * np.tan(np.pi / 3)))
    np.testing.assert_allclose(mass, 3**0.5 / 12)


def test_an_edge_with_a_negative_cotangent_weight_is_flipped():
    kite = tensors([[-2, 0, 0], [2, 0, 0], [0, 1, 0], [0, -1, 0]], [[0, 1, 2], [1, 0, 3]])
    stiffness = intrinsic_laplacian(*kite)[0]
    assert stiffness[0, 1] == 0
    assert stiffness[2, 3] == pytest.approx(-1 / np.tan(2 * np.arctan(0.5)))


@pytest.mark.parametrize(
    ("mesh", "count"),
    [(sphere(3), 30), (square(17), 40), (book(250), 40), (spheres(), 25), (sphere(0), 99), (sphere(1), 1)],
    ids=["sphere", "square", "non-manifold", "two pieces", "fewer vertices", "one"],
)
def test_eigenpairs_are_the_dense_ones_and_repeat(mesh, count):
    check_against_dense(*mesh, count)
    assert torch.equal(spectrum(*mesh, count).vectors, spectrum(*mesh, count).vectors)


def test_a_copy_of_an_eigenvalue_that_lanczos_skips_is_found(monkeypatch):
    solve, calls = eigensolver.eigsh, []

    def forgetful(operator, count, **options):
        calls.append(count)
        if len(calls) > 1:
            return solve(operator, count, **options)
        values, vectors = solve(operator, count + 1, **options)
        return values[:-1], vectors[:, :-1]

    monkeypatch.setattr(eigensolver, "eigsh", forgetful)
    check_against_dense(*square(17), 11)
    assert calls == [10, 1]


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_scale_changes_only_the_units(scale):
    pos, face = sphere(1)
    plain, scaled = spectrum(pos, face, 9), spectrum((pos + 100) * scale, face, 9)
    torch.testing.assert_close(scaled.values * scale**2, plain.values)
    torch.testing.assert_close(scaled.mass / scale**2, plain.mass)


def test_unused_vertices_and_flipped_or_repeated_faces_change_nothing():
    pos, face = sphere(1)
    untidy = torch.cat([face[:, :30].flip(0), face[:, 25:], torch.tensor([[0], [0], [1]])], 1) + 1
    values, vectors, mass = spectrum(torch.cat([torch.full((1, 3), 1e30).double(), pos]), untidy, 99)
    torch.testing.assert_close(values, spectrum(pos, face, 99).values)
    assert not vectors[0].any()
    assert 0 < mass[0] < 1e-6


def test_collapsed_triangles_are_solved():
    pos, face = sphere(2)
    pos[face[:, 0]] = pos[face[0, 0]].clone()
    check_against_dense(pos, face, 12, tolerance=1e-4)


def test_of_many_pieces_the_largest_come_first():
    pos = torch.cat([size * torch.tensor(TRIANGLE).double() for size in range(1, 2001)])
    values, vectors, _ = spectrum(pos, torch.arange(6000).view(-1, 3).T, 5)
    assert values.tolist() == [0] * 5
    assert (vectors.argmax(0) // 3).tolist() == [1999, 1998, 1997, 1996, 1995]


@pytest.mark.parametrize(
    ("pos", "face", "count", "message"),
    [
        (TRIANGLE, [[0, 1, 2]], 0, "count must be at least 1, got 0"),
        (TRIANGLE, [[0, 1, 1]], 2, "none of its 1 triangles"),
        (np.ones((3, 3)), [[0, 1, 2]], 2, "area of its 1 triangles is zero"),
        (np.arange(9).reshape(3, 3), [[0, 1, 2]], 2, "area of its 1 triangles is zero"),
        (np.eye(3) * 1e200, [[0, 1, 2]], 2, r"1e\+200 across"),
    ],
)
def test_bad_input(pos, face, count, message):
    with pytest.raises(ValueError, match=message):
        spectrum(*tensors(pos, face), count)
