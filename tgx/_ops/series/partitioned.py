"""The Chebyshev series across ranks. Every rank must call it, and its backward pass, in the same order."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tgx._ops.series import recurrence
from tgx._ops.series.rounding import check_rounding, compute_dtype


class PartitionedSeries(torch.autograd.Function):
    """A custom op could not hold a process group. The gradient of ``coef`` is this rank's share."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, coef: Tensor, operator: Any) -> Tensor:
        ctx.save_for_backward(x, coef)
        ctx.operator, ctx.dtype = operator, compute_dtype(x, coef)
        features, coef = (tensor.to(ctx.dtype).contiguous() for tensor in (x, coef))
        matrix = operator.matrix.cast(ctx.dtype)
        with torch.autocast(x.device.type, enabled=False):
            y = recurrence.forward(matrix, features, coef)
            if not operator.bounded:
                check_rounding(matrix, features, coef, y)
        return y.to(x.dtype).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, coef = ctx.saved_tensors
        matrix, transpose = (each.cast(ctx.dtype) for each in ctx.operator[:2])
        grad, features, factors = (tensor.to(ctx.dtype).contiguous() for tensor in (grad, x, coef))
        with torch.autocast(x.device.type, enabled=False):
            grads = recurrence.backward(matrix, transpose, grad, features, factors, ctx.needs_input_grad[0])
        return grads[0].to(x.dtype), grads[1].to(coef.dtype), None
