"""What a model file notes of its training data, so that ``predict_operator`` reads new fields alike."""

from typing import Any

import torch
from torch import Tensor

from tgx.datasets.fields.axes import Layout
from tgx.datasets.fields.reading import Pairs
from tgx.tasks.fields.input_range import describe_inputs

ON_A_WALL = 0.02  # of the targets' largest spread among the samples
INSIDE = 4  # times the spread on a wall
MOST_SAMPLES, MOST_CHANNELS = 64, 8


def take_notes(pairs: Pairs, train: Tensor, inputs: Tensor, layout: Layout) -> dict[str, Any]:
    """``inputs`` stand for all that the model sees of the training samples."""
    wide = [name for name, fields in (("x", pairs.x), ("y", pairs.y)) if fields.dtype == torch.float64]
    notes = {"inputs": describe_inputs(inputs), "float64": wide, "channels_last": layout.channels_last}
    if layout.x and (layout.y or not layout.trajectories):
        notes["x"] = layout.x
    if layout.subsample > 1:
        reaches_the_end = all((size - 1) % layout.subsample == 0 for size in pairs.full_grid)
        notes |= {"full_grid": list(pairs.full_grid), "subsample": layout.subsample}
        return notes | {"nodes": "ends" if reaches_the_end else "start"}
    return (
        notes
        if pairs.pos is not None
        else notes | {"nodes": _find_nodes(pairs.y[train[:MOST_SAMPLES], -MOST_CHANNELS:])}
    )


def _find_nodes(y: Tensor) -> str:
    """A node on which the targets are the same in all samples lies on a wall."""
    spread = y.double().std(0, correction=0)
    spread = spread / spread.flatten(1).amax(1).clamp(min=1e-300).view(-1, *[1] * (y.dim() - 2))
    for axis in range(1, spread.dim()):
        first, last = (spread.select(axis, end).reshape(len(spread), -1).amax(1) for end in (0, -1))
        if ((first < ON_A_WALL) & (last > INSIDE * first) & (last > ON_A_WALL / INSIDE)).any():
            return "start"
        if ((first < 1e-6) & (last < 1e-6) & (spread.flatten(1).amax(1) > 0)).any():
            return "ends"
    return "centres"
