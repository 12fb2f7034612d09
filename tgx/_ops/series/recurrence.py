"""The Chebyshev series y = Σ T_k(S) x c_k and its gradients, with no autograd.

Features are contiguous ``[nodes, batch, channels]``. A coefficient c_k is a number (``coef`` is
``[K + 1, 1]``), one number a channel (``[K + 1, channels]``) or a matrix (``[K + 1, in, out]``).
"""

from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

from tgx._ops.csr import Csr
from tgx._ops.dense import add_product, gram
from tgx._ops.halo import Matrix
from tgx._ops.sparse.paths import make_steps


def forward(matrix: Matrix, x: Tensor, coef: Tensor) -> Tensor:
    if not _widens(coef):
        return _clenshaw_sum(matrix, x, coef)
    y = x.new_zeros(x.size(0), x.size(1), coef.size(2))
    for term, weight in zip(terms(matrix, x, len(coef)), coef, strict=True):
        add_product(y.flatten(0, 1), term.flatten(0, 1), weight)
    return y


def backward(
    matrix: Matrix, transpose: Matrix, grad: Tensor, x: Tensor, coef: Tensor, needs_x: bool
) -> tuple[Tensor, Tensor]:
    """The gradients of x and ``coef``. That of x is left out, as zeros, if unwanted and not free."""
    if coef.dim() == 2:
        return _scalar_backward(transpose, grad, x, coef)
    grad_coef = torch.empty_like(coef)
    if _widens(coef):
        for term, out in zip(terms(matrix, x, len(coef)), grad_coef, strict=True):
            out.copy_(gram(term.flatten(0, 1), grad.flatten(0, 1)))
        return _clenshaw_sum(transpose, grad, coef.mT) if needs_x else torch.zeros_like(x), grad_coef
    grad_x = torch.zeros_like(x)
    for term, weight, out in zip(terms(transpose, grad, len(coef)), coef, grad_coef, strict=True):
        out.copy_(gram(x.flatten(0, 1), term.flatten(0, 1)))
        if needs_x:
            add_product(grad_x.flatten(0, 1), term.flatten(0, 1), weight.T)
    return grad_x, grad_coef


def value_gradient(matrix: Csr, transpose: Csr, grad: Tensor, x: Tensor, coef: Tensor) -> Tensor:
    """The gradient of S, g b_1ᵀ + 2 Σ_{k≥1} (T_k(Sᵀ) g) b_{k+1}ᵀ, at its entries.

    Clenshaw's b_k fall in k while the T_k rise, so the b_k are held until this returns.
    """
    out = torch.zeros_like(matrix.value)
    partial_sums = [b.clone() for b in _clenshaw(matrix, x, coef)][:-1]
    steps = make_steps(matrix, grad[0].numel())
    for k, term in enumerate(terms(transpose, grad, len(partial_sums))):
        steps.add_sampled(term.flatten(1), partial_sums.pop(), 2.0 if k else 1.0, out)
    return out


def terms(matrix: Matrix, x: Tensor, count: int) -> Iterator[Tensor]:
    """Yield T_k(S) x for k < count. Each may be overwritten two steps later."""
    steps = make_steps(matrix, x[0].numel())
    cur, prev = steps.first_term(x.flatten(1)), None
    for k in range(count):
        if k:
            cur, prev = steps.product(cur, prev, 2.0 if k > 1 else 1.0), cur
        yield cur.view_as(x)


def _widens(coef: Tensor) -> bool:
    """Whether three recurrences at the input's width cost less than two at the output's."""
    return coef.dim() == 3 and 3 * coef.size(1) < 2 * coef.size(2)


def _per_column(coef: Tensor, x: Tensor) -> Tensor:
    return coef if coef.size(1) == 1 else coef.repeat(1, x.size(1))


def _clenshaw(matrix: Matrix, x: Tensor, coef: Tensor) -> Iterator[Tensor]:
    """Yield b_k = x c_k + 2 S b_{k+1} - b_{k+2} from k = K down to 1, then y = x c_0 + S b_1 - b_2."""
    mixes = coef.dim() == 3
    if not mixes:
        coef = _per_column(coef, x)
    cur, prev = (x @ coef[-1]).flatten(1) if mixes else x.flatten(1) * coef[-1], None
    steps = make_steps(matrix, cur.size(1))
    yield cur
    x = x.flatten(0, 1) if mixes else x.flatten(1)
    for k, c in reversed(list(enumerate(coef[:-1]))):
        scale = 2.0 if k else 1.0
        if mixes:
            cur, prev = steps.product(cur, prev, scale), cur
            add_product(cur.view(x.size(0), -1), x, c)
        else:
            cur, prev = steps.descend(cur, prev, scale, c, x), cur
        yield cur


def _clenshaw_sum(matrix: Matrix, x: Tensor, coef: Tensor) -> Tensor:
    return deque(_clenshaw(matrix, x, coef), maxlen=1)[0].view(x.size(0), x.size(1), -1)


def _scalar_backward(transpose: Matrix, grad: Tensor, x: Tensor, coef: Tensor) -> tuple[Tensor, Tensor]:
    """One recurrence on the output gradient gives both Σ c_k T_k(Sᵀ) g and each ⟨T_k(Sᵀ) g, x⟩."""
    columns, flat = _per_column(coef, x), x.flatten(1)
    steps = make_steps(transpose, flat.size(1))
    cur, prev = steps.first_term(grad.flatten(1)), None
    dots = torch.empty_like(columns)
    grad_x = cur * columns[0]
    steps.write_dot(cur, flat, dots[0])
    for k, (c, dot) in enumerate(zip(columns[1:], dots[1:], strict=True)):
        cur, prev = steps.ascend(cur, prev, 2.0 if k else 1.0, c, grad_x, flat, dot), cur
    return grad_x.view_as(x), dots.view(len(coef), -1, coef.size(1)).sum(1)
