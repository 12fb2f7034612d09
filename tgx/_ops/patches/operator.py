"""The patch operator under autograd: directly in eager mode, and as ``torch.library`` ops for compilers."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any
from warnings import warn

import torch
from torch import Tensor

from tgx._internals import size_in_example
from tgx._ops.csr import Csr, group_both_ways, group_edges, index_dtype
from tgx._ops.dispatch import (
    choose_path,
    is_compiled,
    is_eager,
    needs_graph,
    needs_plain_torch,
    no_autocast,
    regrad,
)
from tgx._ops.patches import compiled, reference, routes
from tgx._ops.patches.edge_weights import Kernels
from tgx._ops.patches.gathering import Neighbours
from tgx._ops.sparse.features import matmul, to_dense

EDGE_COST = 4  # of a multiplication along an edge, against one in a dense product
PACKING_ROWS = 24  # that could be mixed in the time that the engine takes to lay g out
MOST_FUSED_WEIGHTS, MOST_MIXED = 1 << 17, 1 << 23
MOST_PLAIN_MESSAGES = 1 << 21  # numbers, up to which plain torch is quickest as the formula, with no sorting
MIXING_FIRST_COST = 1 << 20  # multiplications in the time of that route's further operations


def patch_conv(
    x: Tensor, g: Tensor, kernels: Kernels, source: Tensor, target: Tensor, num_targets: int,
    mean: bool = False, root: Tensor | None = None, bias: Tensor | None = None,
    groups: Sequence[Neighbours] = (),
) -> Tensor:  # fmt: skip
    """y_i = Σ_k Σ_{e: target(e) = i} w[e, k] x[source(e)] g_k + x_i rootᵀ + bias, in float32 or float64.

    ``x`` is ``[..., sources, in]``, or a sparse matrix; ``g`` is ``[in, kernels · out]``; ``root`` is
    ``[out, in]``. ``mean`` divides the sum by the node's degree. With ``mu`` and ``sigma`` of shape
    ``[in, out, kernels, coordinates]``, each entry of g, then ``[in, out · kernels]``, has its own Gaussian.
    ``groups`` may bring the edges by target and by source.
    """
    if x.dim() > 2:  # copies of the graph side by side, one for each sample
        samples, (sources, width) = math.prod(x.shape[:-2]), x.shape[-2:]
        shift = torch.arange(samples, device=x.device).unsqueeze(1)
        ends = (source + shift * sources).flatten(), (target + shift * num_targets).flatten()
        copies = Kernels(kernels.u.repeat(samples, 1), kernels.mu, kernels.sigma, kernels.period)
        y = patch_conv(
            x.reshape(samples * sources, width), g, copies, *ends, samples * num_targets, mean, root, bias
        )
        return y.view(*x.shape[:-2], num_targets, y.size(1))
    u, mu, sigma, period = kernels
    count = u.size(1) if mu is None else mu.size(0)  # torch 2.7 cannot compile a named tuple's property
    if mu is not None and sigma is not None and mu.dim() == 4:
        x, g, mu, sigma = to_dense(x), g.view(mu.shape[:3]), mu.flatten(0, 2), sigma.flatten(0, 2)
    sources, is_separate, is_plain = x.size(0), g.dim() == 3, needs_plain_torch()
    eager = not is_plain and is_eager(u, x, mu, sigma, g, root, bias, source, target)
    if eager and not groups and choose_path(x.device) == "reference":
        is_plain = u.size(0) * (g.numel() if is_separate else g.size(1)) <= MOST_PLAIN_MESSAGES
    fuses = eager and not is_separate and is_compiled(x) and sources > 0
    inputs: tuple[Tensor | None, ...] = x, g, u, mu, sigma
    sides = (target, source, num_targets, sources), (source, target, sources, num_targets)

    def grouped(side: int) -> Neighbours:
        return groups[side] if groups else group_by(*sides[side], eager)

    with no_autocast(x):
        if is_plain:
            y = _plain(x, g, Kernels(u, mu, sigma, period), source, target, num_targets)
        elif is_separate or (
            x.layout == torch.strided
            and not _mixing_first_is_cheaper(x, num_targets, u.size(0), g, count, eager)
        ):
            route = "separate" if is_separate else "gather"
            if fuses:
                return _Fused.apply(*inputs, root, bias, grouped(0), period, mean, num_targets)
        else:
            route = "spread"
            inputs = matmul(x, g).view(sources, count, g.size(1) // count), None, u, mu, sigma
        own: Tensor | None
        if root is not None and x.layout == torch.strided:
            own, bias = torch.nn.functional.linear(x, root, bias), None
        else:
            own = None if root is None else matmul(x, root.T)
    if fuses:
        return _finish(
            _Fused.apply(*inputs, None, None, grouped(1), period, mean, num_targets), None, own, bias
        )
    if is_plain:
        return _finish(y, _degrees(target, num_targets) if mean else None, own, bias)
    if eager and not groups:
        groups = [Neighbours(*each) for each in group_both_ways(*sides[0])]
    by_target = grouped(0)
    y = (_Route.apply if eager else _convolve)(*inputs, *by_target, *grouped(1), list(period), route)
    return _finish(y, by_target.rowptr.diff() if mean else None, own, bias)


def group_by(row: Tensor, col: Tensor, num_rows: int, num_columns: int, eager: bool = False) -> Neighbours:
    return Neighbours(*(group_edges if eager else _group)(row, col, num_rows, num_columns))


def _degrees(target: Tensor, num_targets: int) -> Tensor:
    return target.new_zeros(num_targets).scatter_add(0, target, torch.ones_like(target))


def _finish(y: Tensor, degree: Tensor | None, *terms: Tensor | None) -> Tensor:
    """Take the mean if there is a ``degree``, and add the ``terms``."""
    if degree is not None:
        y = y / degree.clamp(min=1).unsqueeze(1)
    for term in terms:
        y = y if term is None else y + term
    return y


def _mixing_first_is_cheaper(x: Tensor, targets: int, edges: int, g: Tensor, count: int, eager: bool) -> bool:
    """By a margin, because the mixed features are held for all sources at once."""
    if choose_path(x.device) == "triton" if eager else x.is_cuda:  # where reading an edge's row is the cost
        return g.size(1) < g.size(0)
    # Both routes are right, so an exported program keeps its example's choice and refuses no other graph.
    sources, targets, edges = size_in_example(x.size(0)), size_in_example(targets), size_in_example(edges)
    width, out = g.size(0), g.size(1) // count
    if g.numel() > MOST_FUSED_WEIGHTS and sources * g.size(1) <= MOST_MIXED and 2 * out < 3 * width:
        return True  # torch's own products are then the quicker
    mixing = (sources * width + EDGE_COST * edges) * out + MIXING_FIRST_COST // count
    return 5 * mixing < 4 * ((targets + PACKING_ROWS) * out + EDGE_COST * edges) * width


class _Fused(torch.autograd.Function):
    """One call of the engine. It takes the mean, and on the route ``gather`` adds the root and the bias."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        x, g, u, mu, sigma, root, bias, ctx.graph, ctx.period, ctx.mean, num_targets = inputs
        ctx.save_for_backward(*inputs[:7])
        return compiled.convolve(
            ctx.graph, Kernels(u, mu, sigma, ctx.period), x, g, num_targets, ctx.mean, root, bias
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, g, u, mu, sigma, root, _ = saved = ctx.saved_tensors
        graph, needs, kernels = ctx.graph, ctx.needs_input_grad[:7], Kernels(u, mu, sigma, ctx.period)
        if not needs_graph(grad):
            return *compiled.convolve_backward(graph, kernels, x, g, grad, needs, ctx.mean, root), *[None] * 4
        route, target = ("spread", graph.col) if g is None else ("gather", Csr(*graph).rows())

        def formula(*inputs: Any) -> Tensor:
            y = _formula(graph, ctx.period, route, len(grad), *inputs[:5])
            own = None if root is None else inputs[0] @ inputs[5].T
            return _finish(y, _degrees(target.long(), len(grad)) if ctx.mean else None, own, inputs[6])

        return *_differentiate_formula(formula, saved, needs, grad), *[None] * 4


class _Route(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _save_inputs(ctx, inputs, None)
        return _forward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _differentiate(ctx, grad, _backward)


@torch.library.custom_op("tgx::group_edges", mutates_args=())
def _group(row: Tensor, col: Tensor, num_rows: int, num_columns: int) -> tuple[Tensor, Tensor, Tensor]:
    return group_edges(row, col, num_rows, num_columns)


@_group.register_fake
def _(row: Tensor, col: Tensor, num_rows: int, num_columns: int) -> tuple[Tensor, ...]:
    offsets, edges = index_dtype(row.size(0)), row.size(0)
    return (
        row.new_empty(num_rows + 1, dtype=offsets),
        row.new_empty(edges, dtype=torch.int32),
        row.new_empty(edges, dtype=offsets),
    )


def _new_output(x: Tensor, g: Tensor | None, u: Tensor, mu: Tensor | None, *others: Any) -> Tensor:
    out = x.size(2) if g is None else g.size(1) if g.dim() == 3 else g.size(1) // Kernels(u, mu).size
    return x.new_zeros(others[1].size(0) - 1, out)


def _forward(
    x: Tensor, g: Tensor | None, u: Tensor, mu: Tensor | None, sigma: Tensor | None,
    rowptr: Tensor, col: Tensor, order: Tensor, rowptr_t: Tensor, col_t: Tensor, order_t: Tensor,
    period: Sequence[float], route: str,
) -> Tensor:  # fmt: skip
    if not (col.numel() and x.numel()):
        return _new_output(x, g, u, mu, sigma, rowptr)
    groups = Neighbours(rowptr, col, order), Neighbours(rowptr_t, col_t, order_t)
    with no_autocast(x):
        return routes.forward(route, groups, Kernels(u, mu, sigma, period), x, g)


def _backward(
    grad: Tensor, x: Tensor, g: Tensor | None, u: Tensor, mu: Tensor | None, sigma: Tensor | None,
    rowptr: Tensor, col: Tensor, order: Tensor, rowptr_t: Tensor, col_t: Tensor, order_t: Tensor,
    period: Sequence[float], route: str, needs: Sequence[bool],
) -> list[Tensor]:  # fmt: skip
    """An empty tensor stands for each gradient that is not needed."""
    if not (col.numel() and x.numel()):
        return _zero_gradients(grad, x, g, u, mu, sigma, needs)
    groups = Neighbours(rowptr, col, order), Neighbours(rowptr_t, col_t, order_t)
    with no_autocast(x):
        grads = routes.backward(route, groups, Kernels(u, mu, sigma, period), x, g, grad, needs)
    return [
        each if needed and each is not None else x.new_empty(0)
        for each, needed in zip(grads, needs, strict=True)
    ]


def _zero_gradients(grad: Tensor, *inputs: Any) -> list[Tensor]:
    return [grad.new_zeros(inputs[i].shape if needed else 0) for i, needed in enumerate(inputs[-1])]


_convolve = torch.library.custom_op("tgx::patch_conv", _forward, mutates_args=())
_convolve_backward = torch.library.custom_op("tgx::patch_conv_backward", _backward, mutates_args=())
_convolve.register_fake(_new_output)
_convolve_backward.register_fake(_zero_gradients)


def _save_inputs(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    *tensors, ctx.period, ctx.route = inputs
    ctx.save_for_backward(*tensors)


def _differentiate(ctx: Any, grad: Tensor, backward: Any = _convolve_backward) -> tuple[Tensor | None, ...]:
    saved, needs = ctx.saved_tensors, list(ctx.needs_input_grad[:5])
    if needs_graph(grad) if backward is _backward else torch.is_grad_enabled():
        formula = partial(_formula, Neighbours(*saved[5:8]), ctx.period, "gather", len(grad))
        return *_differentiate_formula(formula, saved[:5], needs, grad), *[None] * 8
    grads = backward(grad, *saved, ctx.period, ctx.route, needs)
    return *(tensor if needed else None for tensor, needed in zip(grads, needs, strict=True)), *[None] * 8


def _differentiate_formula(
    formula: Any, inputs: Sequence[Any], needs: Sequence[bool], grad: Tensor
) -> list[Tensor | None]:
    warn(
        "tgx's patch kernels give first derivatives only: create_graph=True runs a slower formula",
        stacklevel=1,
    )
    return regrad(formula, inputs, needs, grad)


def _formula(
    graph: Neighbours, period: Sequence[float], route: str, num_targets: int, *inputs: Any
) -> Tensor:
    x, g, u, mu, sigma = inputs
    source, target = (graph.col, Csr(*graph).rows())[:: -1 if route == "spread" else 1]
    return _plain(x, g, Kernels(u[graph.order], mu, sigma, period), source, target, num_targets)


def _plain(x: Tensor, g: Any, kernels: Kernels, source: Tensor, target: Tensor, num_targets: int) -> Tensor:
    """With no g, x is already mixed."""
    u, mu, sigma, period = kernels
    w = u if mu is None or sigma is None else reference.gaussian_weights(u, mu, sigma, list(period))
    with no_autocast(x):
        if g is not None and g.dim() == 3:
            return reference.sum_at(target, reference.separate_messages(x, g, w, source), num_targets)
        mixed = x if g is None else matmul(x, g).reshape(x.size(0), kernels.size, g.size(1) // kernels.size)
        return reference.sum_at(target, reference.messages(mixed, w, source), num_targets)


_convolve.register_autograd(_differentiate, setup_context=_save_inputs)
