"""The sums over a node's edges that make up the patch operator and its gradients, in plain torch."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from tgx._ops.csr import Csr
from tgx._ops.patches.edge_weights import EdgeWeights, Gradients, Kernels
from tgx._ops.sparse.paths import make_steps
from tgx._ops.sparse.reference import in_chunks


class Neighbours(NamedTuple):
    """Edges grouped by row. Entry i joins its row to ``col[i]``, and is the kernels' edge ``order[i]``."""

    rowptr: Tensor
    col: Tensor
    order: Tensor


class Patches:
    """patch[i, k] = Σ_e w[e, k] x[col(e)], over the entries e of row i. The GPU's path overrides this one.

    Tensors are contiguous and share one dtype, float32 or float64. There is at least one edge and channel.
    """

    def __init__(self, graph: Neighbours, kernels: Kernels) -> None:
        self.graph, self.kernels, self.num_rows = graph, kernels, graph.rowptr.size(0) - 1

    def gather(self, x: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Blocks of rows, each with its patches ``[rows, kernels, channels]``."""
        patches = x.new_zeros(self.num_rows, self.kernels.size, x.size(1))
        for row, col, weights in self.few_edges(self.kernels.size * x.size(1)):
            patches.index_add_(
                0, row, weights.value.T.contiguous()[:, :, None] * x.index_select(0, col)[:, None]
            )
        yield slice(None), patches

    def weight_gradients(self, pulled: Callable[[slice], Tensor], x: Tensor, wants_u: bool) -> Gradients:
        """The kernels' gradients of ⟨pulled, patches of x⟩, where ``pulled`` is made for a block of rows."""
        into, whole = Gradients.zeros(self.kernels, wants_u), pulled(slice(None))
        for row, col, weights in self.few_edges(self.kernels.size * x.size(1)):
            products = whole.index_select(0, row).mul_(x.index_select(0, col)[:, None])
            weights.backward(products.sum(2).T.contiguous(), into)
        return into

    def collect(self, mixed: Tensor) -> Tensor:
        """Σ_e Σ_k w[e, k] mixed[col(e), k]: a sparse product with an entry for each edge and kernel."""
        (rowptr, col, order), (_, count, width) = self.graph, mixed.shape
        columns = torch.arange(count, device=col.device).add(col[:, None], alpha=count)
        weights = EdgeWeights(self.kernels, order).value.T
        matrix = Csr(rowptr.long() * count, columns.flatten(), weights.flatten())
        return make_steps(matrix, width).product(mixed.view(-1, width))

    def few_edges(self, width: int) -> Iterator[tuple[Tensor, Tensor, EdgeWeights]]:
        for row, col, edges in in_chunks(width, Csr(*self.graph).rows().long(), *self.graph[1:]):
            yield row, col, EdgeWeights(self.kernels, edges)
