from collections.abc import Callable, Mapping

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from tgx.plot.canvas import figure_of, new_figure


def responses(filters: Mapping[str, Callable[[Tensor], Tensor]], *, ax: Axes | None = None) -> Figure:
    """Draw functions of λ on [0, 2], and return the figure.

    Args:
        filters: A label for each function, which may be the ``response`` method of a layer or a model.
        ax: The axes to draw on. By default, those of a new figure.

    >>> figure = responses({"heat": lambda lam: torch.exp(-3 * lam)})
    """
    if ax is None:
        ax = new_figure().subplots()
    lam = torch.linspace(0, 2, 401)
    for label, response in filters.items():
        curves = response(lam).detach().cpu().double()
        first, *others = ax.plot(lam.numpy(), curves.numpy(), linewidth=2)
        first.set_label(label)
        for line in others:  # a filter for each channel
            line.set_color(first.get_color())
    ax.axhline(0, color="0.6", linewidth=0.8)
    ax.set(xlim=(0, 2), xlabel="eigenvalue λ (0: smooth, 2: alternating)", ylabel="response h(λ)")
    ax.grid(alpha=0.25)
    ax.legend(frameon=False)
    return figure_of(ax)
