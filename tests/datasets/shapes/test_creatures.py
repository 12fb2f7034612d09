from collections import Counter

import pytest
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tgx.datasets.shapes.creatures import creatures


def test_the_surface_is_one_closed_sphere_wound_outward():
    mesh = creatures(1)[0]
    start, end = mesh.face.flatten().tolist(), mesh.face.roll(1, 0).flatten().tolist()
    edges = Counter(zip(start, end, strict=True))
    assert all(count == edges[b, a] == 1 for (a, b), count in edges.items())
    assert len(mesh.pos) - len(edges) // 2 + mesh.face.size(1) == 2
    assert connected_components(coo_array(([1] * len(start), (start, end))))[0] == 1
    assert mesh.pos[mesh.face.T].det().sum() > 0
    assert 600 <= len(mesh.pos) <= 1000


def test_shapes_are_registered_and_well_triangulated():
    template, *others = creatures(12)
    for mesh in others:
        assert mesh.pos.dtype == torch.float64
        assert torch.equal(mesh.face, template.face)
        assert mesh.point_index.tolist() == list(range(len(mesh.pos)))
        assert (mesh.pos - template.pos).norm(dim=1).max() > 2
        sides, rest = (shape.pos[mesh.face] - shape.pos[mesh.face.roll(1, 0)] for shape in (mesh, template))
        assert (sides.norm(dim=2) / rest.norm(dim=2)).log().abs().mean() < 0.15
        smallest = torch.cosine_similarity(sides, -sides.roll(1, 0), dim=2).amax(0).acos().rad2deg()
        assert smallest.min() > 8
        assert smallest.median() > 35
    assert len({mesh.name for mesh in others}) == 11


def test_the_seed_fixes_the_shapes():
    assert torch.equal(creatures(2, seed=4)[1].pos, creatures(3, seed=4)[1].pos)
    assert not torch.equal(creatures(2, seed=4)[1].pos, creatures(2)[1].pos)
    with pytest.raises(ValueError, match=r"count .* got -1"):
        creatures(-1)
