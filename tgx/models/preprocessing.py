"""What a trained model does to a raw graph before its first layer."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import coalesce, to_undirected

from tgx._ops.features import Features, SparseFeatures, to_dense
from tgx.graph import Laplacian
from tgx.graph.edges import check_indices, check_positive, edge_list


class Preprocessing(torch.nn.Module):
    """Scales the features and makes the edges undirected. By default it does neither.

    ``normalize`` is ``"rows"`` (each row's absolute values sum to 1), ``"standard"`` (each column has mean 0
    and variance 1 on the graph given to ``fit``) or ``"none"``.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, channels: int, *, normalize: str = "none", undirected: bool = False) -> None:
        super().__init__()
        if normalize not in ("rows", "standard", "none"):
            raise ValueError(f"normalize must be 'rows', 'standard' or 'none', not {normalize!r}")
        self.channels, self.normalize, self.undirected = channels, normalize, undirected
        if normalize == "standard":
            self.register_buffer("mean", torch.zeros(channels))
            self.register_buffer("std", torch.ones(channels))

    def extra_repr(self) -> str:
        return f"normalize={self.normalize!r}, undirected={self.undirected}"

    def fit(self, x: Tensor) -> None:
        if self.normalize == "standard":
            std, mean = torch.std_mean(to_dense(x).double(), dim=0, correction=0)
            self.mean.copy_(mean)
            self.std.copy_(std.where(std > 0, 1))

    def features(self, x: Tensor) -> Features:
        if x.size(-1) != self.channels:
            raise ValueError(
                f"the model takes {self.channels} features a node, but the graph has {x.size(-1)}"
            )
        if self.normalize == "standard":
            return (to_dense(x) - self.mean) / self.std
        if x.layout == torch.strided or x.requires_grad:
            x = to_dense(x)
            return x / _nonzero(x.abs().sum(-1, keepdim=True)) if self.normalize == "rows" else x
        sparse = SparseFeatures.from_tensor(x)
        if self.normalize == "rows":
            rowptr = sparse.pattern.rowptr
            total = torch.segment_reduce(sparse.value.abs(), "sum", offsets=rowptr)
            sparse.value = sparse.value / _nonzero(total).repeat_interleave(rowptr.diff())
        return sparse

    def edges(self, edge_index: Any, edge_weight: Tensor | None, num_nodes: int) -> tuple[Any, Tensor | None]:
        """Add the missing reverse edges. A pair that is listed both ways takes the larger weight."""
        if not self.undirected or isinstance(edge_index, Laplacian):
            return edge_index, edge_weight
        edge_index, edge_weight, _ = edge_list(edge_index, edge_weight, "edge_weight")
        check_indices(edge_index, num_nodes, "edge_index")  # merging edges could hide these faults
        check_positive(edge_weight, "edge_weight", allow_zero=True)
        if edge_weight is None:
            return to_undirected(edge_index, num_nodes=num_nodes), None
        if len(edge_weight) != edge_index.size(1):
            raise ValueError(f"edge_weight has {len(edge_weight)} values for {edge_index.size(1)} edges")
        return to_undirected(*coalesce(edge_index, edge_weight, num_nodes), num_nodes, reduce="max")


def _nonzero(total: Tensor) -> Tensor:
    return total.where(total > 0, 1)
