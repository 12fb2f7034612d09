"""What a trained model does to a raw graph before its first layer."""

import math
from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import coalesce, to_undirected

from tgx._migrations.nodes import pickled_preprocessing, scaling_state
from tgx._ops.devices import cpu_by_default
from tgx._ops.dispatch import is_portable
from tgx._ops.sparse.features import Features, SparseFeatures, divide_rows, row_norms, to_dense
from tgx.graph import Laplacian
from tgx.graph.edges import check_indices, check_length, check_positive, edge_list
from tgx.models._parts.wild_values import bounds

MAX_VALUES = 2**22  # in float64 at a time
NEGLIGIBLE = 1e-4  # of a standard deviation


class Preprocessing(torch.nn.Module):
    """Scales the features and makes the edges undirected. By default it does neither.

    ``normalize`` is ``"rows"`` (each row's absolute values sum to 1), ``"standard"`` (each column has mean 0
    and variance 1 on the graph given to ``fit``) or ``"none"``. Scaled rows are bounded. For the other two,
    ``fit`` sets bounds, so that a filter cannot spread one wild value over the graph: ``low`` and ``high``
    for each standardised column, and one ``limit`` on the size of unscaled values.
    """

    mean: Tensor
    mean_remainder: Tensor  # what rounding the mean left out
    std: Tensor
    low: Tensor
    high: Tensor
    rounds_first: Tensor

    def __init__(
        self, channels: int, *, normalize: str = "none", undirected: bool = False, limit: float | None = None
    ) -> None:
        super().__init__()
        if normalize not in ("rows", "standard", "none"):
            raise ValueError(f"normalize must be 'rows', 'standard' or 'none', not {normalize!r}")
        if limit is not None and not limit > 0:
            raise ValueError(f"limit must be positive, not {limit}")
        self.channels, self.normalize, self.undirected, self.limit = channels, normalize, undirected, limit
        if normalize == "standard":
            starts = {"mean": 0.0, "mean_remainder": 0.0, "std": 1.0, "low": -math.inf, "high": math.inf}
            for name, value in starts.items():
                self.register_buffer(name, torch.full((channels,), value))
            self.register_buffer("rounds_first", torch.tensor(False))

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        pickled_preprocessing(attributes)
        super().__setstate__(attributes)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        scaling_state(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def extra_repr(self) -> str:
        return f"normalize={self.normalize!r}, undirected={self.undirected}"

    @cpu_by_default
    def fit(self, x: Tensor, guarded: bool = True, indicators: list[bool] | None = None) -> None:
        """Unless ``guarded``, it sets no bounds, and features are rounded before they are centred.

        The channels that ``indicators`` marks are only centred: scaled, rare categories would drown the rest.
        """
        if self.normalize == "none" and guarded:
            self.limit = max(1.0, float(bounds(x).abs().max()))
        if self.normalize == "standard":
            ends = bounds(x) if guarded else torch.tensor([[-math.inf], [math.inf]]).expand(2, self.channels)
            width = max(1, MAX_VALUES // len(x))
            blocks = zip(to_dense(x.detach()).split(width, dim=1), ends.split(width, dim=1), strict=True)
            moments = [
                torch.std_mean(block.cpu().double().clamp(*each), dim=0, correction=0)
                for block, each in blocks
            ]
            std, mean = map(torch.cat, zip(*moments, strict=True))
            std = std.masked_fill(torch.tensor(indicators or [False]), 1)
            self.mean.copy_(mean)
            self.std.copy_(std.where(std.to(self.std.dtype) > 0, 1))
            self.rounds_first.fill_(not guarded)
            remainder = mean - self.mean.cpu()
            self.mean_remainder.copy_(remainder.where(remainder.abs() > NEGLIGIBLE * std, 0) * guarded)
            for bound, end in zip((self.low, self.high), ends, strict=True):
                bound.copy_((end - mean) / self.std.cpu())

    def features(self, x: Tensor, dtype: torch.dtype | None = None) -> Features:
        """Scaled in the precision of x, and only then rounded to ``dtype``."""
        if x.size(-1) != self.channels:
            raise ValueError(
                f"the model takes {self.channels} features a node, but the graph has {x.size(-1)}"
            )
        if self.normalize == "standard":
            return self._standardised(to_dense(x)).to(dtype)
        if x.layout == torch.strided or x.requires_grad:
            limited: Features = self._limited(to_dense(x))
        else:
            sparse = SparseFeatures.from_tensor(x)
            limited = SparseFeatures(sparse.pattern, self._limited(sparse.value))
        return (divide_rows(limited, row_norms(limited, 1)) if self.normalize == "rows" else limited).to(
            dtype
        )

    def _standardised(self, x: Tensor) -> Tensor:
        mean, remainder, std, low, high, rounds_first = (
            each.to(x.device)
            for each in (self.mean, self.mean_remainder, self.std, self.low, self.high, self.rounds_first)
        )
        if x.itemsize > mean.itemsize:
            x = torch.where(rounds_first, x.to(mean.dtype), x)
        return (x - mean).sub_(remainder).div_(std).clamp_min_(low).clamp_max_(high)

    def _limited(self, x: Tensor) -> Tensor:
        if self.limit is None or self.limit > torch.finfo(x.dtype).max:
            return x
        return x.clamp(-self.limit, self.limit)

    def edges(
        self, graph: Any, edge_weight: Tensor | None, num_nodes: int, explained: bool = False
    ) -> tuple[Any, Tensor | None]:
        """Add the missing reverse edges. A pair that is listed both ways takes the larger weight.

        An explainer's mask follows the caller's edges, so if ``explained`` they must already be complete.
        """
        if not self.undirected or isinstance(graph, Laplacian):
            return graph, edge_weight
        given, given_weight, _ = edge_list(graph, edge_weight, "edge_weight")
        if is_portable():
            return _both_ways(given, given_weight, num_nodes)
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


def _both_ways(edge_index: Tensor, weight: Tensor | None, num_nodes: int) -> tuple[Tensor, Tensor | None]:
    """For a tracer, which would freeze in the branches of PyG's functions."""
    source, target = edge_index[0], edge_index[1]
    keys, places = torch.cat([source * num_nodes + target, target * num_nodes + source]).unique(
        return_inverse=True
    )
    source = keys.div(num_nodes, rounding_mode="trunc")
    edges = torch.stack([source, keys - source * num_nodes])
    if weight is None:
        return edges, None
    along, against = (
        torch.zeros_like(keys, dtype=weight.dtype).scatter_add(0, each, weight) for each in places.view(2, -1)
    )
    return edges, torch.maximum(along, against)
