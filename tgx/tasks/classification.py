"""Train and score a node classifier."""

import inspect
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from torch import Tensor
from torch_geometric.data import Data
from tqdm import tqdm

from tgx import models
from tgx._atomic import StrPath
from tgx.models.classifier import NodeClassifier
from tgx.models.preprocessing import Preprocessing
from tgx.models.registry import MODELS
from tgx.tasks import inputs, outputs, scores
from tgx.tasks.runtime import Device, check_seed, choose_device, seeded
from tgx.tasks.settings import Settings, Split, resolve
from tgx.tasks.splitting import default_split, split_nodes
from tgx.tasks.training import fit


@dataclass(frozen=True, kw_only=True)
class Classification:
    """Scores are means over the runs; ``model`` is from the run with the lowest validation loss."""

    accuracy: float
    ci95: float
    roc_auc: float | None
    roc_auc_ci95: float | None
    val_accuracy: float
    val_roc_auc: float | None
    accuracies: list[float]
    split: str
    settings: dict[str, Any]
    model: NodeClassifier = field(repr=False)
    probabilities: Tensor = field(repr=False)


def classify(
    data: Data,
    *,
    model: str = "bernnet",
    split: Split | None = None,
    runs: int = 1,
    seed: int = 0,
    device: Device = None,
    save: StrPath | None = None,
    predictions: StrPath | None = None,
    plot: StrPath | None = None,
    progress: bool = True,
    **settings: Any,
) -> Classification:
    """Train a model ``runs`` times, and score each run on its test nodes at its lowest validation loss.

    Args:
        data: A graph with ``x``, ``edge_index`` and ``y`` (-1 where unlabelled). Its ``name`` picks a preset.
        model: One of bernnet, chebnet, chebnet2, gpr, jacobi, favard, monet and gcn.
        split: ``"public"``, ``"fixed"``, ``"dense"`` or ``"random"``. By default the graph's own, or random.
        runs: How many times to train.
        seed: Fixes the weights, the dropout and the random splits.
        device: By default CUDA, where present.
        save: Where to write the model.
        predictions: Where to write a CSV of every node's predicted class.
        plot: Where to draw the learned response, or the kernels of a ``MoNet``.
        progress: Whether to show a progress bar, if stderr is a terminal.
        settings: Replacements for the preset, named as the flags of ``tgx classify``: ``lr``, ``K``, ...

    Raises:
        FloatingPointError: Training diverged.
    """
    inputs.check_graph(data)
    name = str(data.name) if "name" in data else ""
    split = split or default_split(data)
    chosen = resolve(model, name, split, Settings(**settings))
    if runs < 1:
        raise ValueError(f"runs must be at least 1, not {runs}")
    check_seed(seed)
    device = choose_device(device)
    outputs.check_outputs([save, predictions, plot])
    outputs.check_plot(plot, MODELS[model])
    y, class_names = inputs.labels_of(data), inputs.class_names_of(data)
    if (count := len(y[y >= 0].unique())) < 2:
        raise ValueError(f"training needs labels of at least 2 classes, but the graph has {count}")
    splits = [split_nodes(data, y, split, run, seed) for run in range(runs)]
    chosen["normalize"] = chosen["normalize"] or inputs.default_normalization(data.x)

    prepared, best = None, None
    accuracies, val_accuracies, areas, val_areas = [], [], [], []
    with tqdm(total=chosen["epochs"], unit="epoch", leave=False, disable=None if progress else True) as bar:
        for run, (train, val, test) in enumerate(splits):
            bar.set_description(f"{name} run {run + 1}/{runs}".strip(), refresh=False)
            bar.reset()
            with seeded(seed, run, device):
                network = _build(MODELS[model], data.x, class_names, chosen).to(device)
                prepared = prepared or inputs.prepare(network, data)
                result = fit(
                    network, prepared, y.to(device), train.to(device), val.to(device), chosen, bar.update
                )
            logits = result.logits.cpu()
            accuracies.append(scores.accuracy(logits[test], y[test]))
            val_accuracies.append(scores.accuracy(logits[val], y[val]))
            areas.append(scores.roc_auc(logits[test], y[test]))
            val_areas.append(scores.roc_auc(logits[val], y[val]))
            bar.set_postfix_str(f"accuracy {fmean(accuracies):.1%}", refresh=False)
            if best is None or result.loss < best.loss:
                best, best_network = result, network

    assert best is not None
    probabilities = best.logits.cpu().softmax(1)
    best_network.cpu()
    if save is not None:
        models.save(best_network, save)
    if predictions is not None:
        outputs.write_predictions(predictions, data, class_names, probabilities)
    if plot is not None:
        outputs.write_plot(plot, best_network, name)
    defined, val_defined = ([area for area in each if area is not None] for each in (areas, val_areas))
    return Classification(
        accuracy=fmean(accuracies),
        ci95=scores.ci95(accuracies),
        roc_auc=fmean(defined) if len(defined) == runs else None,
        roc_auc_ci95=scores.ci95(defined) if len(defined) == runs else None,
        val_accuracy=fmean(val_accuracies),
        val_roc_auc=fmean(val_defined) if len(val_defined) == runs else None,
        accuracies=accuracies,
        split=split,
        settings=chosen,
        model=best_network,
        probabilities=probabilities,
    )


def _build(
    cls: type[NodeClassifier], x: Tensor, class_names: list[str], settings: dict[str, Any]
) -> NodeClassifier:
    options = {name: settings[name] for name in inspect.signature(cls).parameters if name in settings}
    model = cls(in_channels=x.size(1), out_channels=len(class_names), **options)
    model.class_names = class_names
    model.preprocessing = Preprocessing(
        x.size(1), normalize=settings["normalize"], undirected=not settings["directed"]
    )
    model.preprocessing.fit(x)
    return model
