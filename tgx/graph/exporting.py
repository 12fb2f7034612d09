"""Prepared graphs as pytrees, which lets ``torch.export`` take them as inputs.

Sizes are read from the tensors, so that they can be dynamic. torch also rebuilds these objects around leaves
that are not tensors, and then asks for no size.
"""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

from tgx._internals import SequenceKey, register_pytree_node
from tgx._ops.chebyshev import Operator
from tgx._ops.csr import Csr
from tgx._ops.patches.gathering import Neighbours
from tgx.graph.eigenbasis import Eigenbasis
from tgx.graph.fourier import Blocks, block_size
from tgx.graph.laplacian import Laplacian
from tgx.graph.neighborhoods import Neighborhoods

Flat = tuple[list[Any], list[Any]]  # the tensors, and the rest


def _flatten_laplacian(laplacian: Any) -> Flat:
    matrix, transpose, bounded = laplacian._operator
    tensors = [laplacian.lambda_max, laplacian._order, bounded, *matrix, *transpose]
    if laplacian._directed is None:  # a program needs inputs of its own for them, to serve a directed graph
        copies = (each._replace(value=each.value.clone()) for each in (matrix, transpose))
        laplacian._directed = Operator(next(copies), next(copies), bounded)
    tensors += [each.value for each in laplacian._directed[:2]]
    return tensors, [laplacian.normalization, laplacian._lacks_batch, laplacian._has_diagonal]


def _rebuild_laplacian(tensors: Iterable[Any], rest: list[Any]) -> Laplacian:
    new = object.__new__(Laplacian)
    new.lambda_max, new._order, bounded, *parts = tensors
    new.normalization, new._lacks_batch, new._has_diagonal = rest
    matrix, transpose = Csr(*parts[:3]), Csr(*parts[3:6])
    new._operator = Operator(matrix, transpose, bounded)
    new._directed = Operator(matrix._replace(value=parts[6]), transpose._replace(value=parts[7]), bounded)
    if isinstance(new._order, Tensor):
        new.num_nodes = new._operator.matrix.num_rows
        new._num_edges = new._order.size(0) - (new.num_nodes if new._has_diagonal else 0)
    return new


def _flatten_basis(basis: Eigenbasis) -> Flat:
    blocks = basis._blocks[:2] if basis._blocks else ()
    return [basis.values, basis.vectors, basis.mass, basis._whole, basis._graph, *blocks], [basis.k]


def _rebuild_basis(tensors: Iterable[Any], rest: list[Any]) -> Eigenbasis:
    new, size, graphs = object.__new__(Eigenbasis), 0, 0
    new.values, new.vectors, new.mass, new._whole, new._graph, *blocks = tensors
    (new.k,), new._graphs_without_whole_modes = rest, []
    if isinstance(new.vectors, Tensor):
        new.num_nodes, graphs = new.vectors.size(0), new._whole.size(0)
        size = block_size(new.num_nodes, graphs)
    new._blocks = Blocks(blocks[0], blocks[1], size, graphs) if blocks else None
    return new


def _flatten_neighborhoods(graph: Neighborhoods) -> Flat:
    tensors = [graph._edge_index, graph._edge_attr, *(part for group in graph._groups for part in group)]
    if not graph._groups:
        return tensors, list(graph.size)
    return tensors, [count is not None for count in graph.size]


def _rebuild_neighborhoods(tensors: Iterable[Any], rest: list[Any]) -> Neighborhoods:
    new: Any = object.__new__(Neighborhoods)
    new._edge_index, new._edge_attr, *parts = tensors
    if not parts:
        new.size = tuple(rest)
        return new
    new._groups = Neighbours(*parts[:3]), Neighbours(*parts[3:])
    new.size = tuple(
        group.rowptr.size(0) - 1 if is_given and isinstance(group.rowptr, Tensor) else None
        for group, is_given in zip(new._groups, rest, strict=True)
    )
    return new


def _register(cls: type, flatten: Callable[[Any], Flat], rebuild: Callable[..., Any]) -> None:
    def with_keys(value: Any) -> Flat:
        tensors, rest = flatten(value)
        return [(SequenceKey(i), tensor) for i, tensor in enumerate(tensors)], rest

    name = f"tgx.graph.{cls.__name__}"
    register_pytree_node(cls, flatten, rebuild, serialized_type_name=name, flatten_with_keys_fn=with_keys)


_register(Laplacian, _flatten_laplacian, _rebuild_laplacian)
_register(Neighborhoods, _flatten_neighborhoods, _rebuild_neighborhoods)
_register(Eigenbasis, _flatten_basis, _rebuild_basis)
