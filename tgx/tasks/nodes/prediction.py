"""Apply a trained node classifier to a graph."""

import warnings
from copy import deepcopy
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx._ops.devices import cpu_by_default
from tgx._storage import StrPath
from tgx.datasets.nodes.words import folded, some
from tgx.models import ShapeMatcher, load
from tgx.models._parts.classifier import NodeClassifier
from tgx.tasks.nodes import inputs, outputs, scores
from tgx.tasks.nodes.seen_nodes import find_seen
from tgx.tasks.nodes.table_columns import as_trained, with_features
from tgx.tasks.outputs import check_outputs
from tgx.tasks.runtime import Device, choose_device


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """What ``predict`` returns.

    Attributes:
        accuracy, roc_auc: The scores on the scored nodes, or None if there are none.
        labelled, scored: How many nodes have a label, and how many of those were scored.
        left_out: How many were not, because the model was trained or chosen on them. It is None for a model
            with no record of its training, which is scored on all labelled nodes.
        class_names: The model's classes.
        probabilities: ``[nodes, classes]``, in that order.
    """

    accuracy: float | None
    roc_auc: float | None
    labelled: int
    scored: int
    left_out: int | None
    class_names: list[str]
    probabilities: Tensor = field(repr=False)


@cpu_by_default
def predict(
    model: NodeClassifier | StrPath,
    data: Data,
    *,
    device: Device = None,
    predictions: StrPath | None = None,
    plot: StrPath | None = None,
) -> Prediction:
    """Classify every node of ``data``, whose features are raw, as they were for ``classify``.

    Args:
        model: A model, which is left as it is, or the path of its file.
        data: A graph with ``x`` and ``edge_index``. The columns of a table are matched to the model's by
            name. So are labels, where the graph has ``class_names``, and otherwise by position.
        device: By default CUDA, where present.
        predictions: Where to write a CSV of every node's predicted class.
        plot: Where to draw the learned response, or the kernels of a ``MoNet``.
    """
    device = choose_device(device)
    check_outputs([predictions, plot], [model])
    network = deepcopy(model) if isinstance(model, NodeClassifier) else load_classifier(model)
    outputs.check_plot(plot, type(network))
    inputs.check_graph(data := with_features(data))
    data = as_trained(network, data)
    with torch.no_grad():
        logits = network.eval().to(device).logits(*inputs.prepare(network, data)).cpu()
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if not logits.isfinite().all():
        raise FloatingPointError("the model's output on this graph is not finite")
    class_names = network.class_names or [str(label) for label in range(logits.size(1))]
    probabilities = logits.softmax(1)

    y = _labels_as_numbered(network, data, class_names)
    scored, left_out = _nodes_to_score(network, data, y >= 0)
    known = scored & (y < len(class_names))

    if predictions is not None:
        outputs.write_predictions(predictions, data, class_names, probabilities)
    if plot is not None:
        outputs.write_plot(plot, network.cpu(), "")
    return Prediction(
        accuracy=scores.accuracy(logits[scored], y[scored]) if scored.any() else None,
        roc_auc=scores.roc_auc(logits[known], y[known]),
        labelled=int((y >= 0).sum()),
        scored=int(scored.sum()),
        left_out=left_out,
        class_names=class_names,
        probabilities=probabilities,
    )


def load_classifier(path: StrPath) -> NodeClassifier:
    if not isinstance(network := load(path), NodeClassifier):
        raise ValueError(
            f"{path} holds a ShapeMatcher, not a node classifier: use tgx match predict"
            if isinstance(network, ShapeMatcher)
            else f"{path} holds an MNN or a MultiscaleOperator, not a node classifier: "
            "use tgx operator predict"
        )
    return network


def _labels_as_numbered(network: NodeClassifier, data: Data, class_names: list[str]) -> Tensor:
    """The model's number for each node's class: -1 for none, and one past its last for an unknown class."""
    y = inputs.labels_of(data).clamp(min=-1)
    if "class_names" in data and network.class_names:
        index = {form(name): label for form in (folded, str) for label, name in enumerate(class_names)}
        names, other = inputs.class_names_of(data), len(class_names)
        numbers = torch.tensor([*(index.get(name, index.get(folded(name), other)) for name in names), -1])[y]
        if unknown := [names[label] for label in y[numbers == other].unique()]:
            problem = f"{some(unknown)} among the model's classes {some(class_names)}"
            if not ((numbers >= 0) & (numbers < other)).any():
                raise ValueError(
                    f"no label is known: there is no {problem}; rename the labels, or leave them out"
                )
            warnings.warn(f"there is no {problem}, so those nodes count as wrong", stacklevel=4)
        return numbers
    if "class_names" not in data and y.max() >= len(class_names):
        raise ValueError(
            f"y holds {int(y.max())}, but the model numbers its {len(class_names)} classes from 0"
        )
    return y


def _nodes_to_score(network: NodeClassifier, data: Data, labelled: Tensor) -> tuple[Tensor, int | None]:
    """Their mask, and the number of labelled nodes that it leaves out."""
    if network.seen_nodes is None:
        if labelled.any():
            warnings.warn(
                "the model has no record of its training, so its score includes any training nodes",
                stacklevel=4,
            )
        return labelled, None
    seen = labelled & find_seen(network.seen_nodes, data) if labelled.any() else labelled
    return labelled & ~seen, int(seen.sum())
