"""Find a functional map with no model. The hard part is to choose among a shape's near-symmetries.

So many small maps are refined side by side, and after each stage only the best distinct ones go on.
"""

from typing import NamedTuple

import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor
from torch.nn.functional import normalize

from tgx.mesh.maps.alignment import bending_misses
from tgx.mesh.maps.functional import aligned, fitted, joined, most_modes
from tgx.mesh.maps.spectral_mesh import SpectralMesh, nearest, on_cpu
from tgx.mesh.surface import edge_graph
from tgx.mesh.validation import check_landmarks


class Stage(NamedTuple):
    samples: int
    sizes: tuple[int, ...]
    survivors: int


STAGES = (
    Stage(80, (6, 7), 48),
    Stage(120, (9, 11), 20),
    Stage(300, (13, 15, 18, 21, 25), 5),
    Stage(600, (31, 37, 43, 51), 3),
)
FIRST_SIZE = 6
MIXTURES, MIXING = 8, 0.25  # modes mix if the logarithms of their values are about this close
SAME = 0.93  # the cosine between two maps
ORIENTING_MODES, SPARE_MODES = 10, 4
# The weights of a vertex's features beside its modes, and those of their mismatches in a map's cost.
TURNING, WAVES, BULGES, LANDMARKS = 0.5, 0.2, 0.3, 2.0
COSTS = {"turning": 0.2, "waves": 0.3, "bulges": 0.1, "landmarks": 4.0}
# The powers of the cost, its part from bulges, and the two misses of bending.
VERDICT = (1.5, 0.5, 1.0, 0.5)
MOST_LANDMARKS, LANDMARK_REACH = 64, 0.25


@on_cpu
def find_functional_map(
    source: SpectralMesh, target: SpectralMesh, landmarks: Tensor | None = None
) -> Tensor:
    """A functional map that is nearly an isometry, and keeps the orientation. Its size is 51.

    Both meshes must be whole, and need that many modes. ``landmarks`` is ``[pairs, 2]``: vertices of the
    source, and their known matches on the target.
    """
    if (modes := most_modes(source, target)) < (needed := STAGES[-1].sizes[-1]):
        raise ValueError(f"the search needs meshes with {needed} modes, got {modes}")
    marks = landmark_features(source, target, landmarks)
    matrices = _first_guesses(source, target)
    for stage in STAGES:
        x, y = (_Side(mesh, stage.samples, mark) for mesh, mark in zip((source, target), marks, strict=True))
        for size in stage.sizes:
            own, theirs = aligned(x.samples.vectors, y.samples.vectors, matrices)
            turning = _turning(x, y, matrices)
            own, theirs = (
                joined(own, TURNING * turning[0], x.fixed),
                joined(theirs, TURNING * turning[1], y.fixed),
            )
            forth, back = nearest(own, theirs), nearest(theirs, own)
            matrices = fitted(x.samples, y.samples, forth, back, size)
        costs, bulges = _costs(x, y, matrices, forth, back)
        best = _distinct(matrices, costs.argsort(stable=True))[: stage.survivors]
        matrices = matrices[best]
    # A body turned half round its spine fits the modes almost as well, but needs more bending.
    misses = torch.stack([_bending(x, y, forth[each], back[each]) for each in best])
    verdicts = (torch.column_stack([costs[best], bulges[best], misses]) + 1e-6).log() @ costs.new_tensor(
        VERDICT
    )
    return matrices[verdicts.argmin()]


def landmark_features(source: SpectralMesh, target: SpectralMesh, landmarks: Tensor | None) -> list[Tensor]:
    """For each mesh, ``[V, landmarks]``: how near its vertices are to each."""
    pairs = check_landmarks(landmarks, len(source.surface.corners), len(target.surface.corners))
    if not len(pairs):
        return [mesh.pos[:, :0] for mesh in (source, target)]
    pairs = pairs[:: -(-len(pairs) // MOST_LANDMARKS)]
    features = []
    for mesh, marks in zip((source, target), pairs.T, strict=True):
        starts = mesh.surface.nearest_vertices()[marks].numpy()
        distances = torch.from_numpy(dijkstra(edge_graph(mesh.pos, mesh.face), indices=starts)).float()
        features.append((-distances.T / LANDMARK_REACH).exp() / len(pairs) ** 0.25)
    return features


class _Side:
    """What is known at a mesh's samples."""

    def __init__(self, mesh: SpectralMesh, count: int, marks: Tensor) -> None:
        self.mesh, self.samples = mesh, mesh.samples(count)
        rows = self.samples.rows
        self.gradients = mesh.gradients[rows]
        self.features = {"waves": mesh.waves[rows], "bulges": mesh.bulges[rows], "landmarks": marks[rows]}
        weighted = zip((WAVES, BULGES, LANDMARKS), self.features.values(), strict=True)
        self.fixed = torch.cat([weight * feature for weight, feature in weighted], 1)


def _first_guesses(source: SpectralMesh, target: SpectralMesh) -> Tensor:
    """Modes of like values mix. Pair them as they are, as the waves suggest and at random, with any signs."""
    gaps = (source.values[:FIRST_SIZE, None] + 1).log() - (target.values[:FIRST_SIZE] + 1).log()
    noise = gaps.new_empty(MIXTURES, *gaps.shape).normal_(generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(noise * ((-(gaps / MIXING).square() / 2).exp() + 0.02))
    left, right = left @ right, torch.eye(FIRST_SIZE).float().repeat(MIXTURES, 1, 1)
    left[0] = right[0]
    x, y = source.samples(STAGES[-1].samples), target.samples(STAGES[-1].samples)
    own, theirs = source.waves[x.rows], target.waves[y.rows]
    by_waves = fitted(x, y, nearest(own, theirs)[None], nearest(theirs, own)[None], FIRST_SIZE)[0]
    left[1], _, right[1] = torch.linalg.svd(by_waves)
    signs = torch.cartesian_prod(gaps.new_ones(1), *[gaps.new_tensor([1, -1])] * (FIRST_SIZE - 1))
    return (left.unsqueeze(1) * signs.unsqueeze(1) @ right.unsqueeze(1)).flatten(0, 1)


def _turning(x: _Side, y: _Side, matrices: Tensor) -> tuple[Tensor, Tensor]:
    """The cross products of the gradients of the target's lowest modes, and of their images on the source.

    A mirror changes their signs, so points that agree in them are matched with their orientation.
    """
    columns = slice(1, min(matrices.size(1), ORIENTING_MODES + 1))
    rows = slice(columns.stop + SPARE_MODES)
    left, _, right = torch.linalg.svd(matrices)
    scales = (y.mesh.values[columns] + 1e-3).rsqrt()
    carried = (left @ right)[:, rows, columns] * scales
    own = (x.gradients[..., : carried.size(1)].flatten(0, 1) @ carried).unflatten(1, (-1, 2))
    return _cross_products(own), _cross_products(y.gradients[None, ..., columns] * scales)


def _cross_products(gradients: Tensor) -> Tensor:
    """At about length 1, but shorter where all gradients are parallel, as along a limb."""
    one, other = torch.triu_indices(gradients.size(3), gradients.size(3), 1)
    along, across = gradients.unbind(2)
    products = along[..., one] * across[..., other] - along[..., other] * across[..., one]
    lengths = products.norm(dim=2, keepdim=True)
    return products / (lengths + 0.3 * lengths.mean(1, keepdim=True) + 1e-12)


def _costs(x: _Side, y: _Side, matrices: Tensor, forth: Tensor, back: Tensor) -> tuple[Tensor, Tensor]:
    """Each map's cost, and its mismatch of the bulges alone."""
    pairs = {name: (x.features[name], y.features[name]) for name in x.features}
    each, misses = torch.arange(len(matrices)).unsqueeze(1), {}
    for name, pair in (pairs | {"turning": _turning(x, y, matrices)}).items():
        own, theirs = (part.expand(len(matrices), -1, -1) for part in pair)
        there = (own - theirs[each, forth]).square().sum(2) @ x.samples.mass
        here = (theirs - own[each, back]).square().sum(2) @ y.samples.mass
        misses[name] = (there + here) / 2
    lost = (1 - torch.linalg.svdvals(matrices).mean(1)).clamp(min=0)  # nothing by an orthogonal map
    return lost + sum(COSTS[name] * miss for name, miss in misses.items()), misses["bulges"]


def _bending(x: _Side, y: _Side, forth: Tensor, back: Tensor) -> Tensor:
    own, theirs = x.samples.rows, y.samples.rows
    matches = torch.stack([torch.cat([own, own[back]]), torch.cat([theirs[forth], theirs])])
    weights = torch.cat([x.samples.mass, y.samples.mass])
    there = bending_misses(x.mesh, y.mesh, matches, weights)
    return there + bending_misses(y.mesh, x.mesh, matches.flip(0), weights)


def _distinct(matrices: Tensor, order: Tensor) -> Tensor:
    """The order without the maps that are like an earlier one."""
    directions = normalize(matrices[order, 1:, 1:].flatten(1))
    return order[((directions @ directions.T).tril(-1) <= SAME).all(1)]
