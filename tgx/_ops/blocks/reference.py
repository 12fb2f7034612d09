"""The block product as its formula, in plain torch. Features are ``[nodes, channels, batch]``."""

import torch
from torch import Tensor

from tgx._ops.blocks.plan import Groups


def product(edges: Groups, weight: Tensor, x: Tensor) -> Tensor:
    """y[target] = Σ weight[kind] @ x[source]."""
    return _sums(edges, weight.index_select(0, edges.second) @ x.index_select(0, edges.first))


def weight_gradient(edges: Groups, x: Tensor, grad: Tensor) -> Tensor:
    """For each kind, Σ grad[target] @ x[source]ᵀ."""
    return _sums(edges, grad.index_select(0, edges.first) @ x.index_select(0, edges.second).mT)


def _sums(edges: Groups, terms: Tensor) -> Tensor:
    group = torch.repeat_interleave(edges.rowptr.diff(), output_size=terms.size(0))
    return terms.new_zeros(edges.size, *terms.shape[1:]).index_add(0, group.long(), terms)
