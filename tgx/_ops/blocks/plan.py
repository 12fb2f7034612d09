"""A block-sparse matrix cut into rows of one width, so that a single batched product applies it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

ROW_COST = 2  # of writing a row's result and adding it to its target, in blocks


class BlockRows(NamedTuple):
    """y[target] = Σ weight[kind] @ x[source] over the edges, which share blocks by their ``kind``.

    Row i reads the ``window`` nodes from ``source[i · step]`` on, with the blocks ``kinds[group[i]]``. A kind
    equal to the number of blocks is zero padding. Target t sums the rows ``live[rowptr[t] : rowptr[t + 1]]``,
    and has at least one. On a grid ``step < window``: neighbours' windows overlap, and the rows that straddle
    two lines are idle.
    """

    source: Tensor  # [(rows - 1) · step + window]
    kinds: Tensor  # [groups, window]
    group: Tensor  # [rows]
    target: Tensor  # [rows], 0 where the row is idle
    live: Tensor
    idle: Tensor
    rowptr: Tensor  # [targets + 1]

    @property
    def window(self) -> int:
        return self.kinds.size(1)

    @property
    def step(self) -> int:
        return (self.source.size(0) - self.window) // max(1, self.group.size(0) - 1)

    @property
    def num_targets(self) -> int:
        return self.rowptr.size(0) - 1


def packed_rows(edge_index: Tensor, kind: Tensor) -> BlockRows:
    """For any edges that reach every target. A target with many edges takes several rows."""
    source, target = edge_index
    degree = target.bincount()
    values, counts = degree.unique(return_counts=True)
    widths = torch.arange(1, min(int(values[-1]), 64) + 1)[:, None]
    window = 1 + int((counts * -(-values // widths) * (widths + ROW_COST)).sum(1).argmin())
    rows = -(-degree // window)
    place = rank_within(target)
    row = (rows.cumsum(0) - rows)[target] + place // window
    return _lay_out(source, target, kind, row, place % window, window, window)


def sliding_rows(edge_index: Tensor, kind: Tensor, offset: Tensor, cell: Tensor) -> BlockRows:
    """For stencils on cells that are numbered line by line. Along a line, windows share their reads."""
    source, target = edge_index
    band = offset.abs().amax(0)
    widths = (2 * band + 1).tolist()
    step = widths[0] if len(widths) == 2 else 1
    place = ((offset + band) * torch.tensor([1, step][-len(widths) :])).sum(1)
    line = (cell[:, -1] == 0).cumsum(0) - 1
    row = target + (widths[-1] - 1) * line[target]
    return _lay_out(source, target, kind, row, place, step, step * widths[-1])


def rank_within(group: Tensor) -> Tensor:
    """How many earlier elements are in each element's group."""
    order, counts = group.argsort(stable=True), group.bincount()
    ranks = torch.arange(len(group)) - (counts.cumsum(0) - counts)[group[order]]
    return torch.empty_like(ranks).index_copy_(0, order, ranks)


def _lay_out(
    source: Tensor, target: Tensor, kind: Tensor, row: Tensor, place: Tensor, step: int, window: int
) -> BlockRows:
    rows, live = int(row.max()) + 1, row.unique()
    reads = torch.zeros((rows - 1) * step + window, dtype=torch.long).index_put_(
        (row * step + place,), source
    )
    row_kinds = torch.full((rows, window), int(kind.max()) + 1).index_put_((row, place), kind)
    row_target = torch.zeros(rows, dtype=torch.long).index_put_((row,), target)
    is_live = torch.zeros(rows, dtype=torch.bool).index_fill_(0, live, True)
    row_kinds = row_kinds[live]
    as_bytes = row_kinds.numpy().view(f"V{8 * window}").ravel()  # far quicker than unique(dim=0)
    first, group = map(torch.from_numpy, np.unique(as_bytes, return_index=True, return_inverse=True)[1:])
    rowptr = torch.cat([live.new_zeros(1), row_target[live].bincount().cumsum(0)])
    group = group[is_live.cumsum(0) - 1]  # an idle row joins the one before, to keep runs of a group whole
    return BlockRows(reads, row_kinds[first], group, row_target, live, (~is_live).nonzero()[:, 0], rowptr)
