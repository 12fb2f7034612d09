"""What training a node classifier returns."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from tgx.models._parts.classifier import NodeClassifier


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One of the models that ``classify(model="auto")`` tried.

    Attributes:
        model: Its name.
        settings: Its changes to that model's preset.
        validation: Its accuracy, or for two classes its ROC AUC. It is None if the trial failed.
        state: ``"complete"``, ``"pruned"`` if it fell behind, ``"timed out"`` or ``"failed"``.
        epochs, seconds: How long it trained.
    """

    model: str
    settings: dict[str, Any]
    validation: float | None
    state: str
    epochs: int
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Classification:
    """What ``classify`` returns. Scores are means over the runs, from 0 to 1.

    Attributes:
        accuracy, ci95: The test accuracy, and the half-width of its 95% interval, which is 0 for one run.
        roc_auc, roc_auc_ci95: The same for ROC AUC, or None unless there are two classes and both are tested.
        val_accuracy, val_roc_auc: The scores on the validation nodes, to choose settings by.
        accuracies: Each run's test accuracy.
        split, settings: Those that were used.
        ranks, local_nodes: The number of processes, and of nodes in the largest part.
        model_name: The model's name, which after a search is the winner's.
        trials: All that a search has tried, the winner first.
        model: That of the run that did best on validation, on the CPU. A module of your own is its
            ``module``.
        probabilities: Its ``[nodes, classes]`` probabilities.
    """

    accuracy: float
    ci95: float
    roc_auc: float | None
    roc_auc_ci95: float | None
    val_accuracy: float
    val_roc_auc: float | None
    accuracies: list[float]
    split: str
    settings: dict[str, Any]
    ranks: int
    local_nodes: int
    model_name: str
    trials: list[Trial]
    model: NodeClassifier = field(repr=False)
    probabilities: Tensor = field(repr=False)
