from collections.abc import Mapping

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from torch import Tensor
from torch_geometric.data import Data

from tgx._ops.devices import cpu_by_default
from tgx.mesh.colors import position_colors
from tgx.mesh.surface import clean_faces, vertex_areas
from tgx.mesh.validation import check_mesh, check_vertices
from tgx.plot.canvas import as_array, figure_of, new_figure, plain_legend
from tgx.plot.raster import render
from tgx.plot.views import aligned_view, upright_view

LARGEST_ERROR = 0.25
PIXELS, MARGIN = 1200, 12  # along a picture's longer side; twice what is shown, which smooths its edges


@cpu_by_default
def princeton_curve(errors: Mapping[str, Tensor], *, ax: Axes | None = None) -> Figure:
    """Draw the share of vertices matched within each error, up to 0.25, and return the figure.

    Args:
        errors: A label for each set of errors, which are geodesic distances over √area. An infinite one
            counts as a vertex that is never matched.
        ax: The axes to draw on. By default, those of a new figure.

    >>> figure = princeton_curve({"model": torch.tensor([0, 0, 0.02, torch.inf])})
    """
    if not errors:
        raise ValueError("errors is empty: give a label and a tensor for each curve")
    rising = {label: _sorted_errors(label, values) for label, values in errors.items()}
    ax = ax or new_figure().subplots()
    radii = np.linspace(0, LARGEST_ERROR, 501)
    lines = []
    for label, values in rising.items():
        shares = values.searchsorted(radii, "right") / len(values)
        lines += ax.plot(radii, shares, linewidth=2, label=label, clip_on=False, zorder=3)
    ax.set(xlim=(0, LARGEST_ERROR), xlabel="geodesic error / √area")
    ax.set(ylim=(0, 1), ylabel="vertices matched within the error")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    plain_legend(ax, list(zip(lines, rising, strict=True)), frameon=False, loc="lower right")
    return figure_of(ax)


@cpu_by_default
def correspondence(template: Data, mesh: Data, match: Tensor) -> Figure:
    """Draw a template beside a mesh that takes its colours from it, and return the figure.

    The template is turned to show its broadest side, and the mesh to agree with it through ``match``.

    Args:
        template: ``pos`` and ``face``. Its ``name``, if it has one, goes in the title.
        mesh: The same.
        match: ``[vertices of mesh]``, the template's vertex for each.
    """
    template_pos, template_face, template_weights = _centred(template, "the template")
    pos, face, weights = _centred(mesh, "the mesh")
    match = check_vertices(match, len(template_pos), "match", "the template").cpu()
    if match.shape != (len(pos),):
        raise ValueError(f"match needs {len(pos)} integers, one a vertex, got {list(match.shape)}")
    colors = position_colors(template.pos).cpu()
    template_pos = upright_view(template_pos, template_weights)
    pos = aligned_view(pos, template_pos[match], weights)

    panels = [
        (_title("template", template), template_pos, template_face, colors),
        (_title("matched", mesh), pos, face, colors[match]),
    ]
    boxes = [points[corners.flatten(), :2].aminmax(dim=0) for _, points, corners, _ in panels]
    extent = torch.stack([high - low for low, high in boxes]).amax(0)
    scale = (PIXELS - 2 * MARGIN) / extent.max()
    size = (extent * scale + 2 * MARGIN).round()
    width, height = map(int, size)
    figure = new_figure(float(np.clip(7.4 * width / height + 0.4, 5, 11)))
    for ax, (title, points, corners, paint), (low, high) in zip(
        figure.subplots(1, 2), panels, boxes, strict=True
    ):
        points = points * scale
        points[:, :2] += size / 2 - (low + high) * scale / 2
        ax.imshow(render(points, corners, paint, height, width), origin="lower")
        ax.set_title(title, parse_math=False, usetex=False, fontsize="medium")
        ax.set_axis_off()
    return figure


def _sorted_errors(label: str, errors: Tensor) -> np.ndarray:
    values = np.sort(as_array(errors), axis=None)
    if not len(values):
        raise ValueError(f"errors[{label!r}] is empty")
    if len(bad := values[~(values >= 0)]):
        raise ValueError(f"errors[{label!r}] must hold distances of 0 or more, got {bad[0]}")
    return values


def _centred(mesh: Data, name: str) -> tuple[Tensor, Tensor, Tensor]:
    """Positions about the surface's centre at area 1, clean faces, and the vertices' areas."""
    pos, face = (part.cpu() for part in check_mesh(mesh, name))
    face = clean_faces(face)
    areas = vertex_areas(pos, face)
    if not 0 < (total := areas.sum()) < torch.inf:
        raise ValueError(f"{name} has no surface to draw: its area is {float(total)}")
    return (pos - areas @ pos / total) / total.sqrt(), face, areas / total


def _title(role: str, mesh: Data) -> str:
    name = getattr(mesh, "name", None)
    return f"{role}\n{name}" if isinstance(name, str) else role
