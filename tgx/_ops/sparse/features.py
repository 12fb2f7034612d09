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

    @property
    def dtype(self) -> torch.dtype:
        return self.value.dtype

    def to(self, dtype: torch.dtype | None) -> "SparseFeatures":
        return replace(self, value=self.value.to(dtype))

    def to_tensor(self) -> Tensor:
        rowptr, col, shape = self.pattern.rowptr, self.pattern.col, self.pattern.shape
        return torch.sparse_csr_tensor(rowptr, col, self.value, shape, check_invariants=False)


Features = Tensor | SparseFeatures


def to_dense(x: Tensor) -> Tensor:
    """Compiled, ``to_dense`` of a dense tensor loses its gradient in torch 2.8."""
    return x if x.layout == torch.strided else x.to_dense()


def row_norms(x: Features, order: int) -> Tensor:
    """``[..., nodes]``, with 1 for a row of zeros."""
    if isinstance(x, Tensor):
        totals = x.abs().pow(order).sum(-1)
    else:
        totals = torch.segment_reduce(x.value.abs().pow(order), "sum", offsets=x.pattern.rowptr)
    return totals.where(totals > 0, 1).pow(1 / order)


def divide_rows(x: Features, divisors: Tensor) -> Features:
    if isinstance(x, Tensor):
        return x / divisors.unsqueeze(-1)
    return replace(x, value=x.value / divisors.repeat_interleave(x.pattern.rowptr.diff()))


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


def quick_dropout(x: Tensor, p: float, training: bool) -> Tensor:
    """Dropout from 16 random bits an entry, for wide activations. A seed gives other masks than above."""
    if not (training and p and x.is_cpu) or torch.compiler.is_compiling() or needs_plain_torch():
        return dropout(x, p, training)
    dropped, count = int(p * 2**16), x.numel()
    bits = x.new_empty(-(-count // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = bits[:count].view(x.shape).float().ge_(dropped - 2**15)
    return x * kept.div_(1 - dropped / 2**16).to(x.dtype)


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
