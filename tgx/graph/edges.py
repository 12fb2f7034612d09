"""One edge list from each form in which PyG passes a graph, and the checks on it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.typing import SparseTensor

from tgx._ops.dispatch import cast, is_portable

MAX_NODES = 2**31 - 1
_INDEX_DTYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def is_sparse(value: object) -> bool:
    return isinstance(value, SparseTensor) or (isinstance(value, Tensor) and value.layout != torch.strided)


def graph_of(data: Data) -> Any:
    """Its ``edge_index``, or else its ``adj_t``, or None."""
    return data.get("adj_t") if data.edge_index is None else data.edge_index


def edge_list(
    graph: Tensor | SparseTensor, edge_value: Tensor | None, name: str
) -> tuple[Tensor, Tensor | None, tuple[int | None, int | None]]:
    """Return a plain int64 ``edge_index``, the edges' values, and the source and target counts where known.

    A sparse ``graph`` is a transposed adjacency and brings its own values. ``name`` is what the caller calls
    ``edge_value``.
    """
    if is_sparse(graph):
        if edge_value is not None:
            raise ValueError(
                f"a sparse adjacency reorders its edges, so a separate {name} could be misaligned; "
                f"store it in the adjacency, as ToSparseTensor(attr={name!r}) does, or pass an edge_index"
            )
        return _adjacency_edges(graph)
    if not isinstance(graph, Tensor):
        raise TypeError(f"edge_index must be a tensor or a sparse adjacency, got {type(graph).__name__}")
    if graph.dim() != 2 or graph.size(0) != 2 or graph.dtype not in _INDEX_DTYPES:
        raise ValueError(f"edge_index must be [2, edges] integers, got {list(graph.shape)} of {graph.dtype}")
    if isinstance(graph, EdgeIndex):
        return graph.as_tensor().long(), edge_value, graph.sparse_size()
    return cast(graph, torch.int64), edge_value, (None, None)


def _adjacency_edges(adj_t: Tensor | SparseTensor) -> tuple[Tensor, Tensor | None, tuple[int, int]]:
    if isinstance(adj_t, Tensor):
        if adj_t.dim() - adj_t.dense_dim() != 2:
            raise ValueError(f"a sparse adjacency must be a matrix, got shape {list(adj_t.shape)}")
        entries = adj_t.to_sparse_coo().coalesce()
        (target, source), value = entries.indices(), entries.values()
    else:
        target, source, value = adj_t.coo()
    return torch.stack([source, target]), value, (adj_t.size(1), adj_t.size(0))


def count_nodes(
    edge_index: Tensor, num_nodes: int | None, sizes: tuple[int | None, int | None], **per_node: Tensor | None
) -> int:
    """The count that the arguments agree on, or else the largest index + 1."""
    given = {"num_nodes": num_nodes, "sources": sizes[0], "targets": sizes[1]}
    given.update({name: rows.size(0) for name, rows in per_node.items() if rows is not None and rows.dim()})
    known = [size for size in given.values() if size is not None]
    if any(size != known[0] for size in known):
        named = {name: int(size) for name, size in given.items() if size is not None}
        raise ValueError(f"the arguments disagree on the number of nodes: {named}")
    count = known[0] if known else max(int(edge_index.max()) + 1, 0) if edge_index.numel() else 0
    if not 0 <= count <= MAX_NODES:
        raise ValueError(f"the number of nodes must be from 0 to {MAX_NODES}, got {count}")
    return count


def check_length(values: Tensor | None, name: str, count: int, counted: str) -> None:
    if values is not None and values.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"{name} needs one value for each of {count} {counted}, got shape {list(values.shape)}"
        )


def extremes(*tensors: Tensor | None) -> list[list[float]]:
    """The least and the greatest value of each, or nothing if it has none, with one wait for the device."""
    filled = [each is not None and each.numel() > 0 for each in tensors]
    ends = [end for each, has in zip(tensors, filled, strict=True) if has for end in each.aminmax()]  # type: ignore[union-attr]
    found = iter(torch.stack(ends).tolist() if ends else ())
    return [[next(found), next(found)] if has else [] for has in filled]


def check_indices(index: Tensor | Sequence[float], count: int, name: str, counted: str = "nodes") -> None:
    """This check and the next take a tensor, or its ``extremes``."""
    if is_portable():  # an exporter cannot look at values
        return
    for value in extremes(index)[0] if isinstance(index, Tensor) else index:
        if not 0 <= value < count:
            raise ValueError(f"{name} holds the index {int(value)}, but there are {count} {counted}")


def check_positive(values: Tensor | Sequence[float] | None, name: str, *, allow_zero: bool = False) -> None:
    for value in extremes(values)[0] if values is None or isinstance(values, Tensor) else values:
        if not 0 <= value < float("inf") or (value == 0 and not allow_zero):
            wanted = "non-negative" if allow_zero else "positive"
            raise ValueError(f"{name} must be finite and {wanted}, got {value:g}")
