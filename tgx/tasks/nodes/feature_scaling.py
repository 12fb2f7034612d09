"""The scaling that suits a graph's features, where the user names none."""

import math

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from scipy.stats import rankdata
from torch import Tensor

from tgx.models._parts.wild_values import bounds
from tgx.tasks.nodes.inputs import is_sparse

LEAST_VOCABULARY = 100  # columns
LEAST_ROW_TOTAL = 0.1  # on smaller features, weight decay keeps a network from learning
LEAST_EXPLAINED = 0.1  # of the variance of the totals' ranks, by the classes
LEAST_MENDED = 1 / 3  # of the errors, by the totals alone: a document's length tells a little too


def default_normalization(x: Tensor, y: Tensor | None = None, split: list[Tensor] | None = None) -> str:
    """Scale rows only for word counts: elsewhere that would erase amounts.

    The labels of the split's training and validation nodes can show amounts that look like word counts.
    """
    if not is_sparse(x):
        return "standard"
    matrix = _without_wild_values(x.detach().cpu().to_sparse_csr())
    totals = abs(matrix).sum(1)
    if not matrix.nnz or (abs(matrix.data).max() <= 1 and np.median(totals[totals > 0]) >= LEAST_ROW_TOTAL):
        return "none"
    if not _looks_like_word_counts(matrix):
        return "standard"
    if y is None or split is None or matrix.data.min() == matrix.data.max():
        return "rows"
    return "standard" if _amounts_matter(matrix, y.numpy(), split[0].numpy(), split[1].numpy()) else "rows"


def _without_wild_values(x: Tensor) -> csr_array:
    (low, high), columns, values = bounds(x), x.col_indices(), x.values().double()
    values = torch.where((low[columns] <= values) & (values <= high[columns]), values, 0)
    matrix = csr_array((values.numpy(), columns.numpy(), x.crow_indices().numpy()), x.shape, copy=True)
    matrix.eliminate_zeros()
    return matrix


def _looks_like_word_counts(matrix: csr_array) -> bool:
    values, (num_nodes, channels) = matrix.data, matrix.shape
    # A measurement among one-hot columns would swamp its row.
    has_full_column = np.bincount(matrix.indices).max() >= 0.9 * num_nodes
    if values.min() < 0 or has_full_column or matrix.sum(0).max() > values.sum() / 2:
        return False
    return channels >= LEAST_VOCABULARY or (values == values.min()).mean() >= 0.5


def _amounts_matter(matrix: csr_array, y: np.ndarray, train: np.ndarray, val: np.ndarray) -> bool:
    """Whether a simple classifier does clearly better with the rows' totals than on scaled rows."""
    totals = matrix.sum(1)
    without = _is_right(diags_array(1 / np.where(totals > 0, totals, 1)) @ matrix, y, train, val)

    def is_better(features: csr_array, least_gain: float = 0) -> bool:
        gains = _is_right(features, y, train, val).astype(int) - without
        return gains.sum() > max(least_gain, 2 * math.sqrt(abs(gains).sum()))  # McNemar's test

    # Spread over many columns, the amounts are lost in noise. So the totals' quantiles also compete alone.
    cuts = np.quantile(totals[train], np.linspace(0, 1, 2 * round(len(train) ** (1 / 3)) + 1)[1:-1])
    quantiles = csr_array((np.ones(len(y)), (np.arange(len(y)), cuts.searchsorted(totals))))
    if is_better(quantiles, LEAST_MENDED * (~without).sum()):
        return True
    ranks = rankdata(totals[train]) - (len(train) + 1) / 2
    between_classes = (np.bincount(y[train], ranks) ** 2 / np.bincount(y[train]).clip(1)).sum()
    return between_classes > LEAST_EXPLAINED * (ranks**2).sum() and is_better(matrix)


def _is_right(matrix: csr_array, y: np.ndarray, train: np.ndarray, val: np.ndarray) -> np.ndarray:
    """For each validation node, whether the nearest class mean is its own, with columns of equal variance."""
    variance = matrix.power(2).mean(0) - matrix.mean(0) ** 2
    matrix = csr_array(matrix @ diags_array(np.where(variance > 0, variance, 1) ** -0.5))
    classes, members, sizes = np.unique(y[train], return_inverse=True, return_counts=True)
    means = csr_array((1 / sizes[members], (members, train)), (len(classes), len(y))) @ matrix
    closeness = (matrix[val] @ means.T).toarray() - means.power(2).sum(1) / 2
    return classes[closeness.argmax(1)] == y[val]
