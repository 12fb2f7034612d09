"""Scores from 0 to 1, and their uncertainty."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from scipy.stats import rankdata
from torch import Tensor


def accuracy(logits: Tensor, y: Tensor) -> float:
    return int((logits.argmax(1) == y).sum()) / len(y)


def roc_auc(logits: Tensor, y: Tensor) -> float | None:
    """The chance that a node of class 1 outranks one of class 0. None unless there are just these two."""
    positive = (y == 1).numpy()
    count = int(positive.sum())
    if logits.size(1) != 2 or count in (0, len(y)):
        return None
    ranks = rankdata((logits[:, 1].double() - logits[:, 0]).numpy())
    return float((ranks[positive].sum() - count * (count + 1) / 2) / (count * (len(y) - count)))


def merit(logits: Tensor, y: Tensor) -> float:
    """The score to choose by: ROC AUC where there is one, as two classes are often far from even."""
    area = roc_auc(logits, y)
    return accuracy(logits, y) if area is None else area


def ci95(scores: Sequence[float]) -> float:
    """The distance from the mean to the farther end of its 95% bootstrap interval."""
    random = np.random.default_rng(0)
    means = [random.choice(scores, (100, len(scores))).mean(1) for _ in range(100)]
    return float(np.abs(np.percentile(means, [2.5, 97.5]) - np.mean(scores)).max())


def summarize(runs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The means and intervals of the runs' scores. One that some run lacks is None."""
    lists = {name: [run[name] for run in runs] for name in runs[0]}
    means = {name: None if None in values else fmean(values) for name, values in lists.items()}
    area_ci95 = None if means["roc_auc"] is None else ci95(lists["roc_auc"])
    return means | {
        "ci95": ci95(lists["accuracy"]),
        "roc_auc_ci95": area_ci95,
        "accuracies": lists["accuracy"],
    }
