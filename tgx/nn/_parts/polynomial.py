"""The steps that the polynomial layers share, from their inputs to the series."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from tgx._ops.chebyshev import BOUNDED, Operator
from tgx._ops.dispatch import is_portable, needs_plain_torch
from tgx._ops.series import reference
from tgx._ops.series.operator import chebyshev_conv, chebyshev_series
from tgx._ops.series.rounding import check_rounding, compute_dtype
from tgx._ops.sparse.features import to_dense
from tgx.graph import Laplacian
from tgx.graph.laplacian import quick_laplacian
from tgx.graph.terms import DirectedTerms
from tgx.nn._parts.inputs import check_features, check_not_pair
from tgx.nn._parts.layer import LAZY, Layer

if TYPE_CHECKING:
    Graph: TypeAlias = Tensor | SparseTensor | Laplacian
    Bound: TypeAlias = Tensor | float | None
else:  # TorchScript compiles a layer's forward from its annotations
    Graph, Bound = Tensor, Tensor | None


class PolynomialLayer(Layer):
    """Its message is an entry of S = 2L / λ_max - I times the source's features."""

    source_degrees = True  # normalise as PyG does, by the out-degrees at both ends of an edge

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"aggr": "add"} | kwargs)
        self._check_sum("the Laplacian sums its messages, and anything else is no longer a spectral filter")

    def message(self, x_j: Tensor, norm: Tensor) -> Tensor:
        return x_j * norm.view([-1] + [1] * (x_j.dim() - 1 - self.node_dim % x_j.dim()))


def node_features(x: Tensor | SparseTensor) -> Tensor:
    check_not_pair(x, "a spectral filter takes powers of the Laplacian, which a bipartite graph lacks")
    return check_features(x)


def is_prepared(graph: Graph, layer: Layer, x: Tensor, **others: Any) -> TypeGuard[Laplacian]:
    """Whether ``graph`` is a ``Laplacian``. It must then fit x, and come without the ``others``."""
    if isinstance(graph, list) and graph and isinstance(graph[0], Laplacian):
        raise TypeError(
            "got a list of Laplacians, which a DataLoader does not join: pass the batch's edge_index, "
            "or one Laplacian built from it"
        )
    if not isinstance(graph, Laplacian):
        return False
    for name, value in others.items():
        if value is not None:
            raise ValueError(f"a Laplacian is already built: give {name} to Laplacian(...), not to the layer")
    if graph.num_nodes != x.size(layer.node_dim):
        raise ValueError(
            f"x has {x.size(layer.node_dim)} nodes but the Laplacian has {graph.num_nodes}; "
            "give it num_nodes if the last nodes have no edges"
        )
    if graph.device != x.device:
        raise ValueError(f"x is on {x.device} but the Laplacian is on {graph.device}; move it with .to()")
    return True


def build_laplacian(layer: PolynomialLayer, x: Tensor, terms: int, graph: Graph, *options: Any) -> Laplacian:
    """``options`` are ``edge_weight``, and then maybe ``normalization``, ``lambda_max`` and ``batch``."""
    nodes = x.size(layer.node_dim)
    quick = _is_fused(layer) and quick_laplacian(x, nodes, terms, layer.source_degrees, graph, *options)  # type: ignore[arg-type]
    return quick or Laplacian(graph, options[0], nodes, *options[1:])


def filter_laplacian(
    layer: Any, x: Tensor, terms: int, graph: Graph, edge_weight: Tensor | None
) -> Laplacian:
    """For ``PolyFilter`` and ``FavardFilter``, which may keep the last one."""
    if is_prepared(graph, layer, x, edge_weight=edge_weight):
        return graph
    build = partial(build_laplacian, layer, x, terms, graph, edge_weight)
    if not layer.cached or is_portable():
        return build()
    key = x.size(layer.node_dim), x.dtype, layer.source_degrees, _is_fused(layer)
    return layer._cache.get(build, graph, edge_weight, *key)


def check_channels(channels: int | None) -> int | None:
    if channels is not None and channels != LAZY and channels < 1:
        raise ValueError(f"channels must be positive, -1, or None for one shared filter, got {channels}")
    return channels


def fit_channels(layer: Any, x: Tensor) -> Tensor:
    if layer.channels == LAZY:
        layer._materialize(x.size(-1))
    if layer.channels is not None and x.size(-1) != layer.channels:
        raise ValueError(
            f"x has {x.size(-1)} channels, but the layer has a filter for each of {layer.channels}"
        )
    return x


def apply_series(layer: PolynomialLayer, x: Tensor, coef: Tensor, laplacian: Laplacian) -> Tensor:
    """Σ T_k(S) x c_k, with ``coef`` shaped as for ``chebyshev_series``."""
    x = to_dense(x)
    if _is_fused(layer):
        return _nodes_first(chebyshev_series, layer, laplacian, x, coef)
    dtype = compute_dtype(x, coef)
    with torch.autocast(x.device.type, enabled=False):
        y = reference.chebyshev_series(product_with(layer, laplacian, dtype), x.to(dtype), coef.to(dtype))
    check_sum(layer, x, coef, y, laplacian)
    return y.to(x.dtype)


def apply_convolution(
    layer: PolynomialLayer, x: Tensor, weights: list[Tensor], bias: Tensor | None, laplacian: Laplacian
) -> Tensor:
    """Σ T_k(S) x W_kᵀ + b, for a dense x."""
    if _is_fused(layer):
        return _nodes_first(chebyshev_conv, layer, laplacian, x, weights, bias)
    y = apply_series(layer, x, torch.stack(weights).transpose(1, 2), laplacian)
    return y if bias is None else (y + bias).to(x.dtype)


def _nodes_first(
    series: Callable[..., Tensor], layer: PolynomialLayer, laplacian: Laplacian, x: Tensor, *others: Any
) -> Tensor:
    operator, dim = _operator(layer, laplacian), layer.node_dim
    if dim % x.dim() == 0:
        return series(operator, x, *others)
    return series(operator, x.movedim(dim, 0), *others).movedim(0, dim).contiguous()


def product_with(
    layer: PolynomialLayer, laplacian: Laplacian, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    """x ↦ S x, for a series that is summed outside the kernels. Its caller then calls ``check_sum``."""
    if _is_fused(layer):
        operator = _operator(layer, laplacian)._replace(bounded=BOUNDED)
        linear, dim = torch.arange(2.0, device=laplacian.device).view(2, 1), layer.node_dim
        return lambda x: chebyshev_series(operator, x.movedim(dim, 0), linear).movedim(0, dim)
    # Explainers align their masks with the caller's edges, so the diagonal stays outside `propagate`.
    edge_index, norm, diagonal = laplacian._edges(layer.source_degrees, dtype)
    return lambda x: layer.propagate(edge_index, x=x, norm=norm) + PolynomialLayer.message(layer, x, diagonal)


def check_sum(layer: PolynomialLayer, x: Tensor, coef: Tensor, y: Tensor, laplacian: Laplacian) -> None:
    if needs_plain_torch() or not y.numel():
        return
    matrix, _, bounded = _operator(layer, laplacian)
    if not bounded:
        entries = x if x.layout == torch.strided else x.to_sparse_csr().values()
        check_rounding(matrix.cast(y.dtype), matrix, entries, coef, y)


def check_terms(layer: PolynomialLayer, terms: Tensor, count: int) -> Tensor:
    """Return them as a plain tensor."""
    if layer.flow != "source_to_target":
        raise ValueError(
            f"terms flow from source to target, but the layer's flow is {layer.flow!r}: "
            "make them on the reversed edges, and leave flow at its default"
        )
    if terms.dim() != 3 or terms.size(1) < count or not terms.is_floating_point():
        raise ValueError(
            f"the layer needs terms [nodes, at least {count}, channels], as ChebyshevTerms({count - 1}) "
            f"makes them, got {list(terms.shape)} of {terms.dtype}"
        )
    if layer.source_degrees and isinstance(terms, DirectedTerms):
        raise ValueError(
            "the layer normalises a directed graph by its out-degrees, as PyG does, but the terms use "
            "in-degrees too: make them with ChebyshevTerms(..., source_degrees=True)"
        )
    return terms if type(terms) is Tensor else terms.as_subclass(Tensor)


def filter_terms(layer: Any, terms: Tensor, count: int) -> Tensor:
    terms = fit_channels(layer, check_terms(layer, terms, count))
    coef = layer._chebyshev().to(torch.promote_types(terms.dtype, torch.float32))
    return (terms[:, :count] * coef).sum(1).to(terms.dtype)


def _is_fused(layer: PolynomialLayer) -> bool:
    return not (layer._needs_edges(PolynomialLayer) or needs_plain_torch())


def _operator(layer: PolynomialLayer, laplacian: Laplacian) -> Operator:
    matrix, transpose, bounded = operator = laplacian._operator_of(layer.source_degrees)
    return operator if layer.flow == "source_to_target" else Operator(transpose, matrix, bounded)
