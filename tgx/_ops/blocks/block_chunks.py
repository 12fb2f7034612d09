"""The rows of a block-sparse matrix on the CPU, a cache-sized chunk at a time: one gather and one ``bmm``.

Features are ``[nodes, channels, batch]``. Weights are ``[..., kinds, out, in]``.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from tgx._ops.blocks.plan import BlockRows

MAX_CHUNK_BYTES = 8 << 20  # of gathered features, or of the rows' matrices
MAX_NARROW_BATCH = 12


def side_by_side(rows: BlockRows, weight: Tensor) -> Tensor:
    """Each group's matrix: ``[..., groups, out, window · in]``."""
    blocks = pad(weight, (0, 0, 0, 0, 0, 1)).index_select(-3, rows.kinds.view(-1))
    return blocks.unflatten(-3, rows.kinds.shape).transpose(-3, -2).flatten(-2)


def weight_gradient(transpose: BlockRows, grad_matrices: Tensor, weight: Tensor) -> Tensor:
    """The adjoint of ``side_by_side(transpose, weight.mT)``."""
    *layers, kinds, width, channels = weight.shape
    blocks = grad_matrices.mT.reshape(*layers, -1, width, channels)
    total = weight.new_zeros(*layers, kinds + 1, width, channels)
    return total.index_add_(-3, transpose.kinds.view(-1), blocks).narrow(-3, 0, kinds)


def multiply(rows: BlockRows, matrices: Tensor, x: Tensor) -> Tensor:
    """Every row's result, idle ones included."""
    out = x.new_empty(rows.group.size(0), matrices.size(1), x.size(2))
    for part, chunk in _chunks(rows, x, matrices):
        chunk.multiply(out[part])
    return out


def multiply_back(
    transpose: BlockRows, matrices: Tensor, x: Tensor, grad: Tensor, needs_x: bool, total: Tensor | None
) -> Tensor | None:
    """``multiply`` on ``grad``. The same windows add the matrices' gradient to ``total``, with x by rows."""
    out = grad.new_empty(transpose.group.size(0), matrices.size(1), grad.size(2)) if needs_x else None
    for part, chunk in _chunks(transpose, grad, matrices):
        if out is not None:
            chunk.multiply(out[part])
        if total is not None:
            chunk.add_outer_products(x[part], total)
    return out


class _Chunk:
    """Consecutive rows: their windows ``[rows, window · channels, batch]``, and which matrix each takes."""

    def __init__(self, windows: Tensor, matrices: Tensor, group: Tensor) -> None:
        self.windows, self.matrices, self.group = windows, matrices, group

    def multiply(self, out: Tensor) -> None:
        torch.bmm(self.matrices.index_select(0, self.group), self.windows, out=out)

    def add_outer_products(self, x: Tensor, total: Tensor) -> None:
        total.index_add_(0, self.group, torch.bmm(x, self.windows.mT))


class _SharedChunk:
    """All rows take one matrix, so it is not copied for each."""

    def __init__(self, windows: Tensor, matrices: Tensor, group: Tensor) -> None:
        self.windows, self.group = windows, int(group[0])
        self.matrix = matrices[self.group]

    def multiply(self, out: Tensor) -> None:
        torch.bmm(self.matrix.expand(out.size(0), -1, -1), self.windows, out=out)

    def add_outer_products(self, x: Tensor, total: Tensor) -> None:
        total[self.group].add_(torch.bmm(x, self.windows.mT).sum(0))


class _NarrowChunk(_SharedChunk):
    """One matrix, and a batch too small to fill a product: the rows join the batch."""

    def __init__(self, windows: Tensor, matrices: Tensor, group: Tensor) -> None:
        super().__init__(windows.permute(2, 0, 1).contiguous().flatten(0, 1), matrices, group)

    def multiply(self, out: Tensor) -> None:
        out.copy_((self.windows @ self.matrix.T).view(out.size(2), *out.shape[:2]).permute(1, 2, 0))

    def add_outer_products(self, x: Tensor, total: Tensor) -> None:
        total[self.group].addmm_(x.permute(1, 2, 0).flatten(1), self.windows)


def _chunks(rows: BlockRows, x: Tensor, matrices: Tensor) -> Iterator[tuple[slice, _Chunk | _SharedChunk]]:
    (_, channels, batch), (groups, width, terms) = x.shape, matrices.shape
    step, window, count = rows.step, rows.window, rows.group.size(0)
    height = max(1, MAX_CHUNK_BYTES // (x.element_size() * max(step * channels * batch, width * terms)))
    # One buffer serves every chunk: the allocator may hand a freed one's pages back to the system.
    buffer = x.new_empty((min(height, count) - 1) * step + window, channels, batch)
    for start in range(0, count, height):
        stop = min(start + height, count)
        sources = rows.source[start * step : (stop - 1) * step + window]
        read = torch.index_select(x, 0, sources, out=buffer[: sources.size(0)])
        windows = read.as_strided((stop - start, terms, batch), (step * channels * batch, batch, 1))
        group = rows.group[start:stop]
        shared = groups == 1 or (height < count and bool((group == group[0]).all()))
        kind = _Chunk if not shared else _NarrowChunk if batch <= MAX_NARROW_BATCH else _SharedChunk
        yield slice(start, stop), kind(windows, matrices, group)
