"""The patches of a block of nodes, which each path makes in its own way."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from tgx._ops.csr import Csr, group_edges
from tgx._ops.patches.edge_weights import EdgeWeights, Gradients, Kernels
from tgx._ops.sparse.paths import make_steps


class Neighbours(NamedTuple):
    """Edges grouped by row. Entry i joins its row to ``col[i]``, and is the kernels' edge ``order[i]``."""

    rowptr: Tensor
    col: Tensor
    order: Tensor


class Patches:
    """patch[i, k] = Σ_e w[e, k] x[col(e)], over the entries e of row i, for the rows ``self.rows``.

    A path covers a graph with such blocks, each row at most once; it may leave out rows with no entries.
    Tensors are contiguous and share one dtype, float32 or float64. There is at least one edge and channel.
    """

    rows = slice(None)

    def __init__(self, graph: Neighbours, kernels: Kernels) -> None:
        self.graph, self.kernels = graph, kernels

    def gather(self, x: Tensor) -> Tensor:
        """The patches, ``[rows, kernels, channels]``, of ``x``, ``[columns, channels]``."""
        raise NotImplementedError

    def adjoint(self, patches: Tensor, out: Tensor | None, x: Tensor | None, into: Gradients | None) -> None:
        """Add the gradients of ⟨patches, gather(x)⟩: that of x to ``out``, and the kernels' to ``into``.

        Either may be None, and ``x`` is needed only with ``into``.
        """
        raise NotImplementedError


class SparsePatches(Patches):
    """One sparse product for each kernel."""

    def gather(self, x: Tensor) -> Tensor:
        rowptr, col, _ = self.graph
        products = [make_steps(Csr(rowptr, col, w), x.size(1)).product(x) for w in self._weights.value]
        return torch.stack(products, dim=1)

    def adjoint(self, patches: Tensor, out: Tensor | None, x: Tensor | None, into: Gradients | None) -> None:
        rowptr, col, _ = self.graph
        weights, width = self._weights.value, patches.size(2)
        by_kernel = patches.transpose(0, 1).contiguous()
        if out is not None:
            rowptr_t, col_t, order_t = group_edges(col, Csr(*self.graph).rows(), len(out), len(patches))
            for w, patch in zip(weights, by_kernel, strict=True):
                out += make_steps(Csr(rowptr_t, col_t, w.index_select(0, order_t)), width).product(patch)
        if into is not None and x is not None:
            grad, steps = torch.zeros_like(weights), make_steps(Csr(rowptr, col, weights[0]), width)
            for patch, sums in zip(by_kernel, grad, strict=True):
                steps.add_sampled(patch, x, 1.0, sums)
            self._weights.backward(grad, into)

    @cached_property
    def _weights(self) -> EdgeWeights:
        return EdgeWeights(self.kernels, self.graph.order)
