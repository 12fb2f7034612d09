"""The figure that a plot is drawn on, and what all plots hand to it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def new_figure(width: float = 6.4) -> Figure:
    return Figure(figsize=(width, 4), dpi=150, layout="constrained")


def figure_of(ax: Axes) -> Figure:
    figure = ax.figure
    while not isinstance(figure, Figure):  # the axes may be in a subfigure
        figure = figure.figure
    return figure


def plain_legend(ax: Axes, entries: Sequence[tuple[Artist, str]], **options: Any) -> None:
    """A legend whose labels stay text: Matplotlib would drop "_name" and read "$…$" as a formula."""
    legend = ax.legend([artist for artist, _ in entries], [""] * len(entries), **options)
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label, parse_math=False, usetex=False)


def as_array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return values.cpu().double().numpy(force=True)
    return np.asarray(values, dtype=float)
