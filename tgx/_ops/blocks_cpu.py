"""Block-sparse products on the CPU: one gather and one ``bmm``. Features are ``[nodes, channels, batch]``."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from tgx._ops.block_rows import BlockRows

MAX_CHUNK_BYTES = 24 << 20  # glibc maps fresh pages for each allocation of 32 MiB or more


def product(rows: BlockRows, weight: Tensor, x: Tensor) -> Tensor:
    """``weight`` is ``[kinds, out, in]``."""
    matrices = _matrices(rows, weight)
    out = x.new_empty(rows.group.size(0), weight.size(1), x.size(2))
    for chunk, windows in _windows(rows, x, matrices):
        torch.bmm(matrices.index_select(0, rows.group[chunk]), windows, out=out[chunk])
    return _sum_rows(rows, out)


def adjoint(
    transpose: BlockRows, weight: Tensor, x: Tensor, grad: Tensor, needs_x: bool, needs_weight: bool
) -> tuple[Tensor | None, Tensor | None]:
    """The gradients of x and the weight. Both read the same windows of ``grad``."""
    kinds, width, channels = weight.shape
    matrices = _matrices(transpose, weight.mT)
    grad_x = x.new_empty(transpose.group.size(0), channels, x.size(2)) if needs_x else None
    grad_matrices = torch.zeros_like(matrices) if needs_weight else None
    for chunk, windows in _windows(transpose, grad, matrices):
        group = transpose.group[chunk]
        if grad_x is not None:
            torch.bmm(matrices.index_select(0, group), windows, out=grad_x[chunk])
        if grad_matrices is not None:
            grad_matrices.index_add_(
                0, group, torch.bmm(x.index_select(0, transpose.target[chunk]), windows.mT)
            )
    grad_weight = None
    if grad_matrices is not None:
        blocks = grad_matrices.unflatten(2, (-1, width)).permute(0, 2, 3, 1).reshape(-1, width, channels)
        grad_weight = weight.new_zeros(kinds + 1, width, channels)
        grad_weight = grad_weight.index_add_(0, transpose.kinds.flatten(), blocks)[:kinds]
    return None if grad_x is None else _sum_rows(transpose, grad_x), grad_weight


def _matrices(rows: BlockRows, weight: Tensor) -> Tensor:
    """Each group's blocks side by side: ``[groups, out, window · in]``."""
    blocks = pad(weight, (0, 0, 0, 0, 0, 1)).index_select(0, rows.kinds.flatten())
    return blocks.unflatten(0, rows.kinds.shape).transpose(1, 2).flatten(2)


def _windows(rows: BlockRows, x: Tensor, matrices: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Views ``[rows, window · channels, batch]`` of gathered features, a bounded number of rows at a time."""
    (_, channels, batch), step, window, count = x.shape, rows.step, rows.window, rows.group.size(0)
    row_bytes = x.element_size() * max(step * channels * batch, matrices.size(1) * matrices.size(2))
    height = max(1, MAX_CHUNK_BYTES // row_bytes)
    for start in range(0, count, height):
        stop = min(start + height, count)
        read = x.index_select(0, rows.source[start * step : (stop - 1) * step + window])
        shape, strides = (stop - start, window * channels, batch), (step * channels * batch, batch, 1)
        yield slice(start, stop), read.as_strided(shape, strides)


def _sum_rows(rows: BlockRows, out: Tensor) -> Tensor:
    if rows.num_targets == out.size(0):
        return out
    if rows.num_targets == rows.live.size(0):
        return out.index_select(0, rows.live)
    return embedding_bag(rows.live, out.flatten(1), rows.rowptr[:-1], mode="sum").unflatten(1, out.shape[1:])
