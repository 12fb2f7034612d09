"""The range of each feature's ordinary values, which a typo or a code such as 999999 lies far outside."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

MARGIN = 0.5  # of the ordinary range, added on either side
MOST_WILD = 0.1  # of the nodes
# A wild value is this many times as far from the median as any ordinary one. The fewer values there are to
# compare it with, the larger a gap arises by chance.
LEAST_GAP, GAP_AFTER_ONE = 4.0, 1000.0


def bounds(x: Tensor) -> Tensor:
    """``[2, channels]`` in float64. Clamping to them changes only wild values, which stay the extremes."""
    low, high, median, lone = np.array([_ordinary(column, len(x)) for column in _columns(x)]).T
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


def _ordinary(column: np.ndarray, num_nodes: int) -> tuple[float, float, float, bool]:
    """The least and the greatest ordinary value, the median, and whether just one node differs from that."""
    median = np.partition(column, len(column) // 2)[len(column) // 2]
    distances = np.abs(column - median)
    ranked = np.sort(distances[distances > 0])
    # Try each gap that few enough nodes, and few enough distinct values, lie beyond.
    first = max(1, len(ranked) - max(1, int(MOST_WILD * num_nodes)))
    within = (first + np.flatnonzero(np.diff(ranked[first - 1 :])))[-2 - len(ranked) // 100 :]
    gaps = within[ranked[within] > ranked[within - 1] * np.maximum(LEAST_GAP, GAP_AFTER_ONE ** (1 / within))]
    ordinary = column[distances < ranked[gaps[0]]] if len(gaps) else column
    return ordinary.min(), ordinary.max(), median, len(ranked) == 1
