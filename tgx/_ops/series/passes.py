"""The series' two passes on any path, with no autograd. They compute in float32 or better."""

from typing import Any

import torch
from torch import Tensor

from tgx._ops.chebyshev import Operator
from tgx._ops.csr import Csr
from tgx._ops.dispatch import cast, is_compiled, no_autocast, widened_dtype
from tgx._ops.halo import Matrix
from tgx._ops.series import compiled, recurrence
from tgx._ops.series.rounding import check_rounding, compute_dtype

MOST_FUSED_WEIGHTS = 160 * 160


def new_output(x: Tensor, coef: Tensor) -> Tensor:
    return x.new_zeros(*x.shape[:-1], coef.size(2) if coef.dim() == 3 else x.size(-1))


def kernels_for(matrix: Matrix, x: Tensor, weight: Tensor | None = None) -> Any:
    """The engine fuses a series, unless each ``weight`` is so large that torch's products are the quicker."""
    is_small = weight is None or weight.numel() <= MOST_FUSED_WEIGHTS
    return compiled if is_small and isinstance(matrix, Csr) and is_compiled(x) else recurrence


def forward(operator: Operator, x: Tensor, coef: Tensor) -> Tensor:
    if x.numel() == 0 or coef.numel() == 0:
        return new_output(x, coef)
    dtype = compute_dtype(x, coef)
    matrix, features = operator.matrix.cast(dtype), cast(x, dtype)
    with no_autocast(x):
        if coef.dim() == 3:
            weights = cast(coef, dtype).mT.unbind()
            y = kernels_for(matrix, x, weights[0]).convolve(matrix, features, weights, None)
        else:
            y, _ = kernels_for(matrix, x).apply_filter(matrix, features, cast(coef, widened_dtype(coef)))
        if not operator.is_bounded:
            check_rounding(matrix, operator.matrix, features, coef, y)
    return cast(y, x.dtype)


def backward(
    operator: Operator, grad: Tensor, x: Tensor, coef: Tensor, needs_x: bool
) -> tuple[Tensor, Tensor]:
    """The gradients of x and ``coef``. That of x is left out, as zeros, if unwanted and not free."""
    if x.numel() == 0 or coef.numel() == 0:
        return x.new_zeros(x.shape), coef.new_zeros(coef.shape)
    dtype = compute_dtype(x, coef)
    transpose, pulled, features = operator.transpose.cast(dtype), cast(grad, dtype), cast(x, dtype)
    with no_autocast(x):
        if coef.dim() == 3:
            weights, matrices = cast(coef, dtype).mT.unbind(), (operator.matrix.cast(dtype), transpose)
            kernels = kernels_for(transpose, x, weights[0])
            grad_x, each, _ = kernels.convolve_backward(*matrices, pulled, features, weights, needs_x, False)
            grad_coef = torch.stack([gradient.T for gradient in each])
        else:
            factors = cast(coef, widened_dtype(coef))
            grad_x, grad_coef = kernels_for(transpose, x).apply_filter(transpose, pulled, factors, features)
    return x.new_zeros(x.shape) if grad_x is None else cast(grad_x, x.dtype), cast(grad_coef, coef.dtype)


def value_gradient(matrix: Csr, transpose: Csr, grad: Tensor, x: Tensor, coef: Tensor) -> Tensor:
    if x.numel() == 0 or coef.numel() == 0 or matrix.value.numel() == 0:
        return torch.zeros_like(matrix.value)
    dtype = compute_dtype(x, coef)
    operands = cast(grad, dtype), cast(x, dtype), cast(coef.mT if coef.dim() == 3 else coef, dtype)
    with no_autocast(x):
        gradient = recurrence.value_gradient(matrix.cast(dtype), transpose.cast(dtype), *operands)
    return cast(gradient, matrix.value.dtype)
