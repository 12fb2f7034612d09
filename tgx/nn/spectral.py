"""What the polynomial spectral layers share: their input checks and the two routes through a series."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.aggr import SumAggregation
from torch_geometric.typing import SparseTensor

from tgx._ops.chebyshev import Operator, chebyshev_series
from tgx._ops.features import to_dense
from tgx._ops.rounding import check_rounding, compute_dtype
from tgx.graph import Laplacian
from tgx.nn.fused import FusedMessagePassing


class SpectralLayer(FusedMessagePassing):
    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault("aggr", "add")
        super().__init__(**kwargs)
        if type(self.aggr_module) is not SumAggregation:
            raise ValueError(
                f"aggr must be 'add', got {kwargs['aggr']!r}: the Laplacian sums its messages, "
                "and any other aggregation is no longer a spectral filter"
            )

    def message(self, x_j: Tensor, norm: Tensor) -> Tensor:
        return (x_j.movedim(self.node_dim, -1) * norm).movedim(-1, self.node_dim)

    def _features(self, x: Tensor | SparseTensor) -> Tensor:
        """Check x, and give sparse features the one layout that linear maps take in every dtype."""
        if isinstance(x, (tuple, list)):
            raise ValueError(
                "x must be one tensor, got a pair: a spectral filter takes powers of the Laplacian, "
                "which a bipartite graph with separate sources and targets does not have"
            )
        if isinstance(x, SparseTensor):
            x = x.to_torch_sparse_coo_tensor()
        if not isinstance(x, Tensor):
            raise TypeError(f"x must be a tensor, got {type(x).__name__}")
        if x.dim() < 2 or not x.is_floating_point():
            raise ValueError(f"x must be [..., nodes, channels] floats, got {list(x.shape)} of {x.dtype}")
        if x.layout == torch.strided:
            return x
        return x.to_sparse_coo() if x.dim() == 2 and x.dense_dim() == 0 else x.to_dense()

    def _check_prepared(self, laplacian: Laplacian, x: Tensor, **others: Any) -> None:
        for name, value in others.items():
            if value is not None:
                raise ValueError(
                    f"a Laplacian is already built: give {name} to Laplacian(...), not to the layer"
                )
        if laplacian.num_nodes != x.size(self.node_dim):
            raise ValueError(
                f"x has {x.size(self.node_dim)} nodes but the Laplacian has {laplacian.num_nodes}; "
                "give it num_nodes if the last nodes have no edges"
            )
        if laplacian.device != x.device:
            raise ValueError(
                f"x is on {x.device} but the Laplacian is on {laplacian.device}; move it with .to()"
            )

    def _oriented(self, laplacian: Laplacian) -> Operator:
        matrix, transpose, bounded = laplacian._operator
        if self.flow == "target_to_source":
            matrix, transpose = transpose, matrix
        return Operator(matrix, transpose, bounded)

    def _series(self, x: Tensor, coef: Tensor, laplacian: Laplacian) -> Tensor:
        """Σ T_k(S) x c_k, with ``coef`` shaped as for ``chebyshev_series``."""
        if self._needs_edges(SpectralLayer):
            return self._series_by_messages(to_dense(x), coef, laplacian)
        nodes_first = to_dense(x).movedim(self.node_dim, 0)
        return chebyshev_series(self._oriented(laplacian), nodes_first, coef).movedim(0, self.node_dim)

    def _series_by_messages(self, x: Tensor, coef: Tensor, laplacian: Laplacian) -> Tensor:
        # Explainers align their masks with the caller's edges, so the diagonal stays outside `propagate`.
        edge_index, norm, diagonal = laplacian._edges()
        dtype = compute_dtype(x, coef)
        norm, diagonal, coef = norm.to(dtype), diagonal.to(dtype), coef.to(dtype)
        mix = torch.matmul if coef.dim() == 3 else torch.mul
        with torch.autocast(x.device.type, enabled=False):
            cur = prev = x.to(dtype)
            y = mix(cur, coef[0])
            for k in range(1, len(coef)):
                product = self.propagate(edge_index, x=cur, norm=norm) + SpectralLayer.message(
                    self, cur, diagonal
                )
                cur, prev = 2 * product - prev if k > 1 else product, cur
                y = y + mix(cur, coef[k])
        self._check_rounding(x, coef, y, laplacian)
        return y.to(x.dtype)

    def _check_rounding(self, x: Tensor, coef: Tensor, y: Tensor, laplacian: Laplacian) -> None:
        """The engine's guard, for a series that was summed outside it."""
        matrix, _, bounded = self._oriented(laplacian)
        if not bounded and y.numel():
            entries = x.coalesce().values() if x.is_sparse else x
            check_rounding(matrix._replace(value=matrix.value.to(y.dtype)), entries, coef, y)
