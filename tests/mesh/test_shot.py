from importlib import import_module

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.surfaces import blob
from tgx.datasets.shapes.creatures import creatures
from tgx.mesh.shot import shot

RADIUS = 3.0


@pytest.fixture(scope="module")
def creature():
    mesh = creatures(2)[1]
    return mesh.pos, mesh.face, shot(mesh.pos, mesh.face, RADIUS)


def tents(value, low, high, bins):
    width = (high - low) / bins
    centres = low + width * (np.arange(bins) + 0.5)
    return np.maximum(0, 1 - abs(np.clip(value, centres[0], centres[-1]) - centres) / width)


def plain_shot(pos, normals, vertex):
    near = [i for i in range(len(pos)) if 0 < np.linalg.norm(pos[i] - pos[vertex]) <= RADIUS]
    offsets = pos[near] - pos[vertex]
    axes = np.linalg.svd(sum((RADIUS - np.linalg.norm(d)) * np.outer(d, d) for d in offsets))[2]
    x, z = (a * np.sign(np.sign(offsets @ a).sum() or (offsets @ a).sum()) for a in axes[[0, 2]])
    total = np.zeros((8, 2, 2, 11))
    for d, normal in zip(offsets, normals[near], strict=True):
        turn = np.degrees(np.arctan2(d @ np.cross(z, x), d @ x)) - (22.5 + 45 * np.arange(8))
        sector = np.maximum(0, 1 - abs((turn + 180) % 360 - 180) / 45)
        half = tents(np.degrees(np.arcsin(d @ z / np.linalg.norm(d))), -90, 90, 2)
        shell, cosine = tents(np.linalg.norm(d), 0, RADIUS, 2), tents(normal @ z, -1, 1, 11)
        total += np.einsum("a,b,c,d->abcd", sector, half, shell, cosine)
    return total.ravel() / np.linalg.norm(total)


def test_matches_a_plain_loop(creature):
    pos, face, descriptors = (part.numpy() for part in creature)
    normals = np.zeros_like(pos)
    for a, b, c in face.T:
        normals[[a, b, c]] += np.cross(pos[b] - pos[a], pos[c] - pos[a])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    for vertex in range(0, len(pos), 31):
        np.testing.assert_allclose(descriptors[vertex], plain_shot(pos, normals, vertex), atol=1e-9)


def test_ignores_rigid_motion_vertex_order_winding_and_grouping(creature, monkeypatch):
    pos, face, descriptors = creature
    monkeypatch.setattr(import_module("tgx.mesh.shot"), "PAIRS_AT_ONCE", 3000)
    order = torch.randperm(len(pos))
    moved = pos[order] @ torch.from_numpy(Rotation.from_rotvec([1, 2, 3]).as_matrix()) + 7
    face = order.argsort()[face.where(torch.rand(face.size(1)) < 0.3, face.flip(0))]
    torch.testing.assert_close(shot(moved, face, RADIUS), descriptors[order])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_vertex_with_one_neighbour_ignores_rotation_too(dtype):
    mesh, radius = blob(70), 0.35
    pos, turn = mesh.pos.double(), torch.from_numpy(Rotation.from_rotvec([1, 2, 3]).as_matrix())
    has_one = (torch.cdist(pos, pos) < radius).sum(1) == 2
    assert has_one.sum() > 5
    given, turned = (shot(each.to(dtype), mesh.face, radius)[has_one] for each in (pos, pos @ turn))
    torch.testing.assert_close(turned, given, atol=1e-4, rtol=0)


def test_crowded_balls_are_taken_in_clusters(monkeypatch):
    mesh, module = blob(1500), import_module("tgx.mesh.shot")
    pos, order = mesh.pos.double(), torch.randperm(1500)
    exact = shot(pos, mesh.face, 1.5)
    monkeypatch.setattr(module, "MOST_IN_BALL", 150)
    monkeypatch.setattr(module, "CLUSTERS_IN_BALL", 120)
    clustered = shot(pos, mesh.face, 1.5)
    assert 0.9 < (exact * clustered).sum(1).median() < 1 - 1e-6
    moved = pos[order] @ torch.from_numpy(Rotation.from_rotvec([1, 2, 3]).as_matrix()) + 7
    torch.testing.assert_close(shot(moved, order.argsort()[mesh.face], 1.5), clustered[order])


def test_on_a_plane_every_normal_is_along_z():
    pos = torch.tensor([[0, 0, 0], [1, 0, 0], [0, 2, 0], [2, 3, 0], [0, 0, 1]], dtype=torch.float64)
    descriptors = shot(pos, torch.tensor([[0, 1, 2], [1, 3, 2]]).T, 5)
    assert descriptors.view(5, 32, 11)[:, :, 10].norm(dim=1).tolist() == pytest.approx([1, 1, 1, 1, 0])


def test_without_neighbours_a_row_is_zero(creature):
    pos, face, _ = creature
    assert not shot(pos, face, 1e-3).any()
    assert shot(pos[:2], face[:, :0], 1).tolist() == [[0] * 352] * 2


@pytest.mark.parametrize("radius", [0, -1, np.nan, np.inf, 1e-200])
def test_bad_radius(creature, radius):
    with pytest.raises(ValueError, match=f"radius.* {radius}"):
        shot(*creature[:2], radius)
