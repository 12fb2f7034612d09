from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tgx.plot.canvas import as_array, new_figure

ERROR = "prediction − truth"


def fields(prediction: Any, truth: Any, *, pos: Any = None) -> Figure:
    """Draw a predicted field beside the true one, with their difference, and return the figure.

    Args:
        prediction: One channel of one sample, as a tensor or an array: ``[n]`` or ``[height, width]``. Of
            a 3D grid, the slice in the middle of the last axis is drawn.
        truth: The same shape.
        pos: For scattered points, where they are: ``[n, d]`` with d from 1 to 3.

    >>> wave = np.sin(np.linspace(0, 6, 64))
    >>> figure = fields(1.01 * wave, wave)
    """
    prediction, truth = as_array(prediction), as_array(truth)
    if prediction.shape != truth.shape or truth.ndim not in (1, 2, 3) or not truth.size:
        shapes = f"{list(prediction.shape)} and {list(truth.shape)}"
        raise ValueError(
            f"prediction and truth must both be [n] or [height, width], or one 3D grid, not {shapes}"
        )
    if pos is not None:
        pos = as_array(pos)
        if pos.ndim != 2 or pos.shape[:1] != truth.shape or not 1 <= pos.shape[1] <= 3:
            shapes = f"{list(pos.shape)} for {list(truth.shape)}"
            raise ValueError(f"pos must be [n, d] with d from 1 to 3 for fields [n], not {shapes}")
    if truth.ndim == 1 and (pos is None or pos.shape[1] == 1):
        return _curves(prediction, truth, pos)
    return _maps(middle_slice(prediction), middle_slice(truth), pos)


def middle_slice(field: np.ndarray) -> np.ndarray:
    return field[:, :, field.shape[2] // 2] if field.ndim == 3 else field


def _curves(prediction: np.ndarray, truth: np.ndarray, pos: np.ndarray | None) -> Figure:
    where = np.arange(len(truth)) if pos is None else pos[:, 0]
    order = where.argsort()
    figure = new_figure(10.4)
    left, right = figure.subplots(1, 2)
    left.plot(where[order], truth[order], linewidth=3, color="0.7", label="truth")
    left.plot(where[order], prediction[order], "--", label="prediction")
    left.legend(frameon=False)
    right.plot(where[order], (prediction - truth)[order], color="C3")
    for ax, title in (left, "truth and prediction"), (right, ERROR):
        ax.set(title=title, xlabel="grid point" if pos is None else "position")
        ax.grid(alpha=0.25)
    return figure


def _maps(prediction: np.ndarray, truth: np.ndarray, pos: np.ndarray | None) -> Figure:
    error = prediction - truth
    shared = {"vmin": min(truth.min(), prediction.min()), "vmax": max(truth.max(), prediction.max())}
    centred = {"vmin": -abs(error).max(), "vmax": abs(error).max(), "cmap": "coolwarm"}
    panels = [("truth", truth, shared), ("prediction", prediction, shared), (ERROR, error, centred)]
    figure = new_figure(13)
    for number, (title, values, colors) in enumerate(panels, 1):
        draw_map(figure, (1, 3, number), title, values, pos, **colors)
    return figure


def draw_map(
    figure: Figure, place: tuple[int, int, int], title: str, values: np.ndarray, pos: Any, **colors: Any
) -> None:
    solid = pos is not None and pos.shape[1] == 3
    ax: Any = figure.add_subplot(*place, title=title, projection="3d" if solid else None)
    if pos is None:
        drawn = ax.imshow(values.T, origin="lower", **colors)  # the first axis runs across, as in pos
    else:
        drawn = ax.scatter(*pos.T, c=values, s=min(60, 30_000 / len(pos)), linewidths=0, **colors)
        ax.set_aspect("equal")
    figure.colorbar(drawn, ax=ax, shrink=0.8)
