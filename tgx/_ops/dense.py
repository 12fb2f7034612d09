"""Dense products of contiguous matrices with one very long side, the nodes."""

import torch
from torch import Tensor

MIN_ROWS_PER_THREAD = 2048
MIN_CONVOLUTION_WORK = 1 << 26  # multiplications that repay oneDNN's set-up for a new shape
MAX_BLOCK_BYTES = 1 << 24  # glibc maps fresh pages for each allocation of 32 MiB or more


def gram(left: Tensor, right: Tensor) -> Tensor:
    """``left.T @ right``, with the rows shared among CPU threads: in BLAS each thread reads them all."""
    parts = min(torch.get_num_threads(), left.size(0) // MIN_ROWS_PER_THREAD)
    if not left.is_cpu or parts < 2:
        return left.T @ right
    even = left.size(0) // parts * parts
    total = torch.bmm(left[:even].unflatten(0, (parts, -1)).mT, right[:even].unflatten(0, (parts, -1))).sum(0)
    return total.addmm_(left[even:].T, right[even:])


def add_product(out: Tensor, x: Tensor, weight: Tensor) -> None:
    """``out += x @ weight``. As a 1 × 1 convolution it runs in oneDNN, which beats MKL on AMD."""
    if not x.is_cpu or x.dtype != torch.float32 or x.size(0) * weight.numel() < MIN_CONVOLUTION_WORK:
        out.addmm_(x, weight)
        return
    kernel, height = weight.T[:, :, None, None], max(1, MAX_BLOCK_BYTES // out[0].nbytes)
    for block, rows in zip(out.split(height), x.split(height), strict=True):
        _as_image(block).add_(torch.conv2d(_as_image(rows), kernel))


def _as_image(matrix: Tensor) -> Tensor:
    return matrix.view(1, matrix.size(0), 1, -1).permute(0, 3, 1, 2)
