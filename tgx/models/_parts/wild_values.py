"""The range of each feature's ordinary values, which a typo or a code such as 999999 lies far outside."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

MARGIN = 0.5  # of the ordinary range, added on either side
# A wild value is this many times as far from the median as any ordinary one. The fewer values there are to
# compare it with, the larger a gap arises by chance.
LEAST_GAP, GAP_AFTER_ONE = 4.0, 1000.0
# Clamping merges the far values. Above the first share of a column, the gap must grow in proportion. Above
# the second they are a population of their own, unless they are just a few codes.
FREELY_MERGED, MOST_MERGED, MOST_CODES = 0.01, 0.03, 3
SPARE_NODES = 200  # added to a column's count, as a handful of typos is a large share of a small graph
MOST_LEVELS = 20  # a column with more distinct values holds measurements


def bounds(x: Tensor) -> Tensor:
    """``[2, channels]`` in float64. Clamping to them changes only wild values, which stay the extremes."""
    low, high, median, lone = np.array([_ordinary(column) for column in _columns(x)]).T
    # Where a single node differs from all others, only the other columns give a scale.
    widths = np.sort((high - low)[high > low])
    usual_width = widths[(len(widths) - 1) // 2] if len(widths) else 0
    is_wild = (lone > 0) & (high - low > GAP_AFTER_ONE * usual_width)
    low[is_wild] = high[is_wild] = median[is_wild]
    return torch.from_numpy(np.stack([low - MARGIN * (high - low), high + MARGIN * (high - low)]))


def _columns(x: Tensor) -> Iterator[np.ndarray]:
    """A sparse column comes with no more of its zeros than its median needs."""
    x = x.detach().cpu()
    if x.layout == torch.strided:
        yield from (column.double().numpy() for column in x.T)
        return
    x = x.to_sparse_coo().coalesce().to_sparse_csc()
    values = x.values().double().numpy()
    for start, end in pairwise(x.ccol_indices().tolist()):
        yield np.append(values[start:end], np.zeros(min(len(x) - (end - start), end - start + 1)))


def _ordinary(column: np.ndarray) -> tuple[float, float, float, bool]:
    """The least and the greatest ordinary value, the median, and whether just one node differs from that."""
    values, counts = np.unique(column, return_counts=True)
    median = _median(values, counts)
    distances = np.abs(values - median)
    others = distances.argsort()[1:]
    ordinary = values[distances < _least_wild(distances[others], counts[others])]
    return ordinary.min(), ordinary.max(), median, counts[others].sum() == 1


def _median(values: np.ndarray, counts: np.ndarray) -> float:
    """A code may fill most of a measured column, so there the commonest value counts once, unless 0."""
    votes, commonest = counts.copy(), counts.argmax()
    if len(values) > MOST_LEVELS and values[commonest] != 0:
        votes[commonest] = 1
    return values[votes.cumsum().searchsorted(votes.sum() // 2, "right")]


def _least_wild(distances: np.ndarray, counts: np.ndarray) -> float:
    """Of the distinct values' rising distances from the median, the first beyond a wide enough gap."""
    # Each array has an entry for each gap. Of the values beyond it, all but the commonest count as merged.
    within, far_values = counts.cumsum()[:-1], np.arange(len(counts))[:0:-1]
    merged = counts.sum() - within - np.maximum.accumulate(counts[::-1])[::-1][1:]
    share = np.minimum(merged / (counts.sum() + SPARE_NODES), (far_values - 1) / len(counts))
    needed = np.maximum(LEAST_GAP, GAP_AFTER_ONE ** (1 / within)) * np.maximum(1, share / FREELY_MERGED)
    may_merge = (merged <= within) & ((share <= MOST_MERGED) | (far_values <= MOST_CODES))
    return distances[1:][may_merge & (distances[1:] > needed * distances[:-1])].min(initial=np.inf)
