"""The part of building a Laplacian that depends on the data: checks, sorting and the symmetry test.

For a compiler it is one custom op, whose outputs' shapes follow from its inputs' shapes.
"""

import math
from typing import Any, NamedTuple
from warnings import warn

import torch
from torch import Tensor

from tgx._ops.csr import group_edges, index_dtype
from tgx._ops.dispatch import WAITS
from tgx._ops.series.laplacian_entries import SYMMETRY_TOLERANCE, degrees_of
from tgx._ops.series.rounding import probe
from tgx.graph.edges import check_indices, check_positive, extremes


class Survey(NamedTuple):
    is_signed: bool  # a weight is negative
    is_bounded: bool  # A is symmetric and not negative
    batch: list[float]  # its extremes


def survey_graph(
    edge_index: Tensor, weight: Tensor | None, lambda_max: Tensor | None, mass: Tensor | None,
    degree: Tensor | None, num_nodes: int, takes_roots: bool, batch: Tensor | None = None,
) -> Survey:  # fmt: skip
    """Check the values, with one wait for the device."""
    # A sample's edges run one way by design, and given degrees vouch for no bound on the spectrum.
    symmetry, rows = None, max(num_nodes, 1)
    if degree is None:
        symmetry = is_symmetric(edge_index.clamp(0, rows - 1), weight, rows).long()
    ends, weights, bounds, masses, degrees, graphs, symmetric = extremes(
        edge_index, weight, lambda_max, mass, degree, batch, symmetry
    )
    check_indices(ends, num_nodes, "edge_index")
    is_signed = check_weights(edge_index, weight, weights, num_nodes, takes_roots and degree is None)
    check_positive(bounds, "lambda_max")
    check_positive(masses, "mass")
    check_positive(degrees, "degree", allow_zero=True)
    if not all(symmetric):
        warn_of_direction()
    return Survey(is_signed, any(symmetric) and not is_signed, graphs)


def group_entries(edge_index: Tensor, num_nodes: int, diagonal: bool) -> list[Tensor]:
    """``rowptr``, ``col`` and ``order`` by target, and the same by source.

    ``order`` gives each entry's place among the edges, which the diagonal follows if it is asked for.
    """
    entries = edge_index
    if diagonal:
        entries = torch.cat([entries, torch.arange(num_nodes, device=entries.device).expand(2, -1)], dim=1)
    source, target = entries
    return [
        *group_edges(target, source, num_nodes, num_nodes),
        *group_edges(source, target, num_nodes, num_nodes),
    ]


@torch.library.custom_op("tgx::laplacian_pattern", mutates_args=(), **WAITS)
def laplacian_pattern(
    edge_index: Tensor,
    weight: Tensor | None,
    lambda_max: Tensor | None,
    mass: Tensor | None,
    degree: Tensor | None,
    num_nodes: int,
    diagonal: bool,
    takes_roots: bool,
) -> list[Tensor]:
    """``group_entries``, and then the survey's ``is_bounded``."""
    survey = survey_graph(edge_index, weight, lambda_max, mass, degree, num_nodes, takes_roots)
    return [*group_entries(edge_index, num_nodes, diagonal), torch.tensor(survey.is_bounded, device="cpu")]


@laplacian_pattern.register_fake
def _(
    edge_index: Tensor,
    weight: Any,
    lambda_max: Any,
    mass: Any,
    degree: Any,
    num_nodes: int,
    diagonal: bool,
    takes_roots: bool,
) -> list[Tensor]:
    entries = edge_index.size(1) + (num_nodes if diagonal else 0)
    parts = (num_nodes + 1, index_dtype(entries)), (entries, torch.int32), (entries, index_dtype(entries))
    pattern = [edge_index.new_empty(size, dtype=dtype) for size, dtype in parts * 2]
    return [*pattern, torch.empty((), dtype=torch.bool, device="cpu")]


def check_weights(
    edge_index: Tensor, weight: Tensor | None, ends: list[float], num_nodes: int, takes_roots: bool
) -> bool:
    """Whether any weight is negative, given their ``extremes``. With ``takes_roots`` a degree may not be."""
    if weight is None or not ends:
        return False
    low, high = ends
    if not math.isfinite(low + high):
        raise ValueError(f"edge_weight must be finite, got {high if math.isfinite(low) else low:g}")
    if low < 0 and takes_roots:
        least, node = degrees_of(edge_index, weight.flatten(), num_nodes)[:, 0].min(0)
        if least < 0:
            raise ValueError(
                f"edge_weight must sum to 0 or more at each node, whose square root normalises it, but got "
                f"{low:g}, and node {int(node)} has the degree {float(least):g}"
            )
    return low < 0


def warn_of_direction() -> None:
    warn(
        "the graph is directed: its messages follow the edges, but the result is a spectral filter only "
        "after torch_geometric.utils.to_undirected. For a sampled subgraph, pass "
        "Laplacian(..., degree=batch.degree), with the degrees from tgx.transforms.LaplacianDegree",
        stacklevel=1,
    )


def is_symmetric(edge_index: Tensor, weight: Tensor | None, num_nodes: int) -> Tensor:
    """Freivalds' test, A v = Aᵀ v for a random v, which needs no sorting and no merging of duplicates."""
    vector = probe(num_nodes, edge_index.new_empty(0, dtype=torch.float64))
    sums = []
    for row, col in (edge_index[1], edge_index[0]), (edge_index[0], edge_index[1]):
        terms = vector.index_select(0, col)
        sums.append(
            torch.zeros_like(vector).scatter_add_(0, row, terms if weight is None else terms * weight)
        )
    return agree(*sums)


def agree(first: Tensor, second: Tensor) -> Tensor:
    return ((first - second).abs() <= SYMMETRY_TOLERANCE * first.abs()).all()
