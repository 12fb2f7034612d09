import math

import torch
from torch import Tensor

from tgx.filters.basis import Basis
from tgx.filters.values import number


class Jacobi(Basis):
    """JacobiConv's basis: P_0 to P_K of t = 1 - λ, orthogonal under (1 - t)^a (1 + t)^b = λ^a (2 - λ)^b.

    Both ``a`` and ``b`` must be above -1. With a = b = 0 these are Legendre's polynomials. The scale is the
    usual one, P_k = C(k + a, k) at λ = 0, so large parameters make an ill-conditioned basis, which warns.

    Paper: [How Powerful are Spectral Graph Neural Networks](https://arxiv.org/abs/2205.11172).

    >>> Jacobi(2, 0, 0).response([0.0, 0.0, 1.0], [0.0, 1.0, 2.0]).tolist()
    [1.0, -0.5, 1.0]
    """

    def __init__(self, K: int, a: float, b: float) -> None:
        super().__init__(K)
        self.a = number("Jacobi's a", a, "finite and above -1", lambda value: -1 < value < math.inf)
        self.b = number("Jacobi's b", b, "finite and above -1", lambda value: -1 < value < math.inf)

    def evaluate(self, lam: Tensor) -> Tensor:
        a, b, t = self.a, self.b, 1 - lam
        gap = (a + 1) + (b + 1)  # summed so, it keeps its digits when both are near -1
        # P_1 is written out, since the recurrence is 0 / 0 there if a + b is 0 or -1.
        terms = [torch.ones_like(lam), (a - b + gap * t) / 2]
        for k in range(2, self.K + 1):
            s = 2 * (k - 2) + gap  # 2k + a + b - 2
            last = (s + 1) * ((s + 2) * s * t + (a - b) * (a + b))
            before = 2 * (k - 1 + a) * (k - 1 + b) * (s + 2)
            terms.append((last * terms[-1] - before * terms[-2]) / (2 * k * (k - 2 + gap) * s))
        return torch.stack(terms[: self.K + 1], dim=-1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.K}, {self.a}, {self.b})"
