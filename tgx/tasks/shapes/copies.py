"""The prepared copies of the training shapes, and their cache."""

import hashlib
import json
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgx._storage import read_cache, write_cache
from tgx.distributed.ranks import ALONE, Ranks
from tgx.mesh.resampling import Resampled, to_resolution
from tgx.mesh.surface import side_lengths, sides
from tgx.mesh.variants import cut, decimated, evenly_remeshed, scanned, warped
from tgx.models._parts.shape_inputs import Inputs
from tgx.models.shape_matcher import ShapeMatcher
from tgx.tasks.shapes.labels import Labels

CACHE_VERSION = 3  # raise it with any change to what a copy holds
MOST_POINTS = 4096


class Plan(NamedTuple):
    """Each shape goes through the ``turns``: a remesher, or None for none, and whether it is cut."""

    turns: tuple[tuple[Callable[..., Resampled] | None, bool], ...]
    between: bool  # whether remeshed copies have points between the registered ones


WHOLE, CUT = False, True
TURNS = (
    (None, WHOLE),
    (scanned, CUT),
    (decimated, WHOLE),
    (None, WHOLE),
    (scanned, WHOLE),
    (decimated, CUT),
    (None, WHOLE),
    (evenly_remeshed, CUT),
    (scanned, WHOLE),
    (None, CUT),
    (scanned, CUT),
)
# A checkpoint names its job's plan by a number, which also seeds the copies. Version 1 files have plan 2.
PLAN = 3
PLANS = {
    2: Plan(tuple((each, WHOLE) for each in [*(None, decimated, evenly_remeshed) * 2, decimated]), False),
    PLAN: Plan(TURNS, True),
}
UNWARPED_TURNS = 3


class Copy(NamedTuple):
    """The network's inputs in half precision. A point's match is its ``"labels"``, mixed by ``"shares"``."""

    inputs: Inputs
    remeshed: bool


def make_copies(
    model: ShapeMatcher,
    labels: Labels,
    augment: bool,
    seed: int,
    cache: Path | None,
    ranks: Ranks = ALONE,
    plan: int = PLAN,
) -> Iterator[Copy]:
    """One copy of each shape; with ``augment``, round after round of them, cut, warped and remeshed.

    Ranks take the copies in turn. All read the cache, and rank 0 alone adds to it. Its files are written
    whole and named by all that decides their contents, so any number of jobs can share it.
    """
    order = np.random.default_rng(seed).permutation(len(labels.shapes)).tolist()
    turns, between = PLANS[plan]
    registered = lru_cache(128)(labels.registered)
    digest = lru_cache(None)(lambda index: _digest(labels.decided_by(index), model, plan))
    for number in count(ranks.rank, ranks.count):
        turn, place = divmod(number, len(order))
        if turn and not augment and number >= ranks.count:  # with more ranks than shapes, some repeat one
            return
        index = order[place]
        remesher, is_cut = turns[(turn + place) % len(turns)] if augment else (None, WHOLE)
        warp = augment and (remesher is not None or turn >= UNWARPED_TURNS)
        recipe = f"{seed}-{turn}-{remesher.__name__ if remesher else 'kept'}-{int(warp)}{int(is_cut)}"
        name = f"copy{CACHE_VERSION}-{digest(index)}-{recipe}.safetensors"
        inputs = None if cache is None else read_cache(cache / name)
        if inputs is None:
            rng = np.random.default_rng([seed, turn, int(digest(index), 16)])
            surface, points = _draw_points(registered(index), between and remesher is not None, rng)
            shares = surface.weights
            if is_cut:
                surface, left = cut(surface, rng)
                points, shares = points[left], shares[left]
            surface = warped(surface, rng) if warp else surface
            if remesher is not None:
                surface = remesher(surface, model.resolution, rng)
            else:
                surface = to_resolution(surface, model.resolution)
            inputs = _compact(model._inputs(surface) | {"labels": labels.points[points], "shares": shares})
            if cache is not None and ranks.leads and not write_cache(cache / name, inputs):
                cache = None
        yield Copy(inputs, remesher is not None)


def _draw_points(form: Resampled, between: bool, rng: np.random.Generator) -> tuple[Resampled, Tensor]:
    """The surface with some points on it, and for each the registered points of which it is a mean.

    Those ``between`` two teach the network where it is on a long edge, which places matches between vertices.
    """
    points = torch.from_numpy(rng.permutation(len(form.corners))[:MOST_POINTS]).unsqueeze(1)
    vertices, weights = form.corners[:, 0], form.pos.new_ones(len(points), 1)
    point_at = torch.full((len(form.pos),), -1).index_put_((vertices,), torch.arange(len(vertices)))
    ends = point_at[sides(form.face)].T
    odds = (side_lengths(form.pos, form.face).square() * (ends >= 0).all(1)).numpy()
    if between and odds.any():
        count = len(points)
        points = torch.cat([points.repeat(1, 2), ends[rng.choice(len(odds), count, p=odds / odds.sum())]])
        weights = torch.cat([weights, torch.from_numpy(rng.random((count, 1)))])
        weights = torch.cat([weights, 1 - weights], 1)
    return form._replace(corners=vertices[points], weights=weights), points


def _digest(parts: list[Tensor], model: ShapeMatcher, plan: int) -> str:
    settings = plan, model.design, model.resolution, model.sizes
    digest = hashlib.sha256(json.dumps(settings).encode())
    for part in parts:
        digest.update(part.cpu().numpy().tobytes())
    return digest.hexdigest()[:24]


def _compact(inputs: Inputs) -> Inputs:
    limit = torch.finfo(torch.float16).max
    return {
        key: (value.clamp(-limit, limit).half() if value.is_floating_point() else value.int()).contiguous()
        for key, value in inputs.items()
    }
