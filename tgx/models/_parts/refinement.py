"""Make a classifier's matches agree with one another, through a functional map."""

import torch
from torch import Tensor

from tgx.models._parts.shape_inputs import Inputs

ROUNDS = 6
MODES = 20
SPARE_MODES = 8  # on the surface, where a mode of the template may come later
TRUST = 0.3  # below 1, because the modes' errors are far from independent
SMALLEST_VARIANCE = 1e-3
MOST_VERTICES = 2500  # that the map is fitted on, on either side


def isometry_prior(
    embedding: Tensor, weight: Tensor, bias: Tensor, inputs: Inputs, vectors: Tensor
) -> tuple[Tensor, Tensor]:
    """Coordinates for the surface's vertices and the template's, whose squared distance a logit should lose.

    An isometry carries the surface's lowest eigenfunctions to the template's, ``vectors``, by an orthogonal
    matrix. Fit that matrix to the soft matches, and the matches to it, in turn: a hand that was taken for the
    other is outvoted by the rest of the shape. A mode counts only as far as it fits, so little on shapes that
    are far from isometric.
    """
    rows, classes = (slice(None, None, -(-len(side) // MOST_VERTICES)) for side in (embedding, weight))
    logits = torch.addmm(bias[classes], embedding[rows], weight[classes].T)
    own, theirs = inputs["vectors"][:, : MODES + SPARE_MODES], vectors[:, :MODES]
    mass = inputs["mass"][rows] / inputs["mass"][rows].sum()
    powers = torch.cat([theirs[classes], theirs[classes].square()], 1)
    scores = logits
    for _ in range(ROUNDS):
        shares = (scores - scores.amax(1, keepdim=True)).clamp_(min=-50).softmax(1)  # no slow subnormals
        mean, mean_square = (shares @ powers).chunk(2, 1)
        left, _, right = torch.linalg.svd((own[rows].T * mass) @ mean, full_matrices=False)
        carried = own @ (left @ right)
        variance = mass @ (carried[rows] * (carried[rows] - 2 * mean) + mean_square)
        scale = (TRUST / 2 / (variance + SMALLEST_VARIANCE)).sqrt()
        here, there = carried * scale, theirs * scale
        scores = torch.addmm(logits, here[rows], there[classes].T, alpha=2) - there[classes].square().sum(1)
    return here, there
