"""A classifier's table of predictions, and the figures of what it has learned."""

import csv
import io
import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch_geometric.data import Data

from tgx._storage import StrPath, write_atomically
from tgx.models.monet import MoNet
from tgx.tasks.outputs import check_figure, write_figure


def check_plot(path: StrPath | None, model: type) -> None:
    if path is not None and not (hasattr(model, "response") or issubclass(model, MoNet)):
        raise ValueError(f"cannot plot {model.__name__}: it has no single learned filter")
    check_figure(path)


def write_plot(path: StrPath, model: Any, title: str) -> None:
    """Draw what a model has learned."""
    if isinstance(model, MoNet):
        _write_kernels(path, model, title)
    else:
        write_responses(path, {type(model).__name__: model}, title)


def write_responses(path: StrPath, models: Mapping[str, Any], title: str) -> None:
    from tgx.plot import responses  # matplotlib is slow to load

    figure = responses({label: model.response for label, model in models.items()})
    figure.axes[0].set_title(title, parse_math=False)
    write_figure(path, figure)


def _write_kernels(path: StrPath, model: MoNet, title: str) -> None:
    from tgx.plot import kernels
    from tgx.plot.canvas import new_figure

    figure = new_figure(10.4)
    for number, layer in enumerate([model.conv1, model.conv2], 1):
        kernels(layer, ax=figure.add_subplot(1, 2, number, title=f"layer {number}"))
    figure.suptitle(title, parse_math=False)
    write_figure(path, figure)


def write_predictions(path: StrPath, data: Data, class_names: list[str], probabilities: Tensor) -> None:
    nodes = data.node_names if "node_names" in data else range(len(probabilities))
    confidence, labels = probabilities.max(1)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["node", "class", "probability"])
    writer.writerows(
        [_as_text(str(node)), _as_text(class_names[label]), f"{probability:.6f}"]
        for node, label, probability in zip(nodes, labels.tolist(), confidence.tolist(), strict=True)
    )
    write_atomically(path, text.getvalue().encode())


def _as_text(cell: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would run as a formula."""
    is_number = re.fullmatch(r"[+-]\d+(\.\d*)?", cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) and not is_number else cell
