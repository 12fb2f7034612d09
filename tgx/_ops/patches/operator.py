"""The patch convolution as differentiable ``torch.library`` ops over plain tensors."""

from collections.abc import Sequence
from typing import Any
from warnings import warn

import torch
from torch import Tensor

from tgx._internals import size_in_example
from tgx._ops.csr import Csr, index_dtype, sort_rows
from tgx._ops.dispatch import needs_plain_torch
from tgx._ops.patches import reference
from tgx._ops.patches.edge_weights import Gradients, Kernels
from tgx._ops.patches.routes import ROUTES
from tgx._ops.patches.row_blocks import Neighbours
from tgx._ops.sparse.features import matmul, to_dense

EDGE_COST = 8  # of a multiplication along an edge, against one in a dense product


def patch_conv(
    x: Tensor, g: Tensor, kernels: Kernels, source: Tensor, target: Tensor, num_targets: int,
    mean: bool = False, root: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """y_i = Σ_k Σ_{e: target(e) = i} w[e, k] x[source(e)] g[:, k] + x_i root, in float32 or float64.

    ``x`` is ``[sources, in]``, dense or sparse; ``g`` is ``[in, kernels, out]``; ``root`` is ``[in, out]``.
    ``mean`` divides the sum by the node's degree. With ``mu`` and ``scale`` of shape
    ``[in, out, kernels, coordinates]``, each entry of g has its own Gaussian.
    """
    u, mu, scale, period = kernels
    sources, (width, count, out) = x.size(0), g.shape
    row, col, num_rows, features, mix, own = target, source, num_targets, x, None, None
    with torch.autocast(x.device.type, enabled=False):
        if mu is not None and scale is not None and mu.dim() == 4:
            route, features, mix = "separate", to_dense(x), g.mT
            mu, scale = mu.flatten(0, 2), scale.flatten(0, 2)
        elif x.layout == torch.strided and not _mixing_first_is_cheaper(
            sources, num_targets, u.size(0), width, out
        ):
            route, mix = "gather", g.transpose(0, 1).flatten(0, 1)
        else:
            route, row, col, num_rows = "spread", source, target, sources
            joined = g if root is None else torch.cat([g, root.unsqueeze(1)], dim=1)  # one pass over a wide x
            mixed = matmul(x, joined.flatten(1)).view(sources, joined.size(1), out)
            features, own = mixed[:, :count], None if root is None else mixed[:, count]
        if root is not None and own is None:
            own = matmul(x, root)
    graph = _group(row, col, num_rows, sources + num_targets)
    if needs_plain_torch():
        y = _formula((features, mix, u, mu, scale), Neighbours(*graph), period, route, num_targets)
    else:
        y = _convolve(features, mix, u, mu, scale, *graph, list(period), route, num_targets)
    if mean:
        degree = target.new_zeros(num_targets).scatter_add_(0, target, torch.ones_like(target))
        y = y / degree.clamp(min=1).unsqueeze(1)
    return y if own is None else y + own


def _mixing_first_is_cheaper(sources: int, targets: int, edges: int, width: int, out: int) -> bool:
    """By a margin, because the mixed features are held for all sources at once."""
    # Both routes are right, so an exported program keeps its example's choice and refuses no other graph.
    sources, targets, edges = map(size_in_example, (sources, targets, edges))
    mixing = (sources * width + EDGE_COST * edges) * out
    return sources < edges and 5 * mixing < 4 * (targets * out + EDGE_COST * edges) * width


@torch.library.custom_op("tgx::group_edges", mutates_args=())
def _group(row: Tensor, col: Tensor, num_rows: int, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    dtype = index_dtype(row.size(0) + num_nodes)
    rowptr, order = sort_rows(row, num_rows, dtype)
    return rowptr, col.to(dtype).index_select(0, order), order


@_group.register_fake
def _(row: Tensor, col: Tensor, num_rows: int, num_nodes: int) -> tuple[Tensor, ...]:
    dtype = index_dtype(row.size(0) + num_nodes)
    return tuple(row.new_empty(size, dtype=dtype) for size in (num_rows + 1, row.size(0), row.size(0)))


def _contiguous(*tensors: Tensor | None) -> list[Any]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]


def _new_output(x: Tensor, g: Tensor | None, *others: Any) -> Tensor:
    return x.new_zeros(others[-1], x.size(2) if g is None else g.size(1))


def _new_gradients(inputs: Sequence[Any], needs: Sequence[bool]) -> list[Tensor]:
    """Zeros for each input that needs a gradient, and an empty tensor for the others."""
    return [inputs[0].new_zeros(inputs[i].shape if needed else 0) for i, needed in enumerate(needs)]


@torch.library.custom_op("tgx::patch_conv", mutates_args=())
def _convolve(
    x: Tensor, g: Tensor | None, u: Tensor, mu: Tensor | None, scale: Tensor | None,
    rowptr: Tensor, col: Tensor, order: Tensor, period: Sequence[float], route: str, num_targets: int,
) -> Tensor:  # fmt: skip
    y = _new_output(x, g, num_targets)
    if col.numel() and x.numel() and y.numel():
        features, mix, *kernels = _contiguous(x, g, u, mu, scale)
        with torch.autocast(x.device.type, enabled=False):
            ROUTES[route][0](
                Neighbours(rowptr, col, order), Kernels._make([*kernels, period]), features, mix, y
            )
    return y


@torch.library.custom_op("tgx::patch_conv_backward", mutates_args=())
def _backward(
    grad: Tensor, x: Tensor, g: Tensor | None, u: Tensor, mu: Tensor | None, scale: Tensor | None,
    rowptr: Tensor, col: Tensor, order: Tensor, period: Sequence[float], route: str, needs: Sequence[bool],
) -> list[Tensor]:  # fmt: skip
    grads = _new_gradients((x, g, u, mu, scale), needs)
    if col.numel() and x.numel() and grad.numel():
        features, mix, pulled, *kernels = _contiguous(x, g, grad, u, mu, scale)
        grad_x, grad_g, *into = (
            tensor if needed else None for tensor, needed in zip(grads, needs, strict=True)
        )
        with torch.autocast(x.device.type, enabled=False):
            ROUTES[route][1](
                Neighbours(rowptr, col, order), Kernels._make([*kernels, period]), features, mix, pulled,
                grad_x, grad_g, Gradients(*into) if any(needs[2:]) else None,
            )  # fmt: skip
    return grads


_convolve.register_fake(_new_output)
_backward.register_fake(lambda grad, *inputs: _new_gradients(inputs, inputs[-1]))


def _save_inputs(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    *tensors, ctx.period, ctx.route, _ = inputs
    ctx.save_for_backward(*tensors)


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    saved, needs = ctx.saved_tensors, ctx.needs_input_grad[:5]
    if torch.is_grad_enabled():
        warn(
            "tgx's patch kernels give first derivatives only: create_graph=True runs a slower formula",
            stacklevel=1,
        )
        # Aliases, so that the derivatives are partial even if x was itself computed from u.
        inputs = [None if tensor is None else tensor.view_as(tensor) for tensor in saved[:5]]
        y = _formula(inputs, Neighbours(*saved[5:]), ctx.period, ctx.route, len(grad))
        wanted: list[Any] = [tensor for tensor, needed in zip(inputs, needs, strict=True) if needed]
        found = iter(torch.autograd.grad(y, wanted, grad, create_graph=True))
        return *(next(found) if needed else None for needed in needs), *[None] * 6
    gaussians = saved[3] is not None and any(needs[2:])  # the kernels find these two gradients together
    grads = _backward(grad, *saved, ctx.period, ctx.route, [*needs[:3], gaussians, gaussians])
    return *(tensor if needed else None for tensor, needed in zip(grads, needs, strict=True)), *[None] * 6


def _formula(
    inputs: Sequence[Any], graph: Neighbours, period: Sequence[float], route: str, num_targets: int
) -> Tensor:
    """The convolution in ops that autograd can differentiate any number of times."""
    x, g, u, mu, scale = inputs
    row, col, w = Csr(*graph).rows(), graph.col, u[graph.order]
    w = w if mu is None else reference.gaussian_weights(w, mu, scale, period)
    with torch.autocast(x.device.type, enabled=False):
        if route == "spread":
            return reference.sum_messages(x, w, row, col, num_targets)
        if route == "gather":
            mixed = torch.einsum("jc,kco->jko", x, g.unflatten(0, (w.size(1), -1)))
            return reference.sum_messages(mixed, w, col, row, num_targets)
        maps = (w.reshape(-1, *g.shape) * g).sum(3)
        return x.new_zeros(num_targets, g.size(1)).index_add(0, row, torch.einsum("ei,eio->eo", x[col], maps))


_convolve.register_autograd(_differentiate, setup_context=_save_inputs)
