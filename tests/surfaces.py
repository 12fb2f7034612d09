"""Meshes whose geodesics are known, and meshes with every kind of fault."""

import numpy as np
import torch
from scipy.spatial import ConvexHull, Delaunay
from torch_geometric.data import Data

from tgx.mesh.surface import vertex_components


def as_mesh(pos, face):
    pos, face = np.asarray(pos).astype(float).reshape(-1, 3), np.asarray(face).astype(int).reshape(-1, 3)
    return Data(pos=torch.from_numpy(pos), face=torch.from_numpy(face).T)


def sphere(vertices, bumps=0.0):
    """Of random points, so that many triangles are obtuse or thin."""
    rng = np.random.default_rng(0)
    pos = rng.normal(size=(vertices, 3))
    pos /= np.linalg.norm(pos, axis=1, keepdims=True)
    face = ConvexHull(pos).simplices
    face = np.where(np.linalg.det(pos[face])[:, None] > 0, face, face[:, ::-1])
    return as_mesh(pos * (1 + bumps * np.sin(5 * pos).prod(1, keepdims=True)), face)


def blob(vertices=150):
    """With no symmetry."""
    mesh = sphere(vertices, 0.3)
    mesh.pos = mesh.pos * torch.tensor([1.0, 1.4, 2]) + 0.3 * mesh.pos.roll(1, 1) ** 2
    return mesh


def sheet(columns, rows, jitter=0.0):
    """A flat rectangle with unit spacing, whose inner vertices are moved by up to ``jitter``."""
    flat = np.stack(np.meshgrid(np.arange(columns), np.arange(rows), indexing="ij"), -1).astype(float)
    flat[1:-1, 1:-1] += np.random.default_rng(0).uniform(-jitter, jitter, (columns - 2, rows - 2, 2))
    flat = flat.reshape(-1, 2)
    return as_mesh(np.pad(flat, ((0, 0), (0, 1))), Delaunay(flat).simplices)


def faulty_meshes():
    """Each with the number of its vertices' ordered pairs that a path joins."""
    flat = sheet(5, 5, 0.3)
    pos, face = flat.pos.numpy(), flat.face.T.numpy()
    flipped, collapsed = face.copy(), pos.copy()
    flipped[::3] = flipped[::3, ::-1]
    collapsed[face[10, 0]] = pos[face[10, 1]]
    inner = next(triangle for triangle in face if 12 in triangle and 13 in triangle)
    strip = [[i, (i + 1) % 5, (i + 2) % 5] for i in range(5)]
    turn = np.arange(300) * 2 * np.pi / 300
    rim = np.stack([np.cos(turn), np.sin(turn), 0 * turn], 1)
    return {
        "flipped faces": (as_mesh(pos, flipped), 600),
        "repeated faces": (as_mesh(pos, [*face, *face[:5], [0, 0, 1]]), 600),
        "zero-length edge": (as_mesh(collapsed, face), 600),
        "all on a line": (as_mesh(pos * [1, 0, 0], face), 600),
        "all at a point": (as_mesh(pos * 0, face), 600),
        "unused vertex": (as_mesh([*pos, [9, 9, 9]], face), 600),
        "two components": (as_mesh([*pos, *pos + 0.01], [*face, *face + 25]), 1200),
        "three on an edge": (as_mesh([*pos, [2, 2, 1]], [*face, [*inner[:2], 25]]), 650),
        "pinch": (as_mesh([*pos, [2, 2, 1], [3, 2, 1]], [*face, [12, 25, 26]]), 702),
        "Möbius strip": (as_mesh(np.random.default_rng(0).normal(size=(5, 3)), strip), 20),
        "cone": (as_mesh([*rim[::5], [0, 0, 9]], [[i, (i + 1) % 60, 60] for i in range(60)]), 3660),
        "no faces": (as_mesh(pos, []), 0),
        "empty": (as_mesh([], []), 0),
    }


def with_seam(mesh, gap=0.0):
    """Its triangles above z = 0 get their own copies of the vertices. Also each vertex's original."""
    upper, count = mesh.pos[mesh.face, 2].mean(0) > 0, len(mesh.pos)
    doubled = torch.from_numpy(np.intersect1d(mesh.face[:, upper], mesh.face[:, ~upper]))
    copy = torch.arange(count).index_put_((doubled,), count + torch.arange(len(doubled)))
    pos = torch.cat([mesh.pos, mesh.pos[doubled] + gap])
    return Data(pos=pos, face=copy[mesh.face].where(upper, mesh.face)), torch.cat(
        [torch.arange(count), doubled]
    )


def cut_away(mesh, share, direction):
    """The largest piece that is left when a plane takes this share of the area off one end."""
    a, b, c = mesh.pos[mesh.face]
    order = ((a + b + c) @ torch.tensor(direction).double()).argsort()
    areas = torch.linalg.cross(b - a, c - a).norm(dim=1)[order]
    face = mesh.face[:, order[areas.cumsum(0) < (1 - share) * areas.sum()]]
    piece = torch.from_numpy(vertex_components(face, len(mesh.pos)))[face[0]]
    used, face = face[:, piece == piece.bincount().argmax()].unique(return_inverse=True)
    return Data(pos=mesh.pos[used], face=face)


def renumbered(mesh, order):
    return Data(pos=mesh.pos[order], face=order.argsort()[mesh.face])
