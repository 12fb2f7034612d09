"""The intrinsic Delaunay Laplacian of a checked mesh, and its lowest eigenpairs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array, triu
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import pad

from tgx._checks import check_count, require
from tgx._ops.eigensolver import lowest_eigenpairs
from tgx.mesh.surface import area, clean_faces

SIZES = (1e-100, 1e100)  # beyond these, areas and eigenvalues come near the ends of float64
UNUSED_MASS = 1e-9  # of the mean: positive, yet no part of the area
SAME_EIGENVALUE = 1e-3  # relative; wide enough for a repeated value that rounded positions have split


class Spectrum(NamedTuple):
    """Solutions of Lφ = λMφ: rising ``values`` ``[k]``, ``vectors`` ``[V, k]`` with ΦᵀMΦ = I, M ``[V]``."""

    values: Tensor
    vectors: Tensor
    mass: Tensor


def intrinsic_laplacian(pos: Tensor, face: Tensor) -> tuple[csr_array, np.ndarray]:
    """The stiffness L = D - W, whose weights W are symmetric and positive, and the vertices' areas M.

    This is Sharp and Crane's Laplacian for non-manifold meshes (2020). Repeated triangles count once. A
    vertex in no triangle has no weights, and a negligible mass.
    """
    used, corners = clean_faces(face.cpu()).unique(return_inverse=True)
    if not len(used):
        raise ValueError(f"the mesh has no surface: none of its {face.size(1)} triangles has three vertices")
    points = pos.cpu()[used]
    size = float((points.amax(0) - points.amin(0)).max())
    if size and not SIZES[0] <= size <= SIZES[1]:
        raise ValueError(f"the mesh is {size:g} across: scale it to between {SIZES[0]:g} and {SIZES[1]:g}")
    points = (points - points.amin(0)) / (size or 1)
    if area(points, corners) < 1e-14:
        raise ValueError(f"the mesh has no surface: the area of its {face.size(1)} triangles is zero")
    try:
        stiffness, areas = require("robust_laplacian").mesh_laplacian(points.numpy(), corners.numpy().T)
    except RuntimeError as error:
        raise ValueError(f"the mesh has no intrinsic triangulation: {error}") from None
    upper, areas = triu(stiffness, 1, "coo"), areas.diagonal() * size**2
    if not (np.isfinite(upper.data).all() and np.isfinite(areas).all() and areas.min() > 0):
        raise ValueError("the mesh is too degenerate for a Laplacian: remove its triangles of zero area")

    vertex = used.numpy()
    keep = upper.data < 0  # opposite two right angles, a weight rounds to either side of zero
    weights = csr_array(
        (-upper.data[keep], (vertex[upper.row[keep]], vertex[upper.col[keep]])), shape=(len(pos), len(pos))
    )
    weights = weights + weights.T
    mass = np.full(len(pos), UNUSED_MASS * areas.mean())
    mass[vertex] = areas
    return csr_array(diags_array(weights.sum(1)) - weights), mass


def spectrum(pos: Tensor, face: Tensor, count: int) -> Spectrum:
    """The ``count`` lowest eigenpairs, or one for each vertex in a triangle if those are fewer.

    Each connected piece has an eigenvalue of exactly 0, the largest piece's first. A vector is zero outside
    one piece, so all are zero at a vertex in no triangle.
    """
    check_count("count", count)
    stiffness, mass = intrinsic_laplacian(pos, face)
    pieces = _pieces(stiffness, mass)[:count]
    each = count - len(pieces) + 1  # the other pieces' zeros come before any of a piece's other values
    solved = [lowest_eigenpairs(stiffness[piece][:, piece], mass[piece], each) for piece in pieces]
    values = np.concatenate([own for own, _ in solved])
    place = np.argsort(np.argsort(values, kind="stable"))
    vectors = np.zeros((len(pos), min(count, len(values))))
    start = 0
    for piece, (own, modes) in zip(pieces, solved, strict=True):
        columns = place[start : start + len(own)]
        columns = columns[columns < count]
        vectors[np.ix_(piece, columns)] = modes[:, : len(columns)]
        start += len(own)
    parts = np.sort(values)[:count], vectors, mass
    return Spectrum(*(torch.from_numpy(part).to(pos.device) for part in parts))


def low_modes(pos: Tensor, face: Tensor, count: int) -> Spectrum:
    """The spectrum at area 1, filled up with zero vectors on a mesh that has too few."""
    values, vectors, mass = spectrum(pos, face, count)
    size, missing = mass.sum(), (0, count - len(values))
    return Spectrum(pad(values * size, missing), pad(vectors * size.sqrt(), missing), mass / size)


def piece_spectra(pos: Tensor, face: Tensor, count: int) -> Iterator[tuple[Tensor, Spectrum]]:
    """Each connected piece's vertices, with its spectrum at area 1, on the CPU.

    A spectrum holds whole eigenspaces only: if ``count`` cuts it short, its last eigenvalue is left out,
    because the part of that eigenspace which was found is arbitrary.
    """
    stiffness, mass = intrinsic_laplacian(pos, face)
    for piece in _pieces(stiffness, mass):
        shares = mass[piece] / mass[piece].sum()
        values, vectors = lowest_eigenpairs(stiffness[piece][:, piece], shares, count)
        if len(values) < len(piece):
            whole = values <= values[-1] * (1 - SAME_EIGENVALUE)
            values, vectors = values[whole], vectors[:, whole]
        yield torch.from_numpy(piece), Spectrum(*map(torch.from_numpy, (values, vectors, shares)))


def _pieces(stiffness: csr_array, mass: np.ndarray) -> list[np.ndarray]:
    """The vertices of each connected piece of surface, by falling area."""
    label = connected_components(stiffness, directed=False)[1]
    members = np.split(np.argsort(label, kind="stable"), np.bincount(label).cumsum()[:-1])
    return [members[i] for i in np.argsort(-np.bincount(label, mass), kind="stable") if len(members[i]) > 1]
