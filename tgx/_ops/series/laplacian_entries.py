"""The formulas of the Laplacians, in standard operators that TorchScript and ONNX take too."""

import torch
from torch import Tensor

SYMMETRY_TOLERANCE = 1e-6  # weights computed once in each direction may differ by float32 rounding


def check_normalization(normalization: str | None) -> None:
    if normalization not in ("sym", "rw", None):
        raise ValueError(f"normalization must be 'sym', 'rw' or None, got {normalization!r}")


def without_loops(edge_index: Tensor, weight: Tensor | None, dtype: torch.dtype = torch.float64) -> Tensor:
    """The weights, with 0 on loops. ``dtype`` is for a graph that has none."""
    joins_two = edge_index[0] != edge_index[1]
    return joins_two.to(dtype) if weight is None else weight * joins_two.to(weight.dtype)


def sum_at(nodes: Tensor, values: Tensor, num_nodes: int) -> Tensor:
    return values.new_zeros([num_nodes]).scatter_add(0, nodes, values)


def degrees_of(edge_index: Tensor, weight: Tensor | None, num_nodes: int) -> Tensor:
    """``[nodes, 2]``: the weights out of each node and into it, less loops."""
    weight = without_loops(edge_index, weight)
    return torch.stack([sum_at(end, weight, num_nodes) for end in edge_index.unbind()], dim=1)


def edge_counts(edge_index: Tensor, weight: Tensor | None, num_nodes: int) -> tuple[Tensor, Tensor]:
    """The edges into each node and out of it, less loops and edges of weight 0."""
    is_there = None if weight is None else (weight.reshape(-1) != 0).float()
    counts = without_loops(edge_index, is_there, torch.float32)
    return sum_at(edge_index[1], counts, num_nodes), sum_at(edge_index[0], counts, num_nodes)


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
        if mass is None:
            return -weight, degree
        return -weight / mass.index_select(0, target), degree / mass
    loop = 1.0 if self_loops else 0.0
    leaving = _power(degree + loop, -1.0 if normalization == "rw" else -0.5)
    diagonal = leaving
    if normalization == "sym":
        arriving = leaving
        if in_degree is not None:
            # Degrees that agree to five digits count as one, so undirected graphs keep PyG's gradients too.
            differs = 100_000 * (in_degree - degree).abs() > degree
            arriving = _power(torch.where(differs, in_degree.abs(), degree) + loop, -0.5)
        weight, diagonal = weight * arriving.index_select(0, target), leaving * arriving
    return weight * (-leaving).index_select(0, source), 1 - loop * diagonal


def default_bounds(
    value: Tensor, diagonal: Tensor, source: Tensor, graph: Tensor, num_graphs: int, is_normalized: bool
) -> Tensor:
    """PyG's λ_max, twice the largest entry, for each graph.

    Without negative weights that is Gershgorin's bound, or 2 if L is normalised. It is also 2 for a graph
    with no edges, where any bound serves.
    """
    entries = torch.cat([torch.ones_like(diagonal) if is_normalized else diagonal, value])
    graphs = torch.cat([graph, graph.index_select(0, source)])
    largest = diagonal.new_zeros([num_graphs]).scatter_reduce(0, graphs, entries, "amax")
    return 2 * torch.where(largest > 0, largest, torch.ones_like(largest))


def scaled_entries(
    edge_index: Tensor,
    weight: Tensor | None,
    num_nodes: int,
    normalization: str | None,
    lambda_max: Tensor | None,
    batch: Tensor | None,
    self_loops: bool,
    mass: Tensor | None,
    degree: Tensor | None,
    source_degrees: bool,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor]:
    """The entries and the diagonal of S = 2L / λ_max - I, from the arguments of ``Laplacian``, unchecked."""
    weights = without_loops(edge_index, None if weight is None else weight.reshape(-1).to(dtype), dtype)
    in_degree = sum_at(edge_index[1], weights, num_nodes)
    if degree is not None:
        both = degree.reshape(num_nodes, -1).to(dtype)
        degree, in_degree = both[:, 0], torch.where(both[:, -1] > 0, both[:, -1], in_degree)
    if mass is not None:
        mass, normalization = mass.reshape(-1).to(dtype), None
    value, diagonal = laplacian_entries(
        edge_index,
        weights,
        num_nodes,
        normalization,
        self_loops,
        mass,
        degree,
        None if source_degrees else in_degree,
    )
    graph = edge_index.new_zeros([num_nodes]) if batch is None else batch.reshape(-1).long()
    if lambda_max is not None:
        bounds = lambda_max.reshape(-1).to(dtype)
        graph = torch.minimum(graph, torch.ones_like(bounds).sum().long() - 1)  # one bound may serve all
    elif normalization is None or weight is not None:
        bounds = default_bounds(value, diagonal, edge_index[0], graph, num_nodes, normalization is not None)
    else:
        return value, diagonal - 1
    scale = 2 / bounds.index_select(0, graph)
    return value * scale.index_select(0, edge_index[0]), diagonal * scale - 1


def _power(degree: Tensor, exponent: float) -> Tensor:
    """0 at degree 0. Masking before the power as well as after it keeps the gradient finite there."""
    connected = degree != 0
    return torch.where(connected, degree, torch.ones_like(degree)).pow(exponent) * connected.to(degree.dtype)
