"""What all layers share."""

import torch
from torch import Tensor
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.typing import SparseTensor

from tgx._ops.features import matmul

_EDGE_METHODS = ("propagate", "message", "aggregate", "update")


class FusedMessagePassing(MessagePassing):
    """A layer that runs a fused kernel, and its ``message`` only when something must see each edge."""

    node_dim: int

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Keep PyG's generic ``propagate``: a generated one ignores explainers once inherited."""

    def _needs_edges(self, fused: type) -> bool:
        """Whether an explainer, a hook or an override could differ from what ``fused``'s kernel computes."""
        return bool(
            self.explain
            or self._propagate_forward_pre_hooks
            or self._propagate_forward_hooks
            or self._message_forward_pre_hooks
            or self._message_forward_hooks
            or self._aggregate_forward_pre_hooks
            or self._aggregate_forward_hooks
            or any(getattr(type(self), name) is not getattr(fused, name) for name in _EDGE_METHODS)
        )

    def _masks_others(self, edge_index: Tensor) -> bool:
        """Whether an explainer's mask is for other edges. Their loops tell them apart at equal length."""
        if not self.explain or self._edge_mask is None:
            return False
        loops = self._loop_mask
        return len(self._edge_mask) != edge_index.size(1) or (
            loops is not None and not torch.equal(loops, (edge_index[0] != edge_index[1]).to(loops.device))
        )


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


def is_plain(lin: Linear) -> bool:
    """Whether ``lin(x)`` is just a product with ``lin.weight``: it is not lazy, pruned, hooked or wrapped."""
    return type(lin) is Linear and lin.bias is None and not (lin._forward_pre_hooks or lin._forward_hooks)


def prepare_linear(lin: Linear, x: Tensor) -> None:
    """Give a lazy map its size, so that it can train even after a first call in inference mode; check x."""
    if type(lin) is not Linear:
        return
    if isinstance(lin.weight, torch.nn.UninitializedParameter):
        with torch.inference_mode(False):
            lin(torch.empty(0, x.size(-1), dtype=lin.weight.dtype, device=lin.weight.device))
    if x.size(-1) != lin.in_channels:
        raise ValueError(f"x has {x.size(-1)} channels, but the layer takes {lin.in_channels}")


def apply_linear(lin: Linear, x: Tensor) -> Tensor:
    if x.layout == torch.strided:
        return lin(x)
    return matmul(x, lin.weight.T) if is_plain(lin) else lin(x.to_sparse_coo())


def check_positive_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if size < 1:
            raise ValueError(f"{name} must be at least 1, got {size}")
