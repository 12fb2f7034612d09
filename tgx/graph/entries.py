"""The formulas of the Laplacians."""

import torch
from torch import Tensor


def check_normalization(normalization: str | None) -> None:
    if normalization not in ("sym", "rw", None):
        raise ValueError(f"normalization must be 'sym', 'rw' or None, got {normalization!r}")


def without_loops(edge_index: Tensor, weight: Tensor | None) -> Tensor:
    """The float64 weights, with 0 on loops."""
    joins_two = edge_index[0] != edge_index[1]
    return joins_two.double() if weight is None else weight * joins_two


def sum_at(nodes: Tensor, values: Tensor, num_nodes: int) -> Tensor:
    return values.new_zeros(num_nodes).scatter_add(0, nodes, values)


def laplacian_entries(
    edge_index: Tensor,
    weight: Tensor | None,
    num_nodes: int,
    normalization: str | None,
    self_loops: bool,
    mass: Tensor | None,
    degree: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The entry L[target, source] of each edge, and the diagonal of L."""
    source, target = edge_index[0], edge_index[1]
    weight = without_loops(edge_index, weight)
    if degree is None:
        degree = sum_at(source, weight, num_nodes)
    if normalization is None:  # loops cancel in D - A
        return (-weight, degree) if mass is None else (-weight / mass.index_select(0, target), degree / mass)
    if self_loops:
        degree = degree + 1
    # Masking before the power as well as after it keeps the gradient finite at degree 0.
    connected = degree > 0
    factor = degree.where(connected, 1).pow(-0.5 if normalization == "sym" else -1) * connected
    value = weight * (-factor).index_select(0, source)
    if normalization == "sym":
        value = value * factor.index_select(0, target)
    return value, 1 - 1 / degree if self_loops else torch.ones_like(degree)
