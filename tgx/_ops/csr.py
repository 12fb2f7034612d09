"""Sparse matrices as plain tensors, which pass through custom ops, ``deepcopy`` and DDP."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tgx._ops.dispatch import is_compiled
from tgx._ops.engine.call import call


class Csr(NamedTuple):
    """Compressed rows. Within a row the columns come in any order, and repeated ones add up."""

    rowptr: Tensor
    col: Tensor
    value: Tensor

    @property
    def num_rows(self) -> int:
        return self.rowptr.size(0) - 1

    def cast(self, dtype: torch.dtype) -> "Csr":
        return self if self.value.dtype == dtype else Csr(self.rowptr, self.col, self.value.to(dtype))

    def map(self, move: Callable[[Tensor], Tensor]) -> "Csr":
        return Csr(move(self.rowptr), move(self.col), move(self.value))

    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.rowptr.diff(), output_size=self.col.size(0))


def index_dtype(largest: int) -> torch.dtype:
    """For offsets among the entries. Node numbers always fit 32 bits, which halves their traffic."""
    return torch.int32 if largest < 2**31 else torch.int64


def group_edges(row: Tensor, col: Tensor, num_rows: int, num_columns: int) -> tuple[Tensor, Tensor, Tensor]:
    """``rowptr``, the sorted columns and the stable order that sorts by ``row``. Indices must be in range."""
    edges = row.size(0)
    dtype = index_dtype(edges)
    if is_compiled(row):
        rowptr, order = row.new_empty(num_rows + 1, dtype=dtype), row.new_empty(edges, dtype=dtype)
        columns = row.new_empty(edges, dtype=torch.int32)
        call("group_edges", torch.float32, num_rows, num_columns, row, col, rowptr, order, columns)
        return rowptr, columns, order
    in_order, order = row.int().sort(stable=True)
    starts = torch.arange(num_rows + 1, dtype=torch.int32, device=row.device)
    rowptr = torch.searchsorted(in_order, starts, out_int32=dtype == torch.int32)
    return rowptr, col.int().index_select(0, order), order.to(dtype)


def group_both_ways(row: Tensor, col: Tensor, num_rows: int, num_columns: int) -> list[tuple[Tensor, ...]]:
    """``group_edges`` of a matrix and of its transpose. On a GPU they share one sort, and their memory."""
    edges, groups = row.size(0), num_rows + num_columns
    if is_compiled(row) or not 0 < 2 * edges < 2**31 or groups >= 2**31 - 1:
        return [group_edges(row, col, num_rows, num_columns), group_edges(col, row, num_columns, num_rows)]
    rowptr, ends, order = group_edges(torch.cat([row, col + num_rows]), torch.cat([col, row]), groups, groups)
    first = rowptr[: num_rows + 1], ends[:edges], order[:edges]
    return [first, (rowptr[num_rows:] - edges, ends[edges:], order[edges:] - edges)]


def compress(row: Tensor, col: Tensor, value: Tensor, num_rows: int, num_columns: int) -> Csr:
    rowptr, col, order = group_edges(row, col, num_rows, num_columns)
    return Csr(rowptr, col, value.index_select(0, order))
