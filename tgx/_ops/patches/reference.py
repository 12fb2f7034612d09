"""The patch operator as its formula, in standard operators that autograd, TorchScript and ONNX all take."""

import torch
from torch import Tensor

VARIANCE_FLOOR = 1e-15  # PyG's


def inverse_width(sigma: Tensor, floor: float = VARIANCE_FLOOR) -> Tensor:
    return (sigma * sigma + floor).rsqrt()


def gaussian_weights(u: Tensor, mu: Tensor, sigma: Tensor, period: list[float]) -> Tensor:
    """w[e, k] = exp(-½ Σ_d ((u[e, d] - mu[k, d]) / sigma[k, d])²). A ``period`` of 0 does not wrap."""
    offset = u.unsqueeze(1) - mu
    if max(period) > 0:
        length = torch.tensor(period, dtype=u.dtype, device=u.device)
        offset = offset - (offset / torch.where(length > 0, length, torch.ones_like(length))).round() * length
    offset = offset * inverse_width(sigma)
    return torch.exp(-0.5 * (offset * offset).sum(2))


def messages(mixed: Tensor, w: Tensor, source: Tensor) -> Tensor:
    """Σ_k w_k x_j g_k for each edge from a node j, where ``mixed[..., j, k]`` is x_j g_k."""
    return (mixed.index_select(-3, source) * w.unsqueeze(2)).sum(-2)


def separate_messages(x: Tensor, g: Tensor, w: Tensor, source: Tensor) -> Tensor:
    """The same where each entry of g, ``[in, out, kernels]``, has a weight of its own."""
    maps = (w.reshape(w.size(0), g.size(0), g.size(1), g.size(2)) * g).sum(3)
    return (x.index_select(-2, source).unsqueeze(-1) * maps).sum(-2)


def sum_at(target: Tensor, messages: Tensor, num_targets: int) -> Tensor:
    zeros = messages.new_zeros([num_targets, messages.size(1)])
    return zeros.scatter_add(0, target.long().unsqueeze(1).expand_as(messages), messages)
