"""The prepared copies of the training shapes, and their cache."""

import hashlib
import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data

from tgx._storage import read_cache, write_cache
from tgx.distributed.ranks import ALONE, Ranks
from tgx.mesh.normal_form import normal_form
from tgx.mesh.resampling import Resampled, to_resolution
from tgx.mesh.variants import decimated, evenly_remeshed, warped
from tgx.models._parts.shape_inputs import Inputs
from tgx.models.shape_matcher import ShapeMatcher

CACHE_VERSION = 2  # raise it with any change to what a copy holds. It also seeds the copies
MOST_POINTS = 4096
# Each shape goes through these in turn. None keeps its triangles.
REMESHERS = (None, decimated, evenly_remeshed, None, decimated, evenly_remeshed, decimated)


class Copy(NamedTuple):
    """The network's inputs in half precision, with the template vertex of each point as ``"labels"``."""

    inputs: Inputs
    remeshed: bool


def make_copies(
    model: ShapeMatcher,
    shapes: list[Data],
    augment: bool,
    seed: int,
    cache: Path | None,
    ranks: Ranks = ALONE,
) -> Iterator[Copy]:
    """One copy of each shape; with ``augment``, round after round of them, warped and remeshed.

    Ranks take the copies in turn. All read the cache, and rank 0 alone adds to it. Its files are written
    whole and named by all that decides their contents, so any number of jobs can share it.
    """
    order = np.random.default_rng(seed).permutation(len(shapes)).tolist()
    template_points = model.template_points.cpu()
    form = lru_cache(128)(lambda index: normal_form(shapes[index], model.sizes["pieces"]))
    digest = lru_cache(None)(lambda index: _digest(shapes[index], model))
    for number in count(ranks.rank, ranks.count):
        turn, place = divmod(number, len(order))
        if turn and not augment and number >= ranks.count:  # with more ranks than shapes, some repeat one
            return
        index = order[place]
        remesher = REMESHERS[(turn + place) % len(REMESHERS)] if augment else None
        warp = augment and (remesher is not None or turn >= len(REMESHERS) // 2)
        recipe = f"{seed}-{turn}-{remesher.__name__ if remesher else 'kept'}-{int(warp)}"
        file = None if cache is None else cache / f"copy-{digest(index)}-{recipe}.safetensors"
        inputs = None if file is None else read_cache(file)
        if inputs is None:
            rng = np.random.default_rng([seed, turn, int(digest(index), 16)])
            points = torch.from_numpy(rng.permutation(len(template_points))[:MOST_POINTS])
            surface: Resampled = form(index).select(shapes[index].point_index[points])
            surface = warped(surface, rng) if warp else surface
            if remesher is not None:
                surface = remesher(surface, model.resolution, rng)
            else:
                surface = to_resolution(surface, model.resolution)
            inputs = _compact(model._inputs(surface) | {"labels": template_points[points]})
            if file is not None and ranks.leads and not write_cache(file, inputs):
                cache = None
        yield Copy(inputs, remesher is not None)


def _digest(shape: Data, model: ShapeMatcher) -> str:
    settings = CACHE_VERSION, model.design, model.resolution, model.sizes
    digest = hashlib.sha256(json.dumps(settings).encode())
    for part in shape.pos, shape.face, shape.point_index, model.template_points:
        digest.update(part.cpu().numpy().tobytes())
    return digest.hexdigest()[:24]


def _compact(inputs: Inputs) -> Inputs:
    limit = torch.finfo(torch.float16).max
    return {
        key: (value.clamp(-limit, limit).half() if value.is_floating_point() else value.int()).contiguous()
        for key, value in inputs.items()
    }
