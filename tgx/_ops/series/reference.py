"""The series as its formula, in plain torch that autograd can differentiate any number of times."""

from collections.abc import Callable

from torch import Tensor


def product(source: Tensor, target: Tensor, value: Tensor, x: Tensor) -> Tensor:
    """S x, where S[target, source] = value and x is ``[nodes, ...]``."""
    shape = [-1] + [1] * (x.dim() - 1)
    messages = x.index_select(0, source) * value.view(shape)
    return x.new_zeros(x.shape).scatter_add(0, target.view(shape).expand_as(messages), messages)


def chebyshev_terms(product: Callable[[Tensor], Tensor], x: Tensor, count: int) -> list[Tensor]:
    """T_0 x = x, T_1 x = S x and T_k x = 2 S T_(k-1) x - T_(k-2) x, where ``product`` applies S."""
    terms = [x]
    for k in range(1, count):
        terms.append(2 * product(terms[-1]) - terms[-2] if k > 1 else product(x))
    return terms


def chebyshev_series(product: Callable[[Tensor], Tensor], x: Tensor, coef: Tensor) -> Tensor:
    """Σ T_k(S) x c_k, where c_k is a number, a number for each channel, or a matrix."""
    terms = zip(chebyshev_terms(product, x, len(coef)), coef, strict=True)
    first, *others = (term @ c if c.dim() == 2 else term * c for term, c in terms)
    return sum(others, first)
