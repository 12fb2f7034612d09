"""The patch convolution y_i = Σ_k Σ_e w[e, k] x[source(e)] g_k and its gradients, with no autograd.

* ``gather`` makes the patches of a block of targets, and mixes them with g, ``[in, kernels · out]``.
* ``spread`` takes features that are already mixed, ``[sources, kernels, out]``.
* ``separate`` has a Gaussian for each entry of g, ``[in, out, kernels]``, and takes a few edges at a time.

The first two gather their gradients over the reversed edges, so that no sum is scattered.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tgx._ops.dispatch import choose_path, is_compiled
from tgx._ops.patches import compiled
from tgx._ops.patches.edge_weights import Gradients, Kernels
from tgx._ops.patches.gathering import Neighbours, Patches

Groups = tuple[Neighbours, Neighbours]  # by target and by source


def forward(route: str, groups: Groups, kernels: Kernels, x: Tensor, g: Any) -> Tensor:
    num_targets = groups[0].rowptr.size(0) - 1
    if is_compiled(x) and route != "separate":
        return compiled.convolve(groups[route == "spread"], kernels, x, g, num_targets)
    patches, x = make_patches(groups[0], kernels), x.contiguous()
    if route == "separate":
        return _separate(patches, x, g)
    if route == "spread":
        return patches.collect(x)
    g = g.unflatten(1, (kernels.size, -1)).transpose(0, 1).flatten(0, 1)
    y = x.new_empty(num_targets, g.size(1))
    for rows, block in patches.gather(x):
        torch.mm(block.flatten(1), g, out=y[rows])
    return y


def backward(
    route: str, groups: Groups, kernels: Kernels, x: Tensor, g: Any, grad: Tensor, needs: Sequence[bool]
) -> Sequence[Tensor | None]:
    """The gradients of x, g, u, mu and sigma, or at least those that are needed."""
    if route == "separate":
        return _separate_backward(make_patches(groups[0], kernels), x, g, grad, needs)
    if is_compiled(x):
        graph = groups[route == "spread"]
        return compiled.convolve_backward(graph, kernels, x, g, grad, [*needs, False, False])[:5]
    patches, x, grad = make_patches(groups[1], kernels), x.contiguous(), grad.contiguous()
    grad_x, grad_g = x.new_empty(x.shape) if needs[0] else None, None
    for rows, block in patches.gather(grad) if any(needs[:2]) else ():  # the gradient of the mixed features
        if grad_x is not None and g is None:
            grad_x[rows] = block
        elif grad_x is not None:
            torch.mm(block.flatten(1), g.T, out=grad_x[rows])
        if needs[1]:
            factors = x[rows].T, block.flatten(1)
            grad_g = torch.mm(*factors) if grad_g is None else grad_g.addmm_(*factors)
    if not any(needs[2:]):
        return grad_x, grad_g, None, None, None

    def mixed(rows: slice) -> Tensor:
        return x[rows] if g is None else (x[rows] @ g).view(-1, kernels.size, grad.size(1))

    return grad_x, grad_g, *patches.weight_gradients(mixed, grad, needs[2])


def make_patches(graph: Neighbours, kernels: Kernels) -> Patches:
    kernels = Kernels(*(each if each is None else each.contiguous() for each in kernels[:3]), kernels.period)  # type: ignore[arg-type, call-arg]
    if choose_path(kernels.u.device) == "triton":
        from tgx._ops.patches.gpu import TritonPatches

        return TritonPatches(graph, kernels)
    return Patches(graph, kernels)


def _separate(patches: Patches, x: Tensor, g: Tensor) -> Tensor:
    y = x.new_zeros(patches.num_rows, g.size(1))
    for target, source, weights in patches.few_edges(2 * g.numel()):
        matrices = (g.unsqueeze(2) @ weights.value.view(*g.shape, -1)).squeeze(2)
        y.index_add_(0, target, (matrices * x[source].T.unsqueeze(1)).sum(0).T)
    return y


def _separate_backward(
    patches: Patches, x: Tensor, g: Tensor, grad: Tensor, needs: Sequence[bool]
) -> Sequence[Tensor | None]:
    grad_x, grad_g, into = (
        x.new_zeros(x.shape),
        g.new_zeros(g.shape),
        Gradients.zeros(patches.kernels, needs[2]),
    )
    for target, source, weights in patches.few_edges(2 * g.numel()):
        w, pulled = weights.value.view(*g.shape, -1), grad[target].T
        outer = x[source].T.unsqueeze(1) * pulled  # [in, out, edges]
        if needs[0]:
            grad_x.index_add_(0, source, ((g.unsqueeze(2) @ w).squeeze(2) * pulled).sum(1).T)
        if needs[1]:
            grad_g += (w @ outer.unsqueeze(3)).squeeze(3)
        if any(needs[2:]):
            weights.backward((g.unsqueeze(3) * outer.unsqueeze(2)).flatten(0, 2), into)
    return grad_x, grad_g, *into
