"""The tuned CPU steps.

A CSR product is a weighted ``embedding_bag``, whose float32 kernel prefetches rows and keeps the sum in
registers. It cannot write in place, so a large product runs on blocks of rows, whose results come from the
allocator's free list instead of fresh pages.
"""

import warnings
from functools import cached_property, reduce

import torch
from torch import Tensor

from tgx._ops.csr import Csr
from tgx._ops.dense import MAX_BLOCK_BYTES
from tgx._ops.sparse.reference import PlainSteps
from tgx._ops.sparse.steps import Steps

VECTOR_WIDTH = 16
TILE = 64
MAX_TILED = 1 << 18  # values, which should stay in the cache
SUMMED_ROWS = 1 << 15  # in one running sum, whose rounding grows with its length

# Torch warns on a process's first CSR tensor that the layout is in beta, which tgx's callers cannot act on.
with warnings.catch_warnings(action="ignore"):
    torch.zeros(1, 1, device="cpu").to_sparse_csr()


class CpuSteps(Steps):
    @cached_property
    def _blocks(self) -> list[tuple[slice, Csr]]:
        rowptr, col, value = self.matrix
        height = max(1, MAX_BLOCK_BYTES // (self.width * value.element_size()))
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

    def first_term(self, x: Tensor) -> Tensor:
        return x if len(self._blocks) == 1 else x.clone()

    @cached_property
    def _tiles(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Two buffers, of TILE rows and of whole tiles, each as rows and as one line a tile."""
        rows = self.matrix.num_rows
        tile = self.matrix.value.new_empty(min(TILE, rows), self.width)
        tiles = tile.new_empty(-(-rows // len(tile)), tile.numel())
        return tile, tile.view(-1), tiles, tiles.view(-1, self.width)[:rows]

    def add_scaled(self, out: Tensor, x: Tensor, c: Tensor) -> Tensor:
        if 1 < c.size(0) < VECTOR_WIDTH and x.numel() <= MAX_TILED:
            # Torch does not vectorise a broadcast along short rows, so each row gets its own copy of c.
            tile, line, tiles, on_each_row = self._tiles
            tile.copy_(c)
            tiles.copy_(line)
            c = on_each_row
        return out.addcmul_(x, c)

    def write_dot(self, term: Tensor, x: Tensor, dot: Tensor) -> None:
        if dot.size(0) < VECTOR_WIDTH:
            return super().write_dot(term, x, dot)
        dot.copy_(reduce(torch.add, map(_column_dots, term.split(SUMMED_ROWS), x.split(SUMMED_ROWS))))

    def product(self, cur: Tensor, prev: Tensor | None = None, scale: float = 1.0) -> Tensor:
        if len(self._blocks) == 1:
            # The result stays where the product was made. Other cores still hold `prev` in their caches.
            product = _multiply(self.matrix, cur)
            return _combine(product, prev, scale, product)
        out = cur.new_empty(self.matrix.num_rows, self.width) if prev is None else prev
        for rows, block in self._blocks:
            _combine(_multiply(block, cur), None if prev is None else prev[rows], scale, out[rows])
        return out

    def add_sampled(self, left: Tensor, right: Tensor, scale: float, out: Tensor) -> None:
        rowptr, col, _ = self.matrix
        shape = (left.size(0), right.size(0))
        if col.size(0) > shape[0] * shape[1]:  # sampled_addmm cannot hold that many duplicates
            return PlainSteps(self.matrix, self.width).add_sampled(left, right, scale, out)
        sums = torch.sparse_csr_tensor(rowptr, col, out, shape, check_invariants=False)
        out.copy_(torch.sparse.sampled_addmm(sums, left, right.T, alpha=scale).values())


def _multiply(matrix: Csr, dense: Tensor) -> Tensor:
    rowptr, col, value = matrix
    if dense.dtype == torch.float32:
        return torch.embedding_bag(dense, col, rowptr, False, 0, False, value, True)[0]
    shape = (matrix.num_rows, dense.size(0))  # embedding_bag has no tuned float64 kernel
    return torch.sparse_csr_tensor(rowptr, col, value, shape, check_invariants=False) @ dense


def _column_dots(left: Tensor, right: Tensor) -> Tensor:
    """``(left * right).sum(0)`` in one pass, as a layer norm's weight gradient at mean 0 and variance 1."""
    rows, width = left.shape
    unit = left.new_zeros(rows, 1), left.new_ones(rows, 1), left.new_ones(width)
    return torch.ops.aten.native_layer_norm_backward(left, right, [width], *unit, None, [False, True, False])[
        1
    ]


def _combine(product: Tensor, prev: Tensor | None, scale: float, out: Tensor) -> Tensor:
    """``out ← scale · product - prev``, in one pass for the scales 1 and 2."""
    if prev is not None and scale == 2:
        return torch.lerp(prev, product, 2.0, out=out)
    if scale != 1:
        product.mul_(scale)
    return out.copy_(product) if prev is None else torch.sub(product, prev, out=out)
