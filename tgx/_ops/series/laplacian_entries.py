"""The formulas of the Laplacians."""

import torch
from torch import Tensor

SAME_DEGREE = 100_000  # two degrees agree to one part in this many. A compiler would trace a float twice


def check_normalization(normalization: str | None) -> None:
    if normalization not in ("sym", "rw", None):
        raise ValueError(f"normalization must be 'sym', 'rw' or None, got {normalization!r}")


def without_loops(edge_index: Tensor, weight: Tensor | None) -> Tensor:
    """The float64 weights, with 0 on loops."""
    joins_two = edge_index[0] != edge_index[1]
    return joins_two.double() if weight is None else weight * joins_two


def sum_at(nodes: Tensor, values: Tensor, num_nodes: int) -> Tensor:
    return values.new_zeros(num_nodes).scatter_add(0, nodes, values)


def degrees_of(edge_index: Tensor, weight: Tensor | None, num_nodes: int) -> Tensor:
    """``[nodes, 2]``: the weights out of each node and into it, less loops."""
    weight = without_loops(edge_index, weight)
    return torch.stack([sum_at(end, weight, num_nodes) for end in edge_index.unbind()], dim=1)


def laplacian_entries(
    edge_index: Tensor,
    weight: Tensor | None,
    num_nodes: int,
    normalization: str | None,
    self_loops: bool,
    mass: Tensor | None,
    degree: Tensor | None = None,
    in_degree: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The entry L[target, source] of each edge, and the diagonal of L.

    ``degree`` is summed at the sources. PyG's ``"sym"`` divides by it at both ends of an edge, so a node with
    no edge out hears nothing. An ``in_degree`` takes its place at the targets.
    """
    source, target = edge_index[0], edge_index[1]
    weight = without_loops(edge_index, weight)
    if degree is None:
        degree = sum_at(source, weight, num_nodes)
    if normalization is None:  # loops cancel in D - A
        return (-weight, degree) if mass is None else (-weight / mass.index_select(0, target), degree / mass)
    loop = float(bool(self_loops))
    if normalization == "rw":
        leaving = diagonal = _power(degree + loop, -1)
    else:
        leaving = arriving = _power(degree + loop, -0.5)
        if in_degree is not None:
            # Degrees that differ by rounding count as one, so an undirected graph keeps PyG's gradients too.
            differs = SAME_DEGREE * (in_degree - degree).abs() > degree
            arriving = _power(in_degree.where(differs, degree) + loop, -0.5)
        weight, diagonal = weight * arriving.index_select(0, target), leaving * arriving
    return weight * (-leaving).index_select(0, source), 1 - loop * diagonal


def _power(degree: Tensor, exponent: float) -> Tensor:
    """0 at degree 0. Masking before the power as well as after it keeps the gradient finite there."""
    connected = degree > 0
    return degree.where(connected, 1).pow(exponent) * connected
