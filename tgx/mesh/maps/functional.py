"""Functional maps (Ovsjanikov et al., 2012), and their refinement by ZoomOut (Melzi et al., 2019).

A map from X to Y is a matrix C with Φ_X C ≈ Φ_Y[matches]. An isometry's is orthogonal, so that Cᵀ is the map
back. One matrix is therefore fitted to the matches of both directions, which draws them to a bijection.
"""

import torch
from torch import Tensor

from tgx._checks import check_count
from tgx.mesh.maps.spectral_mesh import Samples, SpectralMesh, nearest, on_cpu
from tgx.mesh.validation import check_vertices

GROWTH = 1.1  # of a map's size in a round
BULGES = 0.3  # their weight beside the modes


@on_cpu
def functional_map(source: SpectralMesh, target: SpectralMesh, matches: Tensor, size: int = 20) -> Tensor:
    """The ``[size, size]`` matrix C for which ``source.basis @ C`` is nearest to ``target.basis[matches]``.

    ``matches`` has a vertex of the target for each vertex of the source. Vertices count by their areas.
    """
    check_count("size", size, 1, most_modes(source, target))
    own, theirs = source.basis[:, :size].double(), target.basis[:, :size].double()
    matches = check_vertices(matches, len(theirs), "matches", "the target").cpu()
    if matches.shape != (len(own),):
        raise ValueError(f"matches must have the shape [{len(own)}] of the source, got {list(matches.shape)}")
    vertex = source.surface.nearest_vertices()
    weights = (source.mass[vertex] / vertex.bincount()[vertex]).sqrt().unsqueeze(1)
    return torch.linalg.lstsq(own * weights, theirs[matches] * weights, driver="gelsd").solution.float()


@on_cpu
def point_map(source: SpectralMesh, target: SpectralMesh, matrix: Tensor) -> Tensor:
    """The target's vertex for each vertex of the source, under a functional map."""
    own, theirs = aligned(source.vectors, target.vectors, _checked(source, target, matrix)[None])
    there = target.surface.select(target.candidates).at_points(theirs[0])
    return target.candidates[nearest(source.surface.at_points(own[0]), there)]


@on_cpu
def zoom_out(source: SpectralMesh, target: SpectralMesh, matrix: Tensor, size: int | None = None) -> Tensor:
    """Refine a functional map, by turning it into matches and those into a slightly larger map, in turn.

    It grows to ``size``, by default all the modes. Noise goes away, but swapped limbs stay swapped.
    """
    matrix, most = _checked(source, target, matrix), most_modes(source, target)
    check_count("size", size, len(matrix), most, optional=True)
    sizes = [len(matrix)]
    while sizes[-1] < (size or most):
        sizes.append(min(int(sizes[-1] * GROWTH) + 1, size or most))
    x, y = source.samples(), target.samples()
    features = [BULGES * mesh.bulges[samples.rows] for mesh, samples in ((source, x), (target, y))]
    matrices = matrix[None]
    for each in sizes:
        own, theirs = map(joined, aligned(x.vectors, y.vectors, matrices), features)
        matrices = fitted(x, y, nearest(own, theirs), nearest(theirs, own), each)
    return matrices[0]


def aligned(own: Tensor, theirs: Tensor, matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Both bases as ``[maps, V, size]``, turned to agree. A direction counts as far as the map keeps it."""
    size = matrices.size(1)
    left, kept, right = torch.linalg.svd(matrices)
    weights = kept.unsqueeze(1) / size**0.5
    return own[:, :size] @ (left * weights), theirs[:, :size] @ (right.mT * weights)


def fitted(x: Samples, y: Samples, forth: Tensor, back: Tensor, size: int) -> Tensor:
    """``[maps, size, size]`` from the samples' matches in both directions."""
    own, theirs = x.vectors[:, :size], y.vectors[:, :size]
    return ((own.T * x.mass) @ theirs[forth] + own[back].mT @ (theirs * y.mass.unsqueeze(1))) / 2


def joined(first: Tensor, *others: Tensor) -> Tensor:
    """The channels of ``[maps, V, channels]``, and of others that may be the same for all maps."""
    return torch.cat([first, *(part.expand(len(first), -1, -1) for part in others)], 2)


def most_modes(source: SpectralMesh, target: SpectralMesh) -> int:
    for name, mesh in ("source", source), ("target", target):
        if not isinstance(mesh, SpectralMesh):
            raise TypeError(f"the {name} must be a SpectralMesh, not a {type(mesh).__name__}")
    return min(len(source.values), len(target.values))


def _checked(source: SpectralMesh, target: SpectralMesh, matrix: Tensor) -> Tensor:
    most, matrix = most_modes(source, target), torch.as_tensor(matrix)
    if matrix.dim() != 2 or not 0 < len(matrix) == matrix.size(1) <= most:
        raise ValueError(f"the map must be square, with at most {most} rows, got {list(matrix.shape)}")
    if not matrix.isfinite().all():
        raise ValueError("the map must be finite")
    return matrix.detach().cpu().float()
