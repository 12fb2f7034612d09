from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from tgx._ops.dispatch import is_portable
from tgx._ops.patches.gathering import Neighbours
from tgx._ops.patches.operator import group_by
from tgx.graph.coordinates import checked_edges, edge_coordinates
from tgx.graph.edges import MAX_NODES
from tgx.graph.movable import Movable


class Neighborhoods(Movable):
    """Edges and their pseudo-coordinates, prepared for ``GMMConv`` and ``PatchConv``.

    These layers take it in place of ``edge_index`` and ``edge_attr``. Its values are checked and its edges
    are sorted once, here, so a step on a GPU never waits and can be captured in a CUDA graph. The object is
    a snapshot: later changes to its inputs do not reach it, though gradients flow back to them.

    Args:
        edge_index: ``[2, edges]`` indices, an ``EdgeIndex``, or a sparse transposed adjacency.
        edge_attr: ``[edges, dim]`` finite coordinates. None for an adjacency, which holds its own.
        size: The numbers of nodes at the two ends of the edges, in the order of the rows of ``edge_index``.
            By default the layer takes them from x.

    >>> Neighborhoods(torch.tensor([[0, 1], [1, 2]]), torch.rand(2, 3))
    Neighborhoods(num_edges=2, dim=3)
    """

    _groups: tuple[Neighbours, ...] = ()  # by each row of edge_index; a tracer may leave none

    def __init__(
        self,
        edge_index: Tensor | SparseTensor,
        edge_attr: Tensor | None,
        size: tuple[int | None, int | None] | None = None,
    ) -> None:
        edges, u, known = edge_coordinates(edge_index, edge_attr)
        pairs = list(zip(size or known, known, strict=True))
        if any(None not in (given, own) and given != own for given, own in pairs):
            raise ValueError(f"size is {size}, but the graph's own is {known}")
        self.size = tuple(own if given is None else given for given, own in pairs)
        if not all(count is None or 0 <= count <= MAX_NODES for count in self.size):
            raise ValueError(f"size must be from 0 to {MAX_NODES}, got {size}")
        self._edge_attr = u.clone(memory_format=torch.contiguous_format)
        limits = [MAX_NODES if count is None else count for count in self.size]
        self._edge_index = checked_edges(edges, u, *limits).clone()
        # A compiler cannot take a size from the indices, so it leaves the sorting to the layer.
        if not (is_portable() or (torch.compiler.is_compiling() and None in self.size)):
            first, second = self._edge_index
            rows, columns = map(_count, (first, second), self.size)
            self._groups = group_by(first, second, rows, columns), group_by(second, first, columns, rows)

    @property
    def device(self) -> torch.device:
        return self._edge_attr.device

    def _map(self, move: Callable[[Tensor], Tensor]) -> Self:
        moved = super()._map(move)
        moved._groups = tuple(Neighbours(*map(move, group)) for group in self._groups)
        return moved

    def _groups_for(self, counts: tuple[int, ...]) -> tuple[Neighbours, ...]:
        """The edges by each row of ``edge_index``, in a graph whose last nodes may have none."""
        groups = []
        for end, (group, count) in enumerate(zip(self._groups, counts, strict=True)):
            rows = group.rowptr.size(0) - 1
            if count < rows:
                raise ValueError(f"edge_index[{end}] holds the index {rows - 1}, but there are {count} nodes")
            if torch.compiler.is_compiling() or count != rows:
                places = torch.arange(count + 1, device=self.device).clamp(max=rows)
                group = Neighbours(group.rowptr.index_select(0, places), group.col, group.order)
            groups.append(group)
        return tuple(groups)

    def __repr__(self) -> str:
        return "Neighborhoods(num_edges={}, dim={})".format(*self._edge_attr.shape)


def _count(nodes: Tensor, given: int | None) -> int:
    return given if given is not None else int(nodes.max()) + 1 if nodes.numel() else 0
