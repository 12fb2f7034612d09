"""Dense products of contiguous matrices with one very long side, the nodes."""

import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight

MIN_ROWS_PER_THREAD = 2048
MIN_CONVOLUTION_WORK = 1 << 26  # multiplications that repay oneDNN's set-up for a new shape
CONVOLUTION_WIDTHS = range(2, 129)  # of the narrower matrix, where oneDNN has the quicker gram
MAX_BLOCK_BYTES = 1 << 24  # glibc maps fresh pages for each allocation of 32 MiB or more


def gram(left: Tensor, right: Tensor) -> Tensor:
    """``left.T @ right``, with the rows shared among CPU threads: in BLAS each thread reads them all."""
    if not left.is_cpu:
        return left.T @ right
    if left.size(1) > right.size(1):  # both libraries want the narrower first
        return gram(right, left).T
    if left.size(1) in CONVOLUTION_WIDTHS and _suits_convolution(left, right.size(1)):
        shape = (left.size(1), right.size(1), 1, 1)
        return conv2d_weight(_as_image(right), shape, _as_image(left)).flatten(1)
    parts = min(torch.get_num_threads(), left.size(0) // MIN_ROWS_PER_THREAD)
    if parts < 2:
        return left.T @ right
    even = left.size(0) // parts * parts
    total = torch.bmm(left[:even].unflatten(0, (parts, -1)).mT, right[:even].unflatten(0, (parts, -1))).sum(0)
    return total.addmm_(left[even:].T, right[even:])


def product(x: Tensor, weight: Tensor) -> Tensor:
    """``x @ weight``. As a 1 × 1 convolution it runs in oneDNN, which beats MKL on AMD."""
    if not _suits_convolution(x, weight.size(1)):
        return x @ weight
    image = torch.conv2d(_as_image(x), weight.T[:, :, None, None])
    return image.permute(0, 2, 3, 1).contiguous().view(x.size(0), -1)


def add_product(out: Tensor, x: Tensor, weight: Tensor) -> None:
    """``out += x @ weight``."""
    if not _suits_convolution(x, weight.size(1)):
        out.addmm_(x, weight)
        return
    height = max(1, MAX_BLOCK_BYTES // out[0].nbytes)
    for block, rows in zip(out.split(height), x.split(height), strict=True):
        block += product(rows, weight)


def _suits_convolution(x: Tensor, width: int) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and x.numel() * width >= MIN_CONVOLUTION_WORK


def _as_image(matrix: Tensor) -> Tensor:
    return matrix.view(1, matrix.size(0), 1, -1).permute(0, 3, 1, 2)
