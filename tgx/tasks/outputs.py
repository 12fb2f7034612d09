"""The files that a job writes."""

import csv
import io
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric.data import Data

from tgx._storage import StrPath, check_writable, write_atomically
from tgx.distributed.ranks import ALONE, Ranks
from tgx.models.monet import MoNet

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")


def check_outputs(
    outputs: Iterable[StrPath | None], inputs: Iterable[StrPath] = (), ranks: Ranks = ALONE
) -> None:
    """Refuse, before any work is done, an output that cannot be written or would replace another file."""
    with ranks.failing_together():
        if ranks.leads:  # the others write nothing, and may not see these folders
            _check_outputs(outputs, inputs)


def _check_outputs(outputs: Iterable[StrPath | None], inputs: Iterable[StrPath]) -> None:
    sources = [path for path in inputs if os.path.exists(path)]
    taken = set()
    for path in (path for path in outputs if path is not None):
        check_writable(path)
        if os.path.exists(path) and any(os.path.samefile(path, source) for source in sources):
            raise ValueError(f"cannot write {path}: it is one of the inputs")
        if os.path.realpath(path) in taken:
            raise ValueError(f"cannot write two outputs to {path}")
        taken.add(os.path.realpath(path))


def check_plot(path: StrPath | None, model: type) -> None:
    if path is not None and not (hasattr(model, "response") or issubclass(model, MoNet)):
        raise ValueError(f"cannot plot {model.__name__}: it has no single learned filter")
    check_figure(path)


def check_figure(path: StrPath | None) -> None:
    if path is not None and Path(path).suffix.lower() not in FIGURE_SUFFIXES:
        raise ValueError(f"cannot write {path}: a figure's name ends in one of {', '.join(FIGURE_SUFFIXES)}")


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
    _write_figure(path, figure)


def _write_kernels(path: StrPath, model: MoNet, title: str) -> None:
    from tgx.plot import kernels
    from tgx.plot.canvas import new_figure

    figure = new_figure(10.4)
    for number, layer in enumerate([model.conv1, model.conv2], 1):
        kernels(layer, ax=figure.add_subplot(1, 2, number, title=f"layer {number}"))
    figure.suptitle(title, parse_math=False)
    _write_figure(path, figure)


def write_fields(path: StrPath, prediction: Tensor, truth: Tensor, pos: Tensor | None, title: str) -> None:
    """Draw the last channel: where the channels are times, it is the hardest."""
    from tgx.plot import fields

    figure = fields(prediction[-1], truth[-1], pos=pos)
    figure.suptitle(title + (f"; channel {len(truth) - 1} shown" if len(truth) > 1 else ""))
    _write_figure(path, figure)


def write_curve(path: StrPath, label: str, errors: Tensor) -> None:
    from tgx.plot import princeton_curve

    _write_figure(path, princeton_curve({label: errors.flatten()}))


def write_correspondence(path: StrPath, template: Data, mesh: Data, matches: Tensor) -> None:
    from tgx.plot import correspondence

    _write_figure(path, correspondence(template, mesh, matches))


def write_array(path: StrPath, values: Tensor) -> None:
    content = io.BytesIO()
    np.save(content, values.numpy())
    write_atomically(path, content.getvalue())


def _write_figure(path: StrPath, figure: Any) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=Path(path).suffix[1:].lower())
    write_atomically(path, content.getvalue())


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
