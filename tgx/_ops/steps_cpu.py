"""The tuned CPU steps.

A CSR product is a weighted ``embedding_bag``, whose float32 kernel prefetches rows and keeps the sum in
registers. It cannot write in place, so it runs on blocks of rows: a block's result comes from the allocator's
free list instead of fresh pages, and is still in cache when the rest of the step reads it.
"""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from tgx._ops.csr import Csr
from tgx._ops.steps import Steps

BLOCK_BYTES_PER_THREAD = 1 << 19
MAX_BLOCK_BYTES = 1 << 24  # glibc maps fresh pages for each allocation of 32 MiB or more


class CpuSteps(Steps):
    @cached_property
    def _blocks(self) -> list[tuple[slice, Csr]]:
        rowptr, col, value = self.matrix
        block_bytes = min(BLOCK_BYTES_PER_THREAD * torch.get_num_threads(), MAX_BLOCK_BYTES)
        height = max(1, block_bytes // (self.width * value.element_size()))
        if height >= self.matrix.num_rows:
            return [(slice(None), self.matrix)]
        blocks = []
        for start in range(0, self.matrix.num_rows, height):
            ptr = rowptr[start : start + height + 1]
            first, last = int(ptr[0]), int(ptr[-1])
            blocks.append(
                (slice(start, start + height), Csr(ptr - first, col[first:last], value[first:last]))
            )
        return blocks

    def _advance(self, cur: Tensor, prev: Tensor | None, scale: float, out: Tensor) -> Iterator[slice]:
        """Write ``scale · S cur - prev`` to ``out``, yielding each block of rows as it is done."""
        for rows, (rowptr, col, value) in self._blocks:
            if cur.dtype == torch.float32:
                product = torch.embedding_bag(cur, col, rowptr, False, 0, False, value, True)[0]
            else:  # embedding_bag has no tuned float64 kernel
                shape = (rowptr.size(0) - 1, cur.size(0))
                product = torch.sparse_csr_tensor(rowptr, col, value, shape, check_invariants=False) @ cur
            if prev is None:
                torch.mul(product, scale, out=out[rows])
            elif scale == 2:  # prev + 2 (product - prev), in one pass
                out[rows].lerp_(product, 2.0)
            else:
                torch.sub(product.mul_(scale), prev[rows], out=out[rows])
            yield rows

    def product(self, cur: Tensor, prev: Tensor | None = None, scale: float = 1.0) -> Tensor:
        out = cur.new_empty(self.matrix.num_rows, self.width) if prev is None else prev
        for _ in self._advance(cur, prev, scale, out):
            pass
        return out

    def descend(self, cur: Tensor, prev: Tensor | None, scale: float, c: Tensor, x: Tensor) -> Tensor:
        out = torch.empty_like(cur) if prev is None else prev
        for rows in self._advance(cur, prev, scale, out):
            out[rows].addcmul_(x[rows], c)
        return out

    def ascend(
        self, cur: Tensor, prev: Tensor | None, scale: float, c: Tensor, total: Tensor, x: Tensor, dot: Tensor
    ) -> Tensor:
        out = torch.empty_like(cur) if prev is None else prev
        dot.zero_()
        for rows in self._advance(cur, prev, scale, out):
            term = out[rows]
            total[rows].addcmul_(term, c)
            dot += (term * x[rows]).sum(0) if dot.size(0) > 1 else term.view(-1).dot(x[rows].view(-1))
        return out

    def add_sampled(self, left: Tensor, right: Tensor, scale: float, out: Tensor) -> None:
        rowptr, col, _ = self.matrix
        shape = (left.size(0), right.size(0))
        if col.size(0) > shape[0] * shape[1]:  # sampled_addmm cannot hold that many duplicates
            return super().add_sampled(left, right, scale, out)
        sums = torch.sparse_csr_tensor(rowptr, col, out, shape, check_invariants=False)
        out.copy_(torch.sparse.sampled_addmm(sums, left, right.T, alpha=scale).values())
