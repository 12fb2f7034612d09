"""What a matcher knows of its training shapes, and which other shapes it can be trusted on."""

import math
from collections.abc import Sequence
from typing import NotRequired, TypedDict

import numpy as np
from torch import Tensor
from torch_geometric.data import Data

from tgx.mesh.likeness import covered_and_torn, opening, outline, spectral_gap
from tgx.mesh.normal_form import normal_form, piece_areas
from tgx.mesh.registration import SKETCH, sketch
from tgx.mesh.resampling import Resampled

GAP = 0.2  # whole bodies of any build stay within about 0.17 of one another
# Half a body can come as close as that, but is open. So a new opening wider than a knee lowers the limit.
FREE_OPENING, GAP_PER_OPENING, LEAST_GAP = 0.08, 2.0, 0.05
LEAST_COVERED, MOST_TORN = 0.85, 0.1  # by matches that speak for a shape, whatever its spectrum
LEAST_PART, LEAST_CUT = 0.25, 0.02  # the cover and opening of a part, for a model that has learned from parts
LEAST_STEADY = 0.5
MOST_STRAY = 0.05  # of the area, in more pieces than the template has
MARGIN = 1.25  # on what the training shapes showed
MOST_OUTLINES = 32


class Experience(TypedDict):
    """Each training shape's sketch, and their widest spectral gap to the template and widest opening.

    ``cut`` says whether it was trained on parts of them too.
    """

    shapes: list[list[float]]
    gap: float
    opening: float
    cut: NotRequired[bool]


def experience_of(shapes: Sequence[Data], pieces: int, cut: bool) -> Experience:
    """The first shape is the template."""
    chosen = np.linspace(0, len(shapes) - 1, min(len(shapes), MOST_OUTLINES)).round().astype(int)
    outlines = [outline(normal_form(shapes[index], pieces)) for index in chosen]
    return {
        "shapes": [sketch(shape) for shape in shapes],
        "gap": max(spectral_gap(each, outlines[0]) for each in outlines),
        "opening": max(each.opening for each in outlines),
        "cut": cut,
    }


def check_experience(experience: Experience | None) -> None:
    if experience is not None and not all(
        len(each) == SKETCH and all(map(math.isfinite, [*each, experience["gap"], experience["opening"]]))
        for each in experience["shapes"]
    ):
        raise ValueError(f"each training shape needs a sketch of {SKETCH} finite numbers")


def misfit(
    surface: Resampled, template: Resampled, experience: Experience | None, matches: Tensor, steady: float = 1
) -> str | None:
    """Why these matches cannot be trusted, if the surface is unlike the template. Both are in normal form.

    ``steady`` is the share of them that refinement left alone. It can make even noise look unbroken.
    """
    covered, torn = covered_and_torn(surface, template, matches)
    known = experience or Experience(shapes=[], gap=0, opening=0)
    is_sound = torn <= MOST_TORN and steady >= LEAST_STEADY
    if is_sound and known.get("cut") and covered >= LEAST_PART and opening(surface) > LEAST_CUT:
        return None
    areas, expected = piece_areas(surface.pos, surface.face), len(piece_areas(template.pos, template.face))
    if areas.sort(descending=True).values[expected:].sum() > MOST_STRAY:
        return f"it is in {len(areas)} sizeable pieces and the template in {expected}"
    if is_sound and covered >= LEAST_COVERED:
        return None
    own, theirs = outline(surface), outline(template)
    opened = max(0, own.opening - max(FREE_OPENING, MARGIN * theirs.opening, MARGIN * known["opening"]))
    limit = max(LEAST_GAP, max(GAP, MARGIN * known["gap"]) - GAP_PER_OPENING * opened)
    if (gap := spectral_gap(own, theirs)) <= limit:
        return None
    reason = f"its spectrum differs by {gap:.3f}, and the limit is {limit:.3f}"
    return reason + (" for a shape with so large an opening" if opened else "")
