"""The formulas of the Laplacians."""

import torch
from torch import Tensor


def check_normalization(normalization: str | None) -> None:
    if normalization not in ("sym", "rw", None):
        raise ValueError(f"normalization must be 'sym', 'rw' or None, got {normalization!r}")


def laplacian_entries(
    edge_index: Tensor,
    weight: Tensor | None,
    num_nodes: int,
    normalization: str | None,
    self_loops: bool,
    mass: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """The entry L[target, source] of each edge, and the diagonal of L."""
    source, target = edge_index[0], edge_index[1]
    weight = (source != target).double() if weight is None else weight * (source != target)
    degree = weight.new_zeros(num_nodes).scatter_add(0, source, weight)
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
