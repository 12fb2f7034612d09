"""The patch operator as its formula, in plain torch that autograd can differentiate any number of times."""

from collections.abc import Sequence

import torch
from torch import Tensor

VARIANCE_FLOOR = 1e-15  # PyG's


def inverse_width(sigma: Tensor) -> Tensor:
    return (sigma.square() + VARIANCE_FLOOR).rsqrt()


def gaussian_weights(u: Tensor, mu: Tensor, sigma: Tensor, period: Sequence[float]) -> Tensor:
    """w[e, k] = exp(-½ Σ_d ((u[e, d] - mu[k, d]) / sigma[k, d])²). A ``period`` of 0 does not wrap."""
    offset = u.unsqueeze(1) - mu
    if any(period):
        length = u.new_tensor(period)
        offset = offset - (offset / length.where(length > 0, torch.inf)).round().detach() * length
    return torch.exp(-0.5 * (offset * inverse_width(sigma)).square().sum(2))


def sum_messages(mixed: Tensor, w: Tensor, source: Tensor, target: Tensor, num_targets: int) -> Tensor:
    """y_i = Σ_{j → i} Σ_k w_k mixed[j, k], where ``mixed[j, k]`` is x_j g_k."""
    messages = torch.einsum("ek,eko->eo", w, mixed.index_select(0, source))
    return messages.new_zeros(num_targets, messages.size(1)).index_add(0, target, messages)
