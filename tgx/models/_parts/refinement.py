"""Make a classifier's matches agree with one another."""

from typing import NamedTuple

import torch
from torch import Tensor

from tgx.mesh.resampling import Resampled
from tgx.mesh.surface import farthest_points, ring_means
from tgx.models._parts.shape_inputs import Inputs
from tgx.models._parts.template_chart import TemplateChart

ROUNDS = 6
MODES = 20
SPARE_MODES = 8  # on the surface, where a mode of the template may come later
TRUST = 0.3  # below 1, because the modes' errors are far from independent
SMALLEST_VARIANCE = 1e-3
MOST_VERTICES = 2500  # that the map is fitted on, on either side
SCORES_AT_ONCE = 1 << 22
LOCAL_ROUNDS, LOCAL_DOUBT = 20, 2
SMALLEST_SPREAD, LEAST_MISS = 1e-7, 0.02
ANCHORS = 64
SAMPLE, MOVED = 256, 0.1
VOTES = 8  # how many independent distances all the anchors' are worth
SPREAD, SPREAD_PER_LENGTH = 0.03, 0.1  # by how much a distance varies between shapes of area 1
DOUBT = 2  # the anchors' logits are divided by this, because a network is too sure of its mistakes


class Logits(NamedTuple):
    """For a surface's vertex x and the template's vertex t: ``embedding[x] · weight[t] + bias[t]``."""

    embedding: Tensor
    weight: Tensor
    bias: Tensor

    def of(self, embedding: Tensor) -> Tensor:
        return torch.addmm(self.bias, embedding, self.weight.T)

    def expected(self, values: Tensor) -> Tensor:
        """The mean of the template's ``values`` under each vertex's soft match."""
        parts = self.embedding.split(max(64, SCORES_AT_ONCE // len(self.bias)))
        return torch.cat([shares_of(self.of(part)) @ values for part in parts])

    def plus(self, here: Tensor, there: Tensor, bias: Tensor | float = 0) -> "Logits":
        return Logits(
            torch.cat([self.embedding, here], 1), torch.cat([self.weight, there], 1), self.bias + bias
        )


def shares_of(logits: Tensor) -> Tensor:
    return (logits - logits.amax(1, keepdim=True)).clamp_(min=-50).softmax(1)  # no slow subnormals


def unmoved(before: Logits, after: Logits, chart: TemplateChart) -> float:
    """The share of a sample of the matches that refinement left about where they were."""
    rows = slice(None, None, -(-len(before.embedding) // SAMPLE))
    cells = chart.coarse.nearest_vertices()
    old, new = (cells[each.of(each.embedding[rows]).argmax(1).cpu()] for each in (before, after))
    return float((chart.distances[old, new] < MOVED).float().mean())


def keep_distances(given: Logits, surface: Resampled, chart: TemplateChart) -> Logits:
    """Favour matches whose distances to those of some anchors are the same as on the surface.

    The anchors settle among themselves first, and one that fits badly loses its vote. Distances survive a cut
    but for one scale, which is fitted too, so this works on a part of a shape.
    """
    like = given.embedding
    anchors, lengths = farthest_points(surface.pos, surface.face, ANCHORS)
    is_joined = lengths.T.isfinite().to(like)
    anchors, lengths = anchors.to(like.device), lengths.T.nan_to_num(posinf=0).to(like)
    precision = is_joined / (SPREAD + SPREAD_PER_LENGTH * lengths).square()
    between, distances = lengths[anchors], chart.distances.to(like)
    squares, is_far = distances.square(), between > between.mean() / 2
    coarse = chart.coarse._replace(
        corners=chart.coarse.corners.to(like.device), weights=chart.coarse.weights.to(like)
    )
    cells = coarse.nearest_vertices()
    logits = given.of(like[anchors]) / DOUBT
    shares = shares_of(logits)
    for _ in range(ROUNDS):
        pooled = like.new_zeros(len(anchors), len(distances)).index_add_(1, cells, shares)
        expected = pooled @ distances
        mean, mean_square = pooled @ expected.T, pooled @ squares @ pooled.T
        scale = (mean / between)[is_far].nanmedian().nan_to_num(1)
        misses = (scale * between * (scale * between - 2 * mean) + mean_square) * precision[anchors]
        votes = 1 / (4 + misses.mean(0))
        weights = precision * (VOTES / 2 * votes / votes.sum())
        # -weights (scale lengths - expected)², less what all of a row share
        here, there = torch.cat([2 * scale * weights * lengths, -weights], 1), coarse.at_points(expected.T)
        there = torch.cat([there, there.square()], 1)
        shares = shares.lerp(shares_of(torch.addmm(logits, here[anchors], there.T)), 0.5)
    return given.plus(here, there)


def keep_neighbors(scores: Tensor, candidates: Tensor, face: Tensor, chart: TemplateChart) -> Tensor:
    """Of each vertex's candidates, favour that whose neighbours lie where its own neighbours' matches do.

    How far to trust that is measured on the matches themselves: much where the triangles are alike, and
    little on a remeshed shape. All is on the CPU, and ``scores`` has the candidates' logits.
    """
    points, rings, shares = chart.positions[candidates], chart.rings[candidates], shares_of(scores)
    for _ in range(LOCAL_ROUNDS):
        own, ring = ((shares.unsqueeze(2) * each).sum(1) for each in (points, rings))
        middle, mean_square = ring_means(torch.cat([own, own.square()], 1), face).chunk(2, 1)
        spread = (mean_square - middle.square()).sum(1, keepdim=True).clamp(min=SMALLEST_SPREAD)
        usual = ((middle - ring).square().sum(1, keepdim=True) / spread).mean()
        misses = (rings - middle.unsqueeze(1)).square().sum(2) / spread
        shares = shares.lerp(shares_of(scores - misses / (LOCAL_DOUBT * usual + LEAST_MISS)), 0.5)
    return candidates.gather(1, shares.argmax(1, keepdim=True))[:, 0]


def keep_modes(given: Logits, inputs: Inputs, vectors: Tensor) -> Logits:
    """Favour matches that agree with one functional map.

    An isometry carries the surface's lowest eigenfunctions to the template's, ``vectors``, by an orthogonal
    matrix. Fit that matrix to the soft matches, and the matches to it, in turn: a hand that was taken for the
    other is outvoted by the rest of the shape. A mode counts only as far as it fits, so little on shapes that
    are far from isometric.
    """
    embedding, weight, bias = given
    rows, classes = (slice(None, None, -(-len(side) // MOST_VERTICES)) for side in (embedding, weight))
    logits = torch.addmm(bias[classes], embedding[rows], weight[classes].T)
    own, theirs = inputs["vectors"][:, : MODES + SPARE_MODES], vectors[:, :MODES]
    mass = inputs["mass"][rows] / inputs["mass"][rows].sum()
    powers = torch.cat([theirs[classes], theirs[classes].square()], 1)
    scores = logits
    for _ in range(ROUNDS):
        mean, mean_square = (shares_of(scores) @ powers).chunk(2, 1)
        left, _, right = torch.linalg.svd((own[rows].T * mass) @ mean, full_matrices=False)
        carried = own @ (left @ right)
        variance = mass @ (carried[rows] * (carried[rows] - 2 * mean) + mean_square)
        scale = (TRUST / 2 / (variance + SMALLEST_VARIANCE)).sqrt()
        here, there = carried * scale, theirs * scale
        scores = torch.addmm(logits, here[rows], there[classes].T, alpha=2) - there[classes].square().sum(1)
    return given.plus(2 * here, there, -there.square().sum(1))
