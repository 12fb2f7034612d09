"""The patch operator on the compiled engine. All floating tensors share a dtype, float32 or float64."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tgx._ops.engine.call import MAX_INDEX, call, narrow
from tgx._ops.patches.edge_weights import Kernels
from tgx._ops.patches.gathering import Neighbours

OVER_ROWS, OVER_COLUMNS = 1, 2  # whose number of edges a mean divides by


def edges_fit(edge_index: Tensor, u: Tensor, rows: int, columns: int) -> bool:
    """Whether the two ends of the edges are below ``rows`` and ``columns``, and u is finite."""
    is_real = u.dtype in (torch.float32, torch.float64)
    return is_real and bool(call("edges_fit", torch.float32, rows, columns, edge_index, u))


def convolve(
    graph: Neighbours, kernels: Kernels, x: Tensor, g: Tensor | None, num_targets: int,
    mean: bool = False, root: Tensor | None = None, bias: Tensor | None = None,
) -> Any:  # fmt: skip
    """The route ``gather`` or, with no g, ``spread``, which is the gradient of gathering."""
    if g is not None:
        return gather(graph, kernels, x, g, OVER_ROWS * mean, root, bias)
    only_x = True, *[False] * 6
    return gather_backward(
        graph, kernels, (num_targets, x.size(2)), None, None, x, only_x, OVER_COLUMNS * mean
    )[0]


def convolve_backward(
    graph: Neighbours, kernels: Kernels, x: Tensor, g: Tensor | None, grad: Tensor, needs: Sequence[bool],
    mean: bool = False, root: Tensor | None = None,
) -> list[Tensor | None]:  # fmt: skip
    if g is not None:
        return gather_backward(graph, kernels, x.shape, x, g, grad, needs, OVER_ROWS * mean, root)
    grads: list[Tensor | None] = [None] * 7
    if any(needs[2:]):
        grads = gather_backward(
            graph, kernels, grad.shape, grad, None, x, [False, *needs[1:]], OVER_COLUMNS * mean
        )
    return [gather(graph, kernels, grad, None, OVER_COLUMNS * mean) if needs[0] else None, *grads[1:]]


def gather(
    graph: Neighbours, kernels: Kernels, x: Tensor, g: Tensor | None,
    mean: int = 0, root: Tensor | None = None, bias: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """Σ_k patch[:, k] g_k + x rootᵀ + bias. With no g, the patches ``[rows, kernels, channels]``."""
    rows = graph.rowptr.size(0) - 1
    y = x.new_empty((rows, kernels.size, x.size(1)) if g is None else (rows, g.size(1) // kernels.size))
    call("patches", x.dtype, *_operands(graph, kernels, x.shape, x, g, mean, root), bias, y)
    return y


def gather_backward(
    graph: Neighbours, kernels: Kernels, shape: Sequence[int], x: Tensor | None, g: Tensor | None,
    grad: Tensor, needs: Sequence[bool], mean: int = 0, root: Tensor | None = None,
) -> list[Tensor | None]:  # fmt: skip
    """The gradients that ``needs`` asks for, of x, g, u, mu, sigma, root and the bias.

    ``shape`` is that of x, whose own gradient needs none of its values.
    """
    needs_x, needs_g, needs_u, needs_mu, needs_sigma, needs_root, needs_bias = needs

    def new(like: Tensor | None, is_wanted: bool) -> Tensor | None:
        return grad.new_empty(like.shape) if is_wanted and like is not None else None

    grad_x, grad_bias = (
        grad.new_empty(shape) if needs_x else None,
        grad.new_empty(grad.size(1)) if needs_bias else None,
    )
    grad_g, grad_root = (new(like, needs_g or needs_root) for like in (g, root))
    grad_mu, grad_sigma = (new(like, needs_mu or needs_sigma) for like in (kernels.mu, kernels.sigma))
    grad_u = new(kernels.u, needs_u)
    results = grad_x, grad_g, grad_root, grad_bias, grad_u, grad_mu, grad_sigma
    call("patches_backward", grad.dtype, *_operands(graph, kernels, shape, x, g, mean, root), grad, *results)
    return [grad_x, grad_g, grad_u, grad_mu, grad_sigma, grad_root, grad_bias]


def _operands(
    graph: Neighbours, kernels: Kernels, shape: Sequence[int], x: Tensor | None, g: Tensor | None,
    mean: int, root: Tensor | None,
) -> tuple[Tensor | float | None, ...]:  # fmt: skip
    (rowptr, col, order), (u, mu, sigma, period) = graph, kernels
    if col.size(0) > MAX_INDEX:
        raise ValueError(f"a patch layer takes at most {MAX_INDEX:,} edges on the CPU, got {col.size(0):,}")
    sizes = rowptr.size(0) - 1, *shape, 0 if g is None else g.size(1) // kernels.size, mean
    gaussians = kernels.size, u.size(1), u, mu, sigma, *map(float, period)
    return *sizes, rowptr, narrow(col), narrow(order), *gaussians, x, g, root
