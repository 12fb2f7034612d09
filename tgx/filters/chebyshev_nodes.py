import torch
from torch import Tensor

from tgx.filters.basis import Basis
from tgx.filters.chebyshev import Chebyshev


class ChebyshevNodes(Basis):
    """ChebNetII's basis: θ_j is the response at the Chebyshev node λ_j = 1 - cos((j + ½)π / (K + 1)).

    The nodes ascend in λ. The filter is the polynomial through those values, whose Chebyshev coefficients are
    c_k = 2 / (K + 1) · Σ_j θ_j T_k(λ_j - 1), with c_0 halved.

    Paper: [Convolutional Neural Networks on Graphs with Chebyshev Approximation,
    Revisited](https://arxiv.org/abs/2202.03580).

    >>> round(ChebyshevNodes(2).response([5.0, 7.0, 3.0], 1.0).item(), 9)
    7.0
    """

    def evaluate(self, lam: Tensor) -> Tensor:
        return Chebyshev(self.K).evaluate(lam) @ self.to_chebyshev().to(lam)

    def all_pass(self) -> Tensor:
        return torch.ones(self.K + 1, dtype=torch.float64, device="cpu")

    def to_chebyshev(self) -> Tensor:
        k = torch.arange(self.K + 1, device="cpu")
        matrix = (k[:, None] * self._angles().flip(0)).cos() * (2 / (self.K + 1))
        matrix[0] /= 2
        return matrix
