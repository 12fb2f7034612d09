import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch.nn.parameter import is_lazy

from tgx._ops.devices import cpu_by_default
from tgx._ops.patches.reference import VARIANCE_FLOOR
from tgx.nn import GMMConv
from tgx.plot.canvas import as_array, figure_of, new_figure

LEVELS = [math.exp(-1 / 2), math.exp(-1 / 8)]  # the weights at σ and σ / 2 from the mean
MOST_IN_LEGEND = 10


class _Profile(NamedTuple):
    """The Gaussians along one coordinate. ``weights`` is ``[kernels, points]``."""

    points: np.ndarray
    means: np.ndarray
    weights: np.ndarray


@cpu_by_default
def kernels(
    layer: GMMConv, *, coordinates: Sequence[int] | None = None, polar: bool = False, ax: Axes | None = None
) -> Figure:
    """Draw the Gaussians of a ``GMMConv``, and return the figure.

    One coordinate gives curves. Two give each mean as a dot, with contours at σ / 2 and σ. The view is the
    layer's ``coordinate_range``, widened to hold the means, or one turn of a periodic coordinate.

    Args:
        layer: A layer whose channels share their Gaussians.
        coordinates: The one or two to show, by default the first two. Each Gaussian is cut through its mean.
        polar: Show the two as a radius and an angle, which is in radians unless it has a period.
        ax: The axes to draw on, polar ones for ``polar``. By default, those of a new figure.

    >>> figure = kernels(GMMConv(1, 8, dim=2, kernel_size=6, period=(None, 2 * math.pi)), polar=True)
    """
    _check_layer(layer)
    shown = list(range(min(layer.dim, 2)) if coordinates is None else coordinates)
    if len(shown) not in (1, 2) or len(set(shown) & set(range(layer.dim))) != len(shown):
        raise ValueError(
            f"coordinates must be one or two different ones of 0 to {layer.dim - 1}, got {shown}"
        )
    if polar and len(shown) != 2:
        raise ValueError(f"polar needs two coordinates, a radius and an angle, got {shown}")
    if ax is None:
        ax = new_figure(5.2).add_subplot(projection="polar" if polar else None)
    elif polar != (ax.name == "polar"):
        raise ValueError(f"polar={polar} does not suit axes with the projection {ax.name!r}")

    count = layer.kernel_size
    colors = colormaps["tab10"](range(count)) if count <= 10 else colormaps["turbo"](np.linspace(0, 1, count))
    profiles = [_profile(layer, d) for d in shown]
    if len(shown) == 1:
        for k, weights in enumerate(profiles[0].weights):
            ax.plot(profiles[0].points, weights, color=colors[k], linewidth=2, label=f"kernel {k}")
        ax.set(xlim=profiles[0].points[[0, -1]], xlabel=f"u[{shown[0]}]", ylabel="weight w(u)")
    elif polar:
        radius, angle = profiles
        radians = 2 * math.pi / (layer.period[shown[1]] or 2 * math.pi)
        _contours(ax, _Profile(angle.points * radians, angle.means * radians, angle.weights), radius, colors)
        ax.set_ylim(min(0, radius.points[0]), radius.points[-1])
    else:
        _contours(ax, profiles[0], profiles[1], colors)
        ax.set(xlabel=f"u[{shown[0]}]", ylabel=f"u[{shown[1]}]")
    ax.grid(True, alpha=0.25)
    if count <= MOST_IN_LEGEND:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1.1 if polar else 1, 1))
    return figure_of(ax)


def _check_layer(layer: GMMConv) -> None:
    if not isinstance(layer, GMMConv):
        raise TypeError(
            f"layer must be a tgx.nn.GMMConv, got {type(layer).__module__}.{type(layer).__name__}"
        )
    if layer.separate_gaussians:
        raise ValueError("cannot draw a layer with separate_gaussians: each pair of channels has its own")
    if is_lazy(layer.mu):
        raise ValueError("a lazy layer has no Gaussians yet: call it once, or load its state_dict")
    if not (layer.mu.isfinite().all() and layer.sigma.isfinite().all()):
        raise ValueError("the layer's mu or sigma holds NaN or infinite values")


def _profile(layer: GMMConv, d: int) -> _Profile:
    means, sigma = as_array(layer.mu[:, d]), as_array(layer.sigma[:, d])
    low, high = (end[d] for end in layer.coordinate_range)
    if period := layer.period[d]:
        high, means = low + period, low + (means - low) % period
    else:
        margin = (high - low or 1) / 20
        low, high = min(low, means.min() - margin), max(high, means.max() + margin)
    points = np.union1d(np.linspace(low, high, 201), means)  # so that no narrow peak is missed
    offsets = points - means[:, None]
    if period:
        offsets -= period * np.round(offsets / period)
    return _Profile(points, means, np.exp(-0.5 * offsets**2 / (sigma[:, None] ** 2 + VARIANCE_FLOOR)))


def _contours(ax: Axes, x: _Profile, y: _Profile, colors: np.ndarray) -> None:
    for k, color in enumerate(colors):
        weights = np.outer(y.weights[k], x.weights[k])
        ax.contourf(x.points, y.points, weights, [LEVELS[0], 2], colors=[color], alpha=0.12)
        ax.contour(x.points, y.points, weights, LEVELS, colors=[color], linewidths=[1.5, 0.6])
        ax.plot(x.means[k], y.means[k], "o", color=color, label=f"kernel {k}")
