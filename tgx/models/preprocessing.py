"""What a trained model does to a raw graph before its first layer."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import coalesce, to_undirected

from tgx._ops.features import Features, SparseFeatures, to_dense
from tgx.graph import Laplacian
from tgx.graph.edges import check_indices, check_length, check_positive, edge_list

MAX_VALUES = 2**22  # in float64 at a time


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
            columns = to_dense(x.detach()).split(max(1, MAX_VALUES // len(x)), dim=1)
            moments = [torch.std_mean(block.double(), dim=0, correction=0) for block in columns]
            std, mean = map(torch.cat, zip(*moments, strict=True))
            self.mean.copy_(mean)
            self.std.copy_(std.where(std > 0, 1))

    def features(self, x: Tensor) -> Features:
        if x.size(-1) != self.channels:
            raise ValueError(
                f"the model takes {self.channels} features a node, but the graph has {x.size(-1)}"
            )
        if self.normalize == "standard":
            return (to_dense(x) - self.mean.to(x.device)).div_(self.std.to(x.device))
        if x.layout == torch.strided or x.requires_grad:
            x = to_dense(x)
            return x / _nonzero(x.abs().sum(-1, keepdim=True)) if self.normalize == "rows" else x
        sparse = SparseFeatures.from_tensor(x)
        if self.normalize == "rows":
            rowptr = sparse.pattern.rowptr
            total = torch.segment_reduce(sparse.value.abs(), "sum", offsets=rowptr)
            sparse.value = sparse.value / _nonzero(total).repeat_interleave(rowptr.diff())
        return sparse

    def edges(
        self, graph: Any, edge_weight: Tensor | None, num_nodes: int, explained: bool = False
    ) -> tuple[Any, Tensor | None]:
        """Add the missing reverse edges. A pair that is listed both ways takes the larger weight.

        An explainer's mask follows the caller's edges, so if ``explained`` they must already be complete.
        """
        if not self.undirected or isinstance(graph, Laplacian):
            return graph, edge_weight
        given, given_weight, _ = edge_list(graph, edge_weight, "edge_weight")
        check_indices(given, num_nodes, "edge_index")  # merging edges could hide these faults
        check_length(given_weight, "edge_weight", given.size(1), "edges")
        check_positive(given_weight, "edge_weight", allow_zero=True)
        merged = coalesce(given, given_weight, num_nodes)
        edge_index, weight = to_undirected(*merged, num_nodes, reduce="max")
        if not explained:
            return edge_index, weight
        complete = merged[0].shape == given.shape == edge_index.shape
        if not complete or (weight is not None and not torch.equal(weight, merged[1])):
            raise ValueError(
                "this model makes its graph undirected, which would misalign the explainer's edge mask; "
                "explain it on the result of torch_geometric.utils.to_undirected"
            )
        return given, given_weight


def _nonzero(total: Tensor) -> Tensor:
    return total.where(total > 0, 1)
