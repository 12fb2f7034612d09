import numpy as np
import pytest
import torch

from tests.surfaces import faulty_meshes, sheet, sphere
from tgx.mesh.geodesy.distances import geodesic_distance


def test_distances_are_close_to_the_exact_ones():
    geodesic = pytest.importorskip("pygeodesic.geodesic")
    mesh = sphere(800, bumps=0.3)
    oracle = geodesic.PyGeodesicAlgorithmExact(mesh.pos.numpy(), mesh.face.T.numpy())
    exact = np.stack([oracle.geodesicDistances(np.array([source]))[0][4:] for source in range(4)])
    pairs = torch.meshgrid(torch.arange(4), torch.arange(4, 800), indexing="ij")
    excess = geodesic_distance(mesh, *pairs).numpy() / exact - 1
    assert -1e-6 < excess.min() <= excess.max() < 0.03
    assert excess.mean() < 0.005


def test_many_sources_go_by_landmarks():
    mesh = sheet(40, 40, 0.4)
    source, target = torch.randint(1600, (2, 5000), generator=torch.Generator().manual_seed(0))
    expected = (mesh.pos[source] - mesh.pos[target]).norm(dim=1)
    torch.testing.assert_close(geodesic_distance(mesh, source, target), expected, rtol=0.02, atol=0)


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
