"""The figure that a plot is drawn on."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def new_figure(width: float = 6.4) -> Figure:
    return Figure(figsize=(width, 4), dpi=150, layout="constrained")


def figure_of(ax: Axes) -> Figure:
    figure = ax.figure
    while not isinstance(figure, Figure):  # the axes may be in a subfigure
        figure = figure.figure
    return figure
