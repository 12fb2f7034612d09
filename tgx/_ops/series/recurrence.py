"""The Chebyshev series and its gradients a step at a time, with torch's products for the channels.

Features are ``[nodes, ..., channels]``, in the matrix's dtype. ``compiled`` has the same three functions.
A convolution here also takes a float64 matrix with float32 features: only its recurrence needs the digits.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from tgx._ops.csr import Csr
from tgx._ops.dispatch import cast
from tgx._ops.halo import Matrix
from tgx._ops.sparse.paths import make_steps


def apply_filter(
    matrix: Matrix, x: Tensor, coef: Tensor, other: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Σ c_k T_k(S) x for ``coef`` ``[terms, 1 or channels]``; with ``other`` each ⟨T_k(S) x, other⟩."""
    if other is None:
        return _last(_clenshaw(matrix, x, coef), x.shape), coef
    columns, flat = _per_column(coef, x), _by_node(other)
    steps = make_steps(matrix, flat.size(1))
    cur, prev, dots = _by_node(x).clone(), None, torch.empty_like(columns)
    y = cur * columns[0]
    steps.write_dot(cur, flat, dots[0])
    for k, (c, dot) in enumerate(zip(columns[1:], dots[1:], strict=True)):
        cur, prev = steps.ascend(cur, prev, 2.0 if k else 1.0, c, y, flat, dot), cur
    return y.view(x.shape), dots.view(len(coef), -1, coef.size(1)).sum(1)


def convolve(matrix: Matrix, x: Tensor, weights: Sequence[Tensor], bias: Tensor | None) -> Tensor:
    """Σ T_k(S) x W_kᵀ + b, with each W_k ``[out, in]``. The recurrence runs on the narrower side."""
    shape = *x.shape[:-1], weights[0].size(0)
    if shape[-1] <= x.size(-1) and matrix.value.dtype == x.dtype:
        y = _last(_clenshaw(matrix, x, weights), shape)
        return y if bias is None else y.add_(bias)
    each = zip(map(_by_sample, terms(matrix, x, len(weights))), weights, strict=True)
    y = linear(*next(each), bias)
    for term, weight in each:
        y.addmm_(term, weight.T)
    return y.view(shape).detach()


def convolve_backward(
    matrix: Matrix, transpose: Matrix, grad: Tensor, x: Tensor, weights: Sequence[Tensor],
    needs_x: bool, needs_bias: bool,
) -> tuple[Tensor | None, Sequence[Tensor], Tensor | None]:  # fmt: skip
    """The gradients of x, of the weights and of the bias."""
    inputs, pulled, grad_x, grad_weights = _by_sample(x), _by_sample(grad), None, []
    # Two recurrences at the input's width may cost less than one at the output's.
    if 2 * x.size(-1) <= grad.size(-1) and matrix.value.dtype == x.dtype:
        grad_weights = [pulled.T @ _by_sample(term) for term in terms(matrix, x, len(weights))]
        if needs_x:
            grad_x = _last(_clenshaw(transpose, grad, [weight.T for weight in weights]), x.shape)
    else:
        for term, weight in zip(map(_by_sample, terms(transpose, grad, len(weights))), weights, strict=True):
            grad_weights.append(term.T @ inputs)
            if needs_x:
                grad_x = term @ weight if grad_x is None else grad_x.addmm_(term, weight)
    return (
        None if grad_x is None else grad_x.view(x.shape),
        grad_weights,
        pulled.sum(0) if needs_bias else None,
    )


def value_gradient(matrix: Csr, transpose: Csr, grad: Tensor, x: Tensor, coef: Tensor) -> Tensor:
    """The gradient of S, g b_1ᵀ + 2 Σ_{k≥1} (T_k(Sᵀ) g) b_{k+1}ᵀ, at its entries.

    ``coef`` is a filter's, or the stacked weights. Clenshaw's b_k fall in k while the T_k rise, so the b_k
    are held until this returns.
    """
    out = torch.zeros_like(matrix.value)
    partial_sums = [b.clone() for b in islice(_clenshaw(matrix, x, coef), len(coef) - 1)]
    steps = make_steps(matrix, grad[0].numel())
    for k, term in enumerate(terms(transpose, grad, len(partial_sums))):
        steps.add_sampled(_by_node(term), partial_sums.pop(), 2.0 if k else 1.0, out)
    return out


def terms(matrix: Matrix, x: Tensor, count: int) -> Iterator[Tensor]:
    """Yield T_k(S) x for k < count. Each may be overwritten two steps later."""
    cur, prev = _by_node(x).to(matrix.value.dtype, copy=count > 2), None
    for k in range(count):
        if k == 1:
            steps = make_steps(matrix, cur.size(1))
        if k:
            cur, prev = steps.product(cur, prev, 2.0 if k > 1 else 1.0), cur
        yield cast(cur, x.dtype).view(x.shape)


def _clenshaw(matrix: Matrix, x: Tensor, coef: Tensor | Sequence[Tensor]) -> Iterator[Tensor]:
    """Yield b_k = x c_k + 2 S b_{k+1} - b_{k+2} from k = K down to 1, then y = x c_0 + S b_1 - b_2."""
    nodes, mixes = x.size(0), not isinstance(coef, Tensor) or coef.dim() == 3
    *others, last = coef if mixes else _per_column(coef, x)
    x = _by_sample(x) if mixes else _by_node(x)
    cur, prev = linear(x, last).view(nodes, -1) if mixes else x * last, None
    yield cur
    steps = make_steps(matrix, cur.size(1))
    for k, c in reversed(list(enumerate(others))):
        scale = 2.0 if k else 1.0
        if mixes:
            cur, prev = steps.product(cur, prev, scale), cur
            cur.view(x.size(0), -1).addmm_(x, c.T)
        else:
            cur, prev = steps.descend(cur, prev, scale, c, x), cur
        yield cur


def _last(sums: Iterator[Tensor], shape: Sequence[int]) -> Tensor:
    return deque(sums, maxlen=1)[0].view(shape).detach()  # autograd would forbid in-place changes to a view


def _per_column(coef: Any, x: Tensor) -> Tensor:
    coef = coef.to(x.dtype).contiguous()
    return coef if coef.size(1) == 1 else coef.repeat(1, x[0].numel() // coef.size(1))


def _by_node(x: Tensor) -> Tensor:
    return (x if x.dim() == 2 else x.flatten(1)).contiguous()


def _by_sample(x: Tensor) -> Tensor:
    return (x if x.dim() == 2 else x.flatten(0, -2)).contiguous()
