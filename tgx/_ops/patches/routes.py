"""The patch convolution y_i = Σ_k Σ_e w[e, k] x[source(e)] g_k and its gradients, with no autograd.

* ``gather`` groups the edges by target, and mixes each block's patches with g, ``[in, kernels · out]``,
  before the next block is made.
* ``spread`` takes features that are already mixed, ``[sources, kernels, out]``, and edges grouped by source.
  It is the adjoint of gathering, so the same two kernels serve both.
* ``separate`` has a Gaussian for each entry of g, ``[in, out, kernels]``, and takes a few edges at a time.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from tgx._ops.csr import Csr
from tgx._ops.dispatch import choose_path, is_compiled
from tgx._ops.patches import compiled
from tgx._ops.patches.edge_weights import EdgeWeights, Gradients, Kernels
from tgx._ops.patches.reference import inverse_width
from tgx._ops.patches.row_blocks import Neighbours, Patches, SparsePatches

SEPARATE_CPU_WEIGHTS, SEPARATE_GPU_WEIGHTS = 1 << 20, 1 << 25  # held at once


def forward(route: str, graph: Neighbours, kernels: Kernels, x: Tensor, g: Any, num_targets: int) -> Tensor:
    if is_compiled(x) and route != "separate":
        return compiled.convolve(graph, kernels, x, g, num_targets)
    y = x.new_zeros(
        num_targets, x.size(2) if g is None else g.size(1) // (kernels.size if g.dim() == 2 else 1)
    )
    _STEPWISE[route][0](graph, _contiguous(kernels), x.contiguous(), g, y)
    return y


def backward(
    route: str, graph: Neighbours, kernels: Kernels, x: Tensor, g: Any, grad: Tensor, needs: Sequence[bool]
) -> Sequence[Tensor | None]:
    """The gradients of x, g, u, mu and sigma, or at least those that are needed."""
    if is_compiled(x) and route != "separate":
        return compiled.convolve_backward(graph, kernels, x, g, grad, [*needs, False, False])[:5]
    gaussians = kernels.mu is not None and any(needs[2:])  # the kernels find these two gradients together
    grad_x, grad_g, *into = (
        like.new_zeros(like.shape) if needed and like is not None else None
        for like, needed in zip((x, g, *kernels[:3]), (*needs[:3], gaussians, gaussians), strict=True)
    )
    operands = graph, _contiguous(kernels), x.contiguous(), g, grad.contiguous()
    _STEPWISE[route][1](*operands, grad_x, grad_g, Gradients(*into) if any(needs[2:]) else None)
    if into[2] is not None and kernels.sigma is not None:  # so far it is the gradient of the scale
        into[2].mul_(-kernels.sigma * inverse_width(kernels.sigma) ** 3)
    return grad_x, grad_g, *into


def _contiguous(kernels: Kernels) -> Kernels:
    return kernels._replace(u=kernels.u.contiguous())


def make_blocks(graph: Neighbours, kernels: Kernels, width: int) -> Iterable[Patches]:
    path = choose_path(kernels.u.device)
    if path == "triton":
        from tgx._ops.patches.gpu import triton_blocks

        return triton_blocks(graph, kernels, width)
    return [SparsePatches(graph, kernels)]


def gather(graph: Neighbours, kernels: Kernels, x: Tensor, g: Tensor, y: Tensor) -> None:
    g = _by_kernel(g, kernels.size).flatten(0, 1)
    for block in make_blocks(graph, kernels, x.size(1)):
        torch.mm(block.gather(x).flatten(1), g, out=y[block.rows])


def gather_backward(
    graph: Neighbours, kernels: Kernels, x: Tensor, g: Tensor, grad: Tensor,
    grad_x: Tensor | None, grad_g: Tensor | None, into: Gradients | None,
) -> None:  # fmt: skip
    g = _by_kernel(g, kernels.size).flatten(0, 1)
    for block in make_blocks(graph, kernels, x.size(1)):
        rows = grad[block.rows]
        if grad_g is not None:
            sums = block.gather(x).flatten(1).T @ rows
            _by_kernel(grad_g, kernels.size).add_(sums.view(kernels.size, x.size(1), -1))
        if grad_x is not None or into is not None:
            block.adjoint((rows @ g.T).view(-1, kernels.size, x.size(1)), grad_x, x, into)


def _by_kernel(g: Tensor, count: int) -> Tensor:
    return g.unflatten(1, (count, -1)).transpose(0, 1)


def spread(graph: Neighbours, kernels: Kernels, x: Tensor, g: None, y: Tensor) -> None:
    for block in make_blocks(graph, kernels, x.size(2)):
        block.adjoint(x[block.rows], y, None, None)


def spread_backward(
    graph: Neighbours, kernels: Kernels, x: Tensor, g: None, grad: Tensor,
    grad_x: Tensor | None, grad_g: None, into: Gradients | None,
) -> None:  # fmt: skip
    for block in make_blocks(graph, kernels, x.size(2)):
        if grad_x is not None:
            grad_x[block.rows] = block.gather(grad)
        if into is not None:
            block.adjoint(x[block.rows], None, grad, into)


def separate(graph: Neighbours, kernels: Kernels, x: Tensor, g: Tensor, y: Tensor) -> None:
    for source, target, weights in _few_edges(graph, kernels):
        matrices = (g.unsqueeze(2) @ weights.value.view(*g.shape, -1)).squeeze(2)
        y.index_add_(0, target, (matrices * x[source].T.unsqueeze(1)).sum(0).T)


def separate_backward(
    graph: Neighbours, kernels: Kernels, x: Tensor, g: Tensor, grad: Tensor,
    grad_x: Tensor | None, grad_g: Tensor | None, into: Gradients | None,
) -> None:  # fmt: skip
    for source, target, weights in _few_edges(graph, kernels):
        w, pulled = weights.value.view(*g.shape, -1), grad[target].T
        outer = x[source].T.unsqueeze(1) * pulled  # [in, out, edges]
        if grad_x is not None:
            grad_x.index_add_(0, source, ((g.unsqueeze(2) @ w).squeeze(2) * pulled).sum(1).T)
        if grad_g is not None:
            grad_g += (w @ outer.unsqueeze(3)).squeeze(3)
        if into is not None:
            weights.backward((g.unsqueeze(3) * outer.unsqueeze(2)).flatten(0, 2), into)


def _few_edges(graph: Neighbours, kernels: Kernels) -> Iterator[tuple[Tensor, Tensor, EdgeWeights]]:
    size = max(32, (SEPARATE_CPU_WEIGHTS if graph.col.is_cpu else SEPARATE_GPU_WEIGHTS) // kernels.size)
    entries = graph.col, Csr(*graph).rows(), graph.order
    for source, target, edges in zip(*(torch.split(index, size) for index in entries), strict=True):
        yield source, target, EdgeWeights(kernels, edges)


_STEPWISE: dict[str, tuple[Callable[..., None], Callable[..., None]]] = {
    "gather": (gather, gather_backward),
    "spread": (spread, spread_backward),
    "separate": (separate, separate_backward),
}
