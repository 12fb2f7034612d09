import math

import torch
from torch import Tensor

from tgx.filters.basis import Basis


class Bernstein(Basis):
    """BernNet's basis of degree K (He, Wei, Huang and Xu, 2021): C(K, k) (1 - λ/2)^(K-k) (λ/2)^k.

    The polynomials are non-negative on [0, 2] and sum to 1, so a response lies between its smallest and its
    largest coefficient.

    >>> Bernstein(2).response([1.0, 0.5, 0.0], [0.0, 1.0, 2.0]).tolist()
    [1.0, 0.5, 0.0]
    """

    def evaluate(self, lam: Tensor) -> Tensor:
        k = torch.arange(self.K + 1, device=lam.device)
        binomials = lam.new_tensor([float(math.comb(self.K, j)) for j in range(self.K + 1)])
        half = lam.unsqueeze(-1) / 2
        return binomials * (1 - half) ** (self.K - k) * half**k

    def all_pass(self) -> Tensor:
        return torch.ones(self.K + 1, dtype=torch.float64, device="cpu")
