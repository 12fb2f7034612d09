"""Patches on the CPU: a batched [kernels, degree] × [degree, channels] product over rows of like degree."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tgx._ops.patches.edge_weights import EdgeWeights, Gradients, Kernels
from tgx._ops.patches.row_blocks import Neighbours, Patches, SparsePatches

MAX_SPARSE_KERNELS = 4  # up to here a sparse product a kernel is quicker on a small graph
BLOCK_BYTES = 1 << 23
MIN_FILL = 0.8  # a block's shortest row against its longest
FREE_PADDING = 2048  # entries that cost less than another block's fixed overhead


def cpu_blocks(graph: Neighbours, kernels: Kernels, width: int) -> Iterator[Patches]:
    patch_bytes = (graph.rowptr.size(0) - 1) * kernels.size * width * kernels.u.element_size()
    if kernels.size <= MAX_SPARSE_KERNELS and patch_bytes <= BLOCK_BYTES:
        yield SparsePatches(graph, kernels)
        return
    degree = graph.rowptr.diff().numpy()
    rows = np.argsort(-degree, kind="stable")[: np.count_nonzero(degree)]
    rising = -degree[rows]
    start = 0
    while start < len(rows):
        length = -int(rising[start])
        row_size = kernels.size * width + length * (width + kernels.size * (len(kernels.period) + 2))
        candidates = rising[start : start + max(1, BLOCK_BYTES // (row_size * kernels.u.element_size()))]
        alike = np.searchsorted(candidates, -MIN_FILL * length, side="right")
        cheap = np.searchsorted(np.cumsum(length + candidates), FREE_PADDING, side="right")
        end = start + int(max(alike, cheap))
        yield PaddedPatches(graph, kernels, torch.from_numpy(rows[start:end]), length)
        start = end


class PaddedPatches(Patches):
    """Rows padded to ``length`` with their own last entry, at weight 0."""

    def __init__(self, graph: Neighbours, kernels: Kernels, rows: Tensor, length: int) -> None:
        super().__init__(graph, kernels)
        self.rows, self._shape = rows, (len(rows), length, -1)
        places, last = graph.rowptr[rows, None] + torch.arange(length), graph.rowptr[rows + 1, None] - 1
        entries = places.minimum(last).flatten()
        mask = (places <= last).flatten().to(kernels.u.dtype) if places[-1, -1] > last[-1] else None
        self._weights = EdgeWeights(kernels, graph.order.index_select(0, entries), mask)
        self._matrices = self._weights.value.view(-1, len(rows), length).transpose(0, 1)
        self._col = graph.col.index_select(0, entries).long()
        self._gathered: tuple[Tensor, Tensor] | None = None

    def gather(self, x: Tensor) -> Tensor:
        return torch.bmm(self._matrices, self._neighbours(x))

    def adjoint(self, patches: Tensor, out: Tensor | None, x: Tensor | None, into: Gradients | None) -> None:
        if out is not None:
            out.index_add_(0, self._col, torch.bmm(self._matrices.mT, patches).flatten(0, 1))
        if into is not None and x is not None:
            grad = torch.bmm(patches, self._neighbours(x).mT).transpose(0, 1).flatten(1)
            self._weights.backward(grad, into)

    def _neighbours(self, x: Tensor) -> Tensor:
        if self._gathered is None or self._gathered[0] is not x:
            self._gathered = x, x.index_select(0, self._col).view(self._shape)
        return self._gathered[1]
