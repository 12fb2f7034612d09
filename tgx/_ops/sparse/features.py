"""The first steps of a network, dropout and a linear map, on features that may be sparse."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tgx._internals import has_hooks
from tgx._ops.csr import Csr, group_edges, index_dtype
from tgx._ops.dispatch import cast, needs_plain_torch, no_autocast, widened_dtype
from tgx._ops.sparse.paths import make_steps

# Torch warns on a process's first CSR tensor that the layout is in beta, which tgx's callers cannot act on.
with warnings.catch_warnings(action="ignore"):
    torch.zeros(1, 1, device="cpu").to_sparse_csr()


@dataclass
class Pattern:
    """Where a matrix has its non-zeros. Dropout leaves it alone, so it is transposed once."""

    rowptr: Tensor
    col: Tensor
    shape: torch.Size

    @cached_property
    def transposed(self) -> tuple["Pattern", Tensor]:
        """The transpose, and the order of its values."""
        rows = torch.repeat_interleave(self.rowptr.diff(), output_size=self.col.size(0))
        rowptr, col, order = group_edges(self.col, rows, self.shape[1], self.shape[0])
        return Pattern(rowptr.to(self.col.dtype), col.to(self.col.dtype), self.shape[::-1]), order


@dataclass
class SparseFeatures:
    """A constant sparse matrix ``[nodes, channels]``."""

    pattern: Pattern
    value: Tensor

    @classmethod
    def from_tensor(cls, x: Tensor) -> "SparseFeatures":
        x = x.to_sparse_csr()
        dtype = index_dtype(max(x.values().size(0), *x.shape))
        return cls(Pattern(x.crow_indices().to(dtype), x.col_indices().to(dtype), x.shape), x.values())

    def to_tensor(self) -> Tensor:
        rowptr, col, shape = self.pattern.rowptr, self.pattern.col, self.pattern.shape
        return torch.sparse_csr_tensor(rowptr, col, self.value, shape, check_invariants=False)


Features = Tensor | SparseFeatures


def to_dense(x: Tensor) -> Tensor:
    """Compiled, ``to_dense`` of a dense tensor loses its gradient in torch 2.8."""
    return x if x.layout == torch.strided else x.to_dense()


def dropout(x: Any, p: float, training: bool) -> Any:
    """Dropout of a dense tensor, or of the non-zeros of ``SparseFeatures``."""
    if not training or p == 0:
        return x
    if isinstance(x, SparseFeatures):
        return replace(x, value=dropout(x.value, p, training))
    if not x.is_cpu:
        return F.dropout(x, p)
    # On the CPU, uniform numbers are drawn several times faster than the Bernoulli ones of F.dropout.
    return x * torch.rand_like(x, dtype=torch.float32).ge_(p).to(x.dtype).div_(1 - p)


def linear(layer: torch.nn.Linear, x: Features) -> Tensor:
    if isinstance(x, Tensor):
        return layer(x)
    if type(layer) is not torch.nn.Linear or has_hooks(layer):
        return layer(x.to_tensor().to_dense())
    out = matmul(x, layer.weight.T)
    return out if layer.bias is None else out + layer.bias


def matmul(x: Features, weight: Tensor) -> Tensor:
    """``x @ weight``, on the tuned kernels if x is sparse and constant."""
    if isinstance(x, Tensor):
        if x.layout == torch.strided:
            return x @ weight
        if x.requires_grad or x.numel() == 0 or needs_plain_torch():
            return torch.sparse.mm(x.to_sparse_coo(), weight)
        x = SparseFeatures.from_tensor(x)
    return _SparseProduct.apply(weight, x)


def _product(matrix: Csr, dense: Tensor) -> Tensor:
    dtype = widened_dtype(dense)
    steps = make_steps(matrix.cast(dtype), dense.size(1))
    with no_autocast(dense):
        return cast(steps.product(cast(dense, dtype).contiguous()), dense.dtype)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, x: SparseFeatures) -> Tensor:
        ctx.x = x
        return _product(Csr(x.pattern.rowptr, x.pattern.col, x.value), weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        transposed, order = ctx.x.pattern.transposed
        return matmul(SparseFeatures(transposed, ctx.x.value.index_select(0, order)), grad), None
