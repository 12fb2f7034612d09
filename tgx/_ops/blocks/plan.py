"""A block-sparse matrix's edges, grouped three ways, so that every sum is gathered and none is scattered."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Groups(NamedTuple):
    """Group i has the edges from ``rowptr[i]`` to ``rowptr[i + 1]``, each with its two other numbers."""

    rowptr: Tensor
    first: Tensor
    second: Tensor

    @property
    def size(self) -> int:
        return self.rowptr.size(0) - 1


class BlockPlan(NamedTuple):
    """y[target] = Σ weight[kind] @ x[source] over the edges, which share blocks by their ``kind``."""

    by_target: Groups  # sources and kinds
    by_source: Groups  # targets and kinds
    by_kind: Groups  # targets and sources

    def tensors(self) -> list[Tensor]:
        return [*self.by_target, *self.by_source, *self.by_kind]


def plan_of(tensors: Sequence[Tensor]) -> BlockPlan:
    return BlockPlan(Groups(*tensors[:3]), Groups(*tensors[3:6]), Groups(*tensors[6:]))


def plan_blocks(edge_index: Tensor, kind: Tensor) -> BlockPlan:
    """Every source, target and kind has an edge."""

    def grouped(key: Tensor, *others: Tensor) -> Groups:
        order, rowptr = key.argsort(stable=True), torch.cat([key.new_zeros(1), key.bincount().cumsum(0)])
        return Groups(rowptr.int(), *(each[order].int() for each in others))

    by_target = edge_index[1].argsort(stable=True)  # so that each kind's edges sweep the targets in order
    (source, target), kind = edge_index[:, by_target], kind[by_target]
    return BlockPlan(
        grouped(target, source, kind), grouped(source, target, kind), grouped(kind, target, source)
    )


def rank_within(group: Tensor) -> Tensor:
    """How many earlier elements are in each element's group."""
    order, counts = group.argsort(stable=True), group.bincount()
    ranks = torch.arange(len(group)) - (counts.cumsum(0) - counts)[group[order]]
    return torch.empty_like(ranks).index_copy_(0, order, ranks)
