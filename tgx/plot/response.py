import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from torch import Tensor
from torch_geometric.typing import SparseTensor

from tgx._ops.devices import cpu_by_default
from tgx.filters import Basis
from tgx.graph import Laplacian
from tgx.plot.canvas import as_array, figure_of, new_figure, plain_legend
from tgx.plot.density import eigenvalue_shares

LEGEND_COLUMNS = 3
BINS = 41  # odd, so that the spike which many graphs have at λ = 1 is in the middle of one


@cpu_by_default
def responses(
    filters: Mapping[str, Callable[[Tensor], Tensor]],
    *,
    wanted: Callable[[Tensor], Tensor] | None = None,
    graph: Tensor | SparseTensor | Laplacian | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw functions of λ on [0, 2], and return the figure.

    Args:
        filters: A label for each function, which may be the ``response`` method of a layer or a model.
        wanted: A response to compare them with, drawn dashed.
        graph: An undirected graph, as a ``Laplacian`` or anything that one is built from. An estimate of its
            eigenvalues' histogram goes behind the curves, at a cost linear in the edges.
        ax: The axes to draw on. By default, those of a new figure.

    >>> figure = responses({"heat": lambda lam: torch.exp(-3 * lam)}, graph=torch.tensor([[0, 1], [1, 0]]))
    """
    if not isinstance(filters, Mapping) or any(isinstance(h, torch.nn.Module) for h in filters.values()):
        raise TypeError('filters must give a label to each function of λ, as in {"learned": layer.response}')
    ax = ax or new_figure().subplots()
    lam = torch.linspace(0, 2, 401)
    entries: list[tuple[Artist, str]] = []
    for label, response in filters.items():
        first, *others = ax.plot(lam.numpy(), _curves(label, response, lam), linewidth=2)
        first.set_label(label)
        entries.append((first, label))
        if others:  # a filter for each channel
            for line in first, *others:
                line.set(color=first.get_color(), linewidth=1.2, alpha=max(0.35, len(others) ** -0.3))
    if wanted is not None:
        lines = ax.plot(lam.numpy(), _curves("wanted", wanted, lam), "k--", linewidth=1.2, label="wanted")
        entries.append((lines[0], "wanted"))
    placement: dict[str, Any] = {}
    if graph is not None:
        entries.append((_histogram(ax, graph), "eigenvalues"))
        # The bars leave no free corner, so the legend gets a strip of its own on top.
        placement = {"loc": "upper center", "ncols": LEGEND_COLUMNS, "fontsize": "small"}
        low, high = ax.get_ylim()
        ax.set_ylim(low, high + 0.09 * (high - low) * math.ceil(len(entries) / LEGEND_COLUMNS))
    _frame(ax, "response h(λ)")
    if entries:
        plain_legend(ax, entries, frameon=False, **placement)
    return figure_of(ax)


@cpu_by_default
def polynomials(basis: Basis, *, ax: Axes | None = None) -> Figure:
    """Draw the K + 1 polynomials of a basis on [0, 2], coloured by their index, and return the figure.

    >>> from tgx.filters import Bernstein
    >>> figure = polynomials(Bernstein(4))
    """
    if not isinstance(basis, Basis):
        raise TypeError(f"basis must come from tgx.filters, such as Bernstein(10), got {basis!r}")
    ax = ax or new_figure().subplots()
    count = basis.K + 1
    lam = 1 - torch.linspace(0, torch.pi, max(401, 4 * count), dtype=torch.float64).cos()
    colors = colormaps["viridis"](np.linspace(0, 0.92, count))
    for values, color in zip(as_array(basis.evaluate(lam)).T, colors, strict=True):
        ax.plot(as_array(lam), values, color=color, linewidth=1.8 if count <= 16 else 0.8)
    _frame(ax, "polynomial at λ")
    ax.set_title(repr(basis), parse_math=False, usetex=False)
    key = ScalarMappable(BoundaryNorm(np.arange(count + 1) - 0.5, count), ListedColormap(colors))
    bar = ax.figure.colorbar(key, ax=ax, label="k", ticks=MaxNLocator(11, integer=True, min_n_ticks=1))
    bar.minorticks_off()
    return figure_of(ax)


def _curves(label: str, response: Callable[[Tensor], Tensor], lam: Tensor) -> np.ndarray:
    values = as_array(response(lam.clone()))
    if values.ndim > 2 or values.shape[:1] not in ((), lam.shape):
        raise ValueError(f"{label!r} must give a value for each of {len(lam)} λ, got {list(values.shape)}")
    if len(bad := values[~np.isfinite(values)]):
        raise ValueError(f"{label!r} must be finite on [0, 2], got {bad[0]}")
    return values if values.ndim else np.full(len(lam), values)


def _histogram(ax: Axes, graph: Tensor | SparseTensor | Laplacian) -> Artist:
    edges = np.linspace(0, 2, BINS + 1)
    shares = eigenvalue_shares(graph if isinstance(graph, Laplacian) else Laplacian(graph), edges)
    behind = ax.twinx()
    bars = behind.stairs(shares, edges, fill=True, color="0.86", linewidth=0)
    behind.set_ylim(0, 1.4 * shares.max())
    behind.set_ylabel("share of the eigenvalues", color="0.4")
    behind.tick_params(axis="y", colors="0.4")
    behind.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_zorder(behind.get_zorder() + 1)
    ax.patch.set_visible(False)
    return bars


def _frame(ax: Axes, ylabel: str) -> None:
    ax.axhline(0, color="0.6", linewidth=0.8)
    ax.set(xlim=(0, 2), xlabel="eigenvalue λ (0: smooth, 2: alternating)", ylabel=ylabel)
    ax.grid(alpha=0.25)
