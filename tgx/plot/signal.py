from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from tgx.plot.canvas import as_array, new_figure

OVERSHOOT = 0.1  # a signal that passes zero by less than this share of its peak counts as one-signed


def signals(before: Any, after: Any, *, pos: Any = None, edge_index: Any = None) -> Figure:
    """Draw a signal before and after filtering, each on its own colour scale, and return the figure.

    Args:
        before: One channel, as a tensor or an array: an image ``[height, width]``, or with ``pos`` a value
            for each node, ``[nodes]`` or ``[nodes, 1]``.
        after: The same shape.
        pos: Where the nodes are, ``[nodes, 2]``.
        edge_index: ``[2, edges]``, to draw beneath the nodes.

    >>> image = np.eye(8)
    >>> figure = signals(image, image - image.mean())
    """
    panels = {"before": as_array(before), "after": as_array(after)}
    shape = panels["before"].shape
    if shape != panels["after"].shape or 0 in shape:
        shapes = f"{list(shape)} and {list(panels['after'].shape)}"
        raise ValueError(f"before and after must have one shape, and not be empty, got {shapes}")
    for name, values in panels.items():
        if len(bad := values[~np.isfinite(values)]):
            raise ValueError(f"{name} must be finite, got {bad[0]}")
    if pos is not None:
        pos = as_array(pos)
        if pos.shape[1:] != (2,) or shape not in ((len(pos),), (len(pos), 1)):
            raise ValueError(
                f"pos must be [nodes, 2] for one value a node, got {list(pos.shape)} for {list(shape)}"
            )
    elif len(shape) != 2 or shape[1] == 1 or edge_index is not None:
        raise ValueError(f"only an image [height, width] with no edge_index needs no pos, got {list(shape)}")
    segments = None if edge_index is None else _segments(edge_index, pos)

    figure = new_figure(9.6)
    for ax, (title, values) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        drawn: Any
        if pos is None:
            drawn = ax.imshow(values, **_colors(values, "gray"))
        else:
            if segments is not None:
                ax.add_collection(LineCollection(list(segments), colors="0.75", linewidths=0.5, zorder=0))
            size = min(80, 20_000 / len(pos))
            outline = {"edgecolors": "0.3", "linewidths": 0.3 if size > 15 else 0}
            drawn = ax.scatter(*pos.T, c=values.ravel(), s=size, **outline, **_colors(values, "viridis"))
            ax.set_aspect("equal")
        ax.set_title(title)
        ax.set_axis_off()
        figure.colorbar(drawn, ax=ax, shrink=0.85)
    return figure


def _segments(edge_index: Any, pos: np.ndarray) -> np.ndarray:
    ends = as_array(edge_index)
    if ends.ndim != 2 or len(ends) != 2:
        raise ValueError(f"edge_index must be [2, edges], got {list(ends.shape)}")
    if len(bad := ends[(ends < 0) | (ends >= len(pos)) | (ends % 1 != 0)]):
        raise ValueError(f"edge_index holds {bad[0]:g}, but there are {len(pos)} nodes")
    return pos[np.unique(np.sort(ends.T.astype(int)), axis=0)]  # each edge once


def _colors(values: np.ndarray, one_signed: str) -> dict[str, Any]:
    peak = abs(values).max()
    if min(values.max(), -values.min()) > OVERSHOOT * peak:
        return {"cmap": "RdBu_r", "vmin": -peak, "vmax": peak}
    return {"cmap": one_signed}
