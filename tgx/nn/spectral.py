"""What the polynomial spectral layers share: their input checks and the two routes through a series."""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeGuard

import torch
from torch import Tensor
from torch_geometric.nn.aggr import SumAggregation
from torch_geometric.typing import SparseTensor

from tgx._ops.chebyshev import Operator, chebyshev_series
from tgx._ops.dispatch import needs_plain_torch
from tgx._ops.features import to_dense
from tgx._ops.rounding import check_rounding, compute_dtype
from tgx.graph import Laplacian
from tgx.graph.terms import DirectedTerms
from tgx.nn.fused import FusedMessagePassing, check_features, check_not_pair


class SpectralLayer(FusedMessagePassing):
    source_degrees = True  # normalise as PyG does, by the out-degrees at both ends of an edge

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
        check_not_pair(x, "a spectral filter takes powers of the Laplacian, which a bipartite graph lacks")
        return check_features(x)

    def _check_terms(self, terms: Tensor, count: int) -> Tensor:
        """Return them as a plain tensor."""
        if self.flow != "source_to_target":
            raise ValueError(
                f"terms flow from source to target, but the layer's flow is {self.flow!r}: "
                "make them on the reversed edges, and leave flow at its default"
            )
        if terms.dim() != 3 or terms.size(1) < count or not terms.is_floating_point():
            raise ValueError(
                f"the layer needs terms [nodes, at least {count}, channels], as ChebyshevTerms({count - 1}) "
                f"makes them, got {list(terms.shape)} of {terms.dtype}"
            )
        if self.source_degrees and isinstance(terms, DirectedTerms):
            raise ValueError(
                "the layer normalises a directed graph by its out-degrees, as PyG does, but the terms use "
                "in-degrees too: make them with ChebyshevTerms(..., source_degrees=True)"
            )
        return terms if type(terms) is Tensor else terms.as_subclass(Tensor)

    def _is_prepared(self, graph: object) -> TypeGuard[Laplacian]:
        if isinstance(graph, list) and graph and isinstance(graph[0], Laplacian):
            raise TypeError(
                "got a list of Laplacians, which a DataLoader does not join: pass the batch's edge_index, "
                "or one Laplacian built from it"
            )
        return isinstance(graph, Laplacian)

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
        matrix, transpose, bounded = laplacian._operator_of(self.source_degrees)
        if self.flow == "target_to_source":
            matrix, transpose = transpose, matrix
        return Operator(matrix, transpose, bounded)

    def _is_fused(self) -> bool:
        return not (self._needs_edges(SpectralLayer) or needs_plain_torch())

    def _series(self, x: Tensor, coef: Tensor, laplacian: Laplacian) -> Tensor:
        """Σ T_k(S) x c_k, with ``coef`` shaped as for ``chebyshev_series``."""
        x = to_dense(x)
        if self._is_fused():
            y = chebyshev_series(self._oriented(laplacian), x.movedim(self.node_dim, 0), coef)
            return y.movedim(0, self.node_dim).contiguous()
        dtype = compute_dtype(x, coef)
        mix = torch.matmul if coef.dim() == 3 else torch.mul
        with torch.autocast(x.device.type, enabled=False):
            y = reduce(torch.add, map(mix, self._terms(x.to(dtype), len(coef), laplacian), coef.to(dtype)))
        self._check_rounding(x, coef, y, laplacian)
        return y.to(x.dtype)

    def _terms(self, x: Tensor, count: int, laplacian: Laplacian) -> list[Tensor]:
        """T_k(S) x for k < count, one product at a time under autograd."""
        product, terms = self._product(laplacian, x.dtype), [x]
        for k in range(1, count):
            terms.append(2 * product(terms[-1]) - terms[-2] if k > 1 else product(x))
        return terms

    def _product(self, laplacian: Laplacian, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
        """x ↦ S x. The caller checks the rounding of the whole series."""
        if self._is_fused():
            operator = self._oriented(laplacian)._replace(bounded=torch.tensor(True, device="cpu"))
            linear, dim = torch.tensor([[0.0], [1.0]], device=laplacian.device), self.node_dim
            return lambda x: chebyshev_series(operator, x.movedim(dim, 0), linear).movedim(0, dim)
        # Explainers align their masks with the caller's edges, so the diagonal stays outside `propagate`.
        edge_index, norm, diagonal = laplacian._edges(self.source_degrees)
        norm, diagonal = norm.to(dtype), diagonal.to(dtype)
        return lambda x: self.propagate(edge_index, x=x, norm=norm) + SpectralLayer.message(self, x, diagonal)

    def _check_rounding(self, x: Tensor, coef: Tensor, y: Tensor, laplacian: Laplacian) -> None:
        """The engine's guard, for a series that was summed outside it."""
        matrix, _, bounded = self._oriented(laplacian)
        if not bounded and y.numel() and not needs_plain_torch():
            entries = x if x.layout == torch.strided else x.to_sparse_csr().values()
            check_rounding(matrix.cast(y.dtype), entries, coef, y)
