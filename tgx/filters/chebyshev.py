import torch
from torch import Tensor

from tgx.filters.basis import Basis


class Chebyshev(Basis):
    """The Chebyshev polynomials T_0 to T_K of t = λ - 1: T_0 = 1, T_1 = t, T_k = 2t T_(k-1) - T_(k-2).

    Paper: [Convolutional Neural Networks on Graphs with Fast Localized Spectral
    Filtering](https://arxiv.org/abs/1606.09375).

    >>> Chebyshev(2).response([0.0, 0.0, 1.0], [0.0, 1.0, 2.0]).tolist()
    [1.0, -1.0, 1.0]
    """

    def evaluate(self, lam: Tensor) -> Tensor:
        terms = [torch.ones_like(lam), lam - 1]
        for _ in range(self.K - 1):
            terms.append(2 * terms[1] * terms[-1] - terms[-2])
        return torch.stack(terms[: self.K + 1], dim=-1)

    def to_chebyshev(self) -> Tensor:
        return torch.eye(self.K + 1, dtype=torch.float64, device="cpu")
