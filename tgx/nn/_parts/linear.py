"""A layer's ``Linear``, whose weight a kernel may read instead of calling it."""

import torch
from torch import Tensor
from torch_geometric.nn import Linear

from tgx._internals import has_hooks
from tgx._ops.sparse.features import matmul


def is_plain(lin: Linear) -> bool:
    """Whether ``lin(x)`` is just a product with ``lin.weight``: it is not lazy, pruned, hooked or wrapped."""
    return type(lin) is Linear and lin.bias is None and not has_hooks(lin)


def prepare_linear(lin: Linear, x: Tensor) -> None:
    """Give a lazy map its size, so that it can train even after a first call in inference mode; check x."""
    if type(lin) is not Linear:
        return
    if isinstance(lin.weight, torch.nn.UninitializedParameter):
        with torch.inference_mode(False):
            lin(torch.empty(0, x.size(-1), dtype=lin.weight.dtype, device=lin.weight.device))
    if x.size(-1) != lin.in_channels:
        raise ValueError(f"x has {x.size(-1)} channels, but the layer takes {lin.in_channels}")


def plain_weights(lins: list[Linear], x: Tensor) -> list[Tensor] | None:
    """The maps' weights, if calling the maps would do no more than multiply by them."""
    width = x.size(-1)
    for lin in lins:
        if getattr(lin, "in_channels", None) != width:  # -1 until a lazy one has its size
            prepare_linear(lin, x)
    return [lin.weight for lin in lins] if all(map(is_plain, lins)) else None


def apply_linear(lin: Linear, x: Tensor) -> Tensor:
    if x.layout == torch.strided:
        return lin(x)
    return matmul(x, lin.weight.T) if is_plain(lin) else lin(x.to_sparse_coo())
