import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tgx.mesh.io.polygons import Polygons, triangulate

OUTLINES = {
    "dart": [(0, 0), (2, 1), (4, 0), (2, 4)],
    "comb": [(0, 0), (5, 0), (5, 3), (4, 3), (4, 1), (3, 1), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)],
    "corner on a diagonal": [(0, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2)],
    "corners along the sides": [(0, 0), (1, 0), (2, 0), (3, 0), (3, 1), (3, 2), (0, 2), (0, 1)],
    "keyhole": [(0, 0), (4, 0), (4, 4), (0, 4), (0, 0), (1, 1), (1, 3), (3, 3), (3, 1), (1, 1)],
    "spiral": [
        ((t + width) * np.cos(t), (t + width) * np.sin(t))
        for width, turn in ((3, np.linspace(0, 12, 30)), (1, np.linspace(12, 0, 30)))
        for t in turn
    ],
}


def shoelace(points):
    x, y = np.moveaxis(points, -1, 0)
    return (x * np.roll(y, -1, -1) - y * np.roll(x, -1, -1)).sum(-1) / 2


def assert_tiles(flat, triangles):
    areas = shoelace(flat[triangles]) / shoelace(flat)
    assert areas.min() > 1e-9
    assert areas.sum() == pytest.approx(1)


@pytest.mark.parametrize("name", OUTLINES)
@pytest.mark.parametrize("scale", [1e-20, 1, 1e200])
def test_triangles_tile_the_polygon_from_any_start_and_in_any_plane(name, scale):
    flat = np.array(OUTLINES[name], dtype=float)
    size = len(flat)
    pos = scale * Rotation.random(random_state=size).apply(np.pad(flat, ((0, 0), (0, 1))) + 7)
    rings = [np.roll(np.arange(size), shift) for shift in range(size)]
    triangles = triangulate(Polygons(pos, np.concatenate(rings), np.full(size, size)))
    for own in triangles.reshape(size, size - 2, 3):
        assert_tiles(flat, own)


def test_mixed_polygons_keep_their_order_and_winding():
    random = np.random.default_rng(0)
    sizes = random.integers(3, 14, 60)
    stars = [random.uniform(0.2, 1, n) * np.exp((-1) ** n * 2j * np.pi * np.arange(n) / n) for n in sizes]
    flat = np.concatenate(stars).view(float).reshape(-1, 2)
    triangles = triangulate(Polygons(np.pad(flat, ((0, 0), (1, 0))), np.arange(len(flat)), sizes))
    for number, (start, size) in enumerate(zip(sizes.cumsum() - sizes, sizes, strict=True)):
        assert_tiles(flat[start : start + size], triangles[start - 2 * number :][: size - 2] - start)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "pos", [np.zeros((9, 3)), np.arange(27.0).reshape(9, 3), np.random.default_rng(0).normal(size=(9, 3))]
)
def test_collapsed_and_tangled_polygons_keep_every_corner(pos):
    triangles = triangulate(Polygons(pos, np.arange(9), np.array([9])))
    assert [len(set(triangle)) for triangle in triangles] == [3] * 7
    assert set(triangles.flat) == set(range(9))


def test_a_huge_concave_polygon_is_refused():
    pos = np.random.default_rng(0).normal(size=(30_000, 3))
    with pytest.raises(ValueError, match="concave faces, and the limit"):
        triangulate(Polygons(pos, np.arange(len(pos)), np.array([len(pos)])))
