"""The edges and pseudo-coordinates that a patch layer is given, and the checks on them."""

import math

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from tgx._internals import stored_entries
from tgx._ops.dispatch import WAITS, check_may_wait, is_compiled, is_eager, is_portable
from tgx._ops.patches.compiled import edges_fit
from tgx.graph.edges import check_indices, edge_list, is_sparse

_ON_HOST = torch.empty(1, device="cpu")


def edge_coordinates(
    graph: Tensor | SparseTensor, edge_attr: Tensor | None, dim: int | None = None
) -> tuple[Tensor, Tensor, tuple[int | None, int | None]]:
    """As ``edge_list``, with coordinates ``[edges, dim]``."""
    edge_index, edge_attr, known = edge_list(graph, edge_attr, "edge_attr")
    num_edges = edge_index.size(1)
    if is_sparse(graph) and edge_attr is not None:
        if edge_attr.dim() == 1 and num_edges > 1 and (edge_attr == 1).all():
            edge_attr = None  # the ones that stand in for values
        if isinstance(graph, Tensor) and num_edges < stored_entries(graph):
            raise ValueError(
                "the adjacency repeats an edge, whose coordinates would add up: pass an edge_index"
            )
    if edge_attr is None:
        raise ValueError(
            f"edge_attr is missing: the layer needs pseudo-coordinates {_wanted(num_edges, dim)}"
        )
    u = edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr
    if u.dim() != 2 or u.size(0) != num_edges or dim not in (None, u.size(1)):
        raise ValueError(f"edge_attr must be {_wanted(num_edges, dim)}, got {list(edge_attr.shape)}")
    return edge_index, u, known


def _wanted(num_edges: int, dim: int | None) -> str:
    return f"[{num_edges}, {dim or 'dim'}], a row for each edge"


def checked_edges(edge_index: Tensor, u: Tensor, rows: int, columns: int) -> Tensor:
    """``edge_index``, after checking that its ends are below ``rows`` and ``columns``, and u is finite."""
    if not is_eager(edge_index, u):
        return edge_index if is_portable() else _checked_copy(edge_index, u.detach(), rows, columns, _ON_HOST)
    if not (is_compiled(edge_index) and edges_fit(edge_index, u, rows, columns)):
        _check(edge_index, u.detach(), rows, columns)
    return edge_index


def _check(edge_index: Tensor, u: Tensor, rows: int, columns: int) -> None:
    if not edge_index.numel():
        return
    check_may_wait(u, "tgx.graph.Neighborhoods")
    is_finite = (u.abs().max().view(1) if u.numel() else u.new_zeros(1)) < math.inf
    figures = torch.cat([*edge_index.aminmax(dim=1), is_finite]).tolist()  # in one wait
    check_indices(figures[0:4:2], rows, "edge_index[0]")
    check_indices(figures[1:4:2], columns, "edge_index[1]")
    if not figures[4]:
        edge, column = (~u.isfinite()).nonzero()[0].tolist()
        raise ValueError(f"edge_attr must be finite, got {u[edge, column].item()} at edge {edge}")


@torch.library.custom_op("tgx::checked_edges", mutates_args=(), **WAITS)
def _checked_copy(edge_index: Tensor, u: Tensor, rows: int, columns: int, on_host: Tensor) -> Tensor:
    """A copy, so that a compiler runs the checks first. ``on_host`` keeps torch 2.7 from capturing them."""
    _check(edge_index, u, rows, columns)
    return edge_index.clone(memory_format=torch.contiguous_format)


_checked_copy.register_fake(lambda edge_index, *_: edge_index.new_empty(edge_index.shape))
