"""Apply a trained node classifier to a graph."""

from copy import deepcopy
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx._storage import StrPath
from tgx.models import MNN, load
from tgx.models.classifier import NodeClassifier
from tgx.tasks import inputs, outputs, scores
from tgx.tasks.runtime import Device, choose_device


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """Scores cover all ``labelled`` nodes, trained on or not, and are None without any."""

    accuracy: float | None
    roc_auc: float | None
    labelled: int
    class_names: list[str]
    probabilities: Tensor = field(repr=False)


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
        data: A graph with ``x`` and ``edge_index``. Labels, if any, are matched to the model's by name
            where the graph has ``class_names``, and otherwise by position.
        device: By default CUDA, where present.
        predictions: Where to write a CSV of every node's predicted class.
        plot: Where to draw the learned response, or the kernels of a ``MoNet``.
    """
    device = choose_device(device)
    outputs.check_outputs([predictions, plot], [] if isinstance(model, NodeClassifier) else [model])
    network = deepcopy(model) if isinstance(model, NodeClassifier) else load(model)
    if not isinstance(network, NodeClassifier):
        raise ValueError(
            f"{model} holds an {type(network).__name__}, not a node classifier: use tgx operator predict"
            if isinstance(network, MNN)
            else f"{model} holds a ShapeMatcher, not a node classifier: use tgx match predict"
        )
    outputs.check_plot(plot, type(network))
    inputs.check_graph(data)
    with torch.no_grad():
        logits = network.eval().to(device).logits(*inputs.prepare(network, data)).cpu()
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if not logits.isfinite().all():
        raise FloatingPointError("the model's output on this graph is not finite")
    class_names = network.class_names or [str(label) for label in range(logits.size(1))]
    probabilities = logits.softmax(1)

    y = inputs.labels_of(data)
    labelled = y >= 0
    y = y[labelled]
    if len(y) and network.class_names and "class_names" in data:
        index = {name: label for label, name in enumerate(class_names)}
        y = torch.tensor([index.get(name, len(index)) for name in inputs.class_names_of(data)])[y]
    elif len(y) and y.max() >= len(class_names) and "class_names" not in data:
        raise ValueError(
            f"y holds {int(y.max())}, but the model numbers its {len(class_names)} classes from 0"
        )
    known = y < len(class_names)

    if predictions is not None:
        outputs.write_predictions(predictions, data, class_names, probabilities)
    if plot is not None:
        outputs.write_plot(plot, network.cpu(), "")
    return Prediction(
        accuracy=scores.accuracy(logits[labelled], y) if len(y) else None,
        roc_auc=scores.roc_auc(logits[labelled][known], y[known]),
        labelled=len(y),
        class_names=class_names,
        probabilities=probabilities,
    )
