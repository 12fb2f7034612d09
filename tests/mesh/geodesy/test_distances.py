import numpy as np
import pytest
import torch
from scipy.spatial import Delaunay

from tests.surfaces import as_mesh, faulty_meshes, sheet, sphere
from tgx.datasets import read_shapes
from tgx.mesh.geodesy.distances import geodesic_distance
from tgx.mesh.geodesy.shortcuts import Shortcuts


def tube(length, sides):
    """Of radius 10, with no rings between its ends."""
    angle, here = np.arange(sides) * 2 * np.pi / sides, np.arange(sides)
    ring, ahead = np.stack([10 * np.cos(angle), 10 * np.sin(angle), 0 * angle], 1), (here + 1) % sides
    face = np.hstack([[here, ahead, ahead + sides], [here, ahead + sides, here + sides]])
    return as_mesh(np.vstack([ring, ring + np.array([0, 0, length])]), face.T)


def solid(name, *arguments, finer=0, **options):
    mesh = getattr(pytest.importorskip("trimesh").creation, name)(*arguments, **options)
    for _ in range(finer):
        mesh = mesh.subdivide()
    return as_mesh(np.array(mesh.vertices), np.array(mesh.faces))


def plate(width):
    """With two round holes, from whose rims long triangles fan out to the corners."""
    ring = np.exp(2j * np.pi * np.arange(40) / 40) / 4
    flat = np.hstack([ring + 1, ring + 2 + 0.1j, [-0.5j, 0.5j, 3 - 0.5j, 3 + 0.5j]])
    face = Delaunay(np.stack([flat.real, flat.imag], 1)).simplices
    face = face[(np.ptp(face // 40, axis=1) > 0) | (face.min(1) >= 80)]
    return as_mesh(np.stack([width * flat.real, flat.imag, 0 * flat.real], 1), face)


def stretched(mesh, *factors):
    return as_mesh(mesh.pos * torch.tensor(factors), mesh.face.T)


MESHES = {
    "bumpy sphere": lambda: sphere(800, bumps=0.3),
    "tube": lambda: tube(40, 128),
    "tube of 1:1000": lambda: tube(1000, 64),
    "ring of 1:1000": lambda: tube(0.004, 16),
    "cylinder": lambda: solid("cylinder", 1, 60, sections=100),
    "box of 1:1000": lambda: solid("box", [1, 2, 1000], finer=2),
    "washer": lambda: solid("annulus", 5, 10, 0.01, sections=60),
    "plate": lambda: plate(1),
    "long plate": lambda: plate(300),
    "grid of 1:30": lambda: stretched(sheet(12, 120), 30, 1, 1),
}


def assert_close_to_exact(mesh, sources):
    geodesic = pytest.importorskip("pygeodesic.geodesic")
    oracle = geodesic.PyGeodesicAlgorithmExact(mesh.pos.numpy(), mesh.face.T.contiguous().numpy())
    starts = torch.linspace(0, len(mesh.pos) - 1, sources).long()
    exact = np.stack([oracle.geodesicDistances(np.array([start]))[0] for start in starts.tolist()])
    found = geodesic_distance(mesh, *torch.meshgrid(starts, torch.arange(len(mesh.pos)), indexing="ij"))
    excess = found.numpy()[exact > 0] / exact[exact > 0] - 1
    assert -1e-6 < excess.min() <= excess.max() <= 0.008


@pytest.mark.parametrize("name", MESHES)
def test_distances_are_within_the_bound_of_the_exact_ones(name):
    assert_close_to_exact(MESHES[name](), 4)


def test_a_real_shape(real_data):
    assert_close_to_exact(read_shapes(real_data("correspondence") / "bodies.npz")[3], 3)


def test_many_pairs_on_a_plane():
    mesh = sheet(30, 30, 0.4)
    source, target = torch.randint(900, (2, 3000), generator=torch.Generator().manual_seed(0))
    found = geodesic_distance(mesh, source, target)
    torch.testing.assert_close(found, (mesh.pos[source] - mesh.pos[target]).norm(dim=1), rtol=0.008, atol=0)
    # Neither the direction nor the other pairs count.
    torch.testing.assert_close(geodesic_distance(mesh, target[:5], source[:5]), found[:5])


@pytest.mark.parametrize("mesh", [sheet(60, 60, 0.2), tube(40, 500)], ids=["sheet", "tube"])
def test_a_near_pair_unfolds_only_its_surroundings(mesh, monkeypatch):
    corners, paths = [], Shortcuts._paths
    monkeypatch.setattr(Shortcuts, "_paths", lambda self, roots: corners.extend(roots) or paths(self, roots))
    assert geodesic_distance(mesh, torch.tensor(305), torch.tensor(306)) > 0
    assert 0 < len(corners) < 200


def test_the_graph_is_the_same_if_it_grows_in_parts():
    mesh = sphere(100, bumps=0.5)
    whole, parts = Shortcuts(mesh.pos, mesh.face), Shortcuts(mesh.pos, mesh.face)
    for shortcuts, count in (whole, 100), (parts, 50), (parts, 100):
        shortcuts.add(np.arange(100) < count)
    np.testing.assert_allclose(parts.graph.toarray(), whole.graph.toarray())


@pytest.mark.parametrize("name", faulty_meshes())
def test_only_other_components_are_infinitely_far(name):
    mesh, joined = faulty_meshes()[name]
    index = torch.arange(len(mesh.pos))
    distance = geodesic_distance(mesh, *torch.meshgrid(index, index, indexing="ij"))
    assert distance.isfinite().sum() == joined + len(index)
    assert (distance >= torch.cdist(mesh.pos, mesh.pos) - 1e-5).all()


@pytest.mark.parametrize(
    ("target", "message"), [([9], "target holds 9"), ([0.5], "float32"), ([0, 1], r"\[2\]")]
)
def test_bad_vertices_are_named(target, message):
    with pytest.raises(ValueError, match=message):
        geodesic_distance(sheet(3, 3), torch.tensor([0]), torch.tensor(target))
