import torch
from torch import Tensor

from tgx.filters.basis import Basis


class Monomial(Basis):
    """GPR-GNN's basis: the powers (1 - λ)^k up to K, so that θ_k weighs the walks of k steps.

    High powers look alike, and from about degree 27 the basis warns that it is ill-conditioned.

    Paper: [Adaptive Universal Generalized PageRank Graph Neural Network](https://arxiv.org/abs/2006.07988).

    >>> Monomial(2).response([0.0, 1.0, 1.0], [0.0, 1.0, 2.0]).tolist()
    [2.0, 0.0, 0.0]
    """

    def evaluate(self, lam: Tensor) -> Tensor:
        return torch.stack([(1 - lam) ** k for k in range(self.K + 1)], dim=-1)
