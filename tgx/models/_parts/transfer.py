"""Message passing with fixed weights, which carries features from one set of nodes to another."""

import torch
from torch import Tensor

from tgx._ops.csr import group_edges
from tgx._ops.dispatch import is_eager
from tgx._ops.sparse.features import Pattern, SparseFeatures, matmul
from tgx.nn._parts.layer import Layer
from tgx.nn.box_layer import keep_indices


class Transfer(Layer):
    """y_i = Σ_{j → i} w_ji x_j on ``[batch, nodes, channels]``. The edges are sorted by their targets."""

    edge_index: Tensor
    edge_weight: Tensor

    def __init__(self, edge_index: Tensor, edge_weight: Tensor, sources: int, targets: int) -> None:
        super().__init__(aggr="add", node_dim=-2)
        self.sizes = sources, targets
        keep_indices(self, "edge_index", edge_index.int())
        keep_indices(self, "edge_weight", edge_weight.float())
        self.explain = False
        self._pattern: Pattern | None = None

    @property
    def is_watched(self) -> bool:
        """Whether a hook or an explainer must see each message."""
        return self._needs_edges(Transfer)

    def forward(self, x: Tensor) -> Tensor:
        if self.is_watched or not is_eager(x):
            return self.propagate(self.edge_index.long(), x=(x, None), size=self.sizes)
        matrix = SparseFeatures(self._pattern_on(x.device), self.edge_weight)
        y = matmul(matrix, x.transpose(0, 1).flatten(1))
        return y.view(self.sizes[1], x.size(0), x.size(2)).transpose(0, 1)

    def message(self, x_j: Tensor) -> Tensor:
        return self.edge_weight[:, None].to(x_j.dtype) * x_j

    def _pattern_on(self, device: torch.device) -> Pattern:
        if self._pattern is None or self._pattern.col.device != device:
            source, target = self.edge_index.long()
            rowptr, col, _ = group_edges(target, source, *self.sizes[::-1])
            self._pattern = Pattern(rowptr, col, torch.Size(self.sizes[::-1]))
        return self._pattern

    def __repr__(self) -> str:
        return "Transfer({}, {})".format(*self.sizes)
