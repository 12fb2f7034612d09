"""The block product as its formula, in plain torch that autograd can differentiate any number of times."""

import torch
from torch import Tensor


def block_product(edge_index: Tensor, kind: Tensor, x: Tensor, weight: Tensor, num_targets: int) -> Tensor:
    """y[target] = Σ weight[kind] @ x[source], for x of shape ``[..., sources, in]``."""
    messages = torch.einsum("eoi,...ei->...eo", weight[kind].to(x.dtype), x.index_select(-2, edge_index[0]))
    return x.new_zeros(*x.shape[:-2], num_targets, weight.size(1)).index_add(
        -2, edge_index[1], messages.to(x)
    )
