"""Checks of a layer's features."""

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor


def check_not_pair(x: object, reason: str) -> None:
    if isinstance(x, (tuple, list)):
        raise ValueError(f"x must be one tensor, got a pair of sources and targets: {reason}")


def check_features(x: Tensor | SparseTensor) -> Tensor:
    """Return x as a dense tensor or a sparse matrix."""
    if isinstance(x, SparseTensor):
        x = x.to_torch_sparse_coo_tensor()
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a tensor, got {type(x).__name__}")
    if x.dim() < 2 or not x.is_floating_point():
        raise ValueError(f"x must be [..., nodes, channels] floats, got {list(x.shape)} of {x.dtype}")
    if x.layout == torch.sparse_csc:  # torch cannot differentiate its products
        x = x.to_sparse_coo()
    return x if x.layout == torch.strided or (x.dim() == 2 and x.dense_dim() == 0) else x.to_dense()
