"""Sparse matrices as plain tensors, which pass through custom ops, ``deepcopy`` and DDP."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csc_array
from torch import Tensor


class Csr(NamedTuple):
    """Compressed rows. Within a row the columns come in any order, and repeated ones add up."""

    rowptr: Tensor
    col: Tensor
    value: Tensor

    @property
    def num_rows(self) -> int:
        return self.rowptr.size(0) - 1

    def cast(self, dtype: torch.dtype) -> "Csr":
        return Csr(self.rowptr, self.col, self.value.to(dtype))

    def map(self, move: Callable[[Tensor], Tensor]) -> "Csr":
        return Csr(move(self.rowptr), move(self.col), move(self.value))

    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.rowptr.diff(), output_size=self.col.size(0))


def index_dtype(largest: int) -> torch.dtype:
    """The narrowest index type that the kernels take: it halves their index traffic."""
    return torch.int32 if largest < 2**31 else torch.int64


def sort_rows(row: Tensor, num_rows: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return ``rowptr`` and the stable order that sorts entries by ``row``, which must be in range."""
    count = row.size(0)
    if row.is_cpu:
        # Turning columns of one entry each into rows is SciPy's counting sort, twice as quick as torch.sort.
        index = row.to(dtype).numpy()
        starts = np.arange(count + 1, dtype=index.dtype)
        matrix = csc_array((np.ones(count, np.int8), index, starts), shape=(num_rows, count)).tocsr()
        return torch.from_numpy(matrix.indptr).to(dtype), torch.from_numpy(matrix.indices).to(dtype)
    in_order, order = row.to(dtype).sort(stable=True)
    starts_of = torch.arange(num_rows + 1, dtype=dtype, device=row.device)
    return torch.searchsorted(in_order, starts_of).to(dtype), order.to(dtype)
