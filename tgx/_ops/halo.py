"""One rank's rows of a sparse matrix, whose products trade only the rows that other ranks need."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from tgx._ops.csr import Csr
from tgx._ops.sparse.steps import Steps


class Exchange(NamedTuple):
    """How many rows go to each rank of ``group``, and how many come from each."""

    sent: list[int]
    received: list[int]
    group: Any

    def reversed(self) -> "Exchange":
        return Exchange(self.received, self.sent, self.group)

    def start(self, rows: Tensor) -> tuple[Tensor, Any]:
        """The buffer for the incoming rows, and the work to wait for before reading it."""
        out = rows.new_empty(sum(self.received), *rows.shape[1:])
        return out, dist.all_to_all_single(out, rows, self.received, self.sent, self.group, async_op=True)

    def __call__(self, rows: Tensor) -> Tensor:
        out, work = self.start(rows.contiguous())
        work.wait()
        return out


class PartitionedCsr(NamedTuple):
    """``inner`` joins the rank's own nodes, and ``outer`` joins its boundary with the halo.

    A product sends the own rows ``sources``, and adds what comes back to the own rows ``targets``. ``outer``
    acts on the halo after it arrives. In a transpose it acts before the exchange, which then runs backwards.
    """

    inner: Csr
    outer: Csr
    sources: Tensor
    targets: Tensor
    exchange: Exchange
    transposed: bool

    @property
    def num_rows(self) -> int:
        return self.inner.num_rows

    @property
    def value(self) -> Tensor:
        return self.inner.value

    def cast(self, dtype: torch.dtype) -> "PartitionedCsr":
        return self._replace(inner=self.inner.cast(dtype), outer=self.outer.cast(dtype))

    def map(self, move: Callable[[Tensor], Tensor]) -> "PartitionedCsr":
        moved = self.inner.map(move), self.outer.map(move), move(self.sources), move(self.targets)
        return PartitionedCsr(*moved, self.exchange, self.transposed)


Matrix = Csr | PartitionedCsr


class HaloSteps(Steps):
    """Runs a path's own steps on the inner block while the halo travels."""

    def __init__(self, part: PartitionedCsr, inner: Steps, outer: Steps) -> None:
        super().__init__(part.inner, inner.width)
        self.part, self.inner, self.outer = part, inner, outer

    def product(self, cur: Tensor, prev: Tensor | None = None, scale: float = 1.0) -> Tensor:
        part = self.part
        rows = cur.index_select(0, part.sources)
        rows = self._across(rows) if part.transposed else rows
        arrived, work = part.exchange.start(rows)
        term = self.inner.product(cur, prev, scale)
        work.wait()
        return term.index_add_(
            0, part.targets, arrived if part.transposed else self._across(arrived), alpha=scale
        )

    def _across(self, rows: Tensor) -> Tensor:
        return self.outer.product(rows) if len(rows) else rows  # with no halo there is no boundary either
