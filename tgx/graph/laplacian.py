from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from tgx._migrations.layers import pickled_laplacian
from tgx._ops.chebyshev import Operator
from tgx._ops.csr import Csr
from tgx._ops.devices import float64_device
from tgx._ops.dispatch import check_may_wait, choose_path, is_eager, is_portable, widened_dtype
from tgx._ops.series import compiled
from tgx._ops.series.laplacian_entries import (
    check_normalization,
    default_bounds,
    degrees_of,
    edge_counts,
    laplacian_entries,
    scaled_entries,
)
from tgx._ops.series.rounding import may_need_float64
from tgx.graph.edges import MAX_NODES, check_indices, check_length, count_nodes, edge_list
from tgx.graph.movable import Movable
from tgx.graph.pattern import Survey, group_entries, laplacian_pattern, survey_graph, warn_of_direction


class Laplacian(Movable):
    """A graph Laplacian L, prepared for the spectral layers, which take it in place of ``edge_index``.

    L is PyG's ``get_laplacian``: loops are dropped, duplicate edges add up, and degrees are summed at the
    edges' sources. On a directed graph, every layer but ``ChebConv`` normalises an edge by its source's
    out-degree and its target's in-degree instead. Filters act on 2L / λ_max. The object is a snapshot: later
    changes to its inputs do not reach it, though gradients flow back to them.

    Args:
        edge_index: ``[2, edges]`` indices, an ``EdgeIndex``, or a sparse transposed adjacency.
        edge_weight: ``[edges]`` weights. Under ``"sym"`` no node's may sum to less than 0.
        num_nodes: By default what the other arguments imply, else the largest index + 1.
        normalization: ``"sym"`` for I - D^-½ A D^-½, ``"rw"`` for I - A D⁻¹, None for D - A.
        lambda_max: An upper bound on the eigenvalues, one for all graphs or one for each. By default 2 if
            normalised, else twice the largest diagonal entry of each graph.
        batch: ``[nodes]``, the graph of each node.
        self_loops: Give each node a loop of weight 1 before normalising.
        mass: ``[nodes]`` positive masses M. They take the place of the normalisation: L is M⁻¹(D - A).
        degree: For a sampled subgraph: the degrees in the whole graph, as ``LaplacianDegree`` gives them,
            ``[nodes]`` or, out and in, ``[nodes, 2]``. Each edge then keeps its entry of the whole graph's L.

    Attributes:
        num_nodes, normalization: As above; the normalisation is None with ``mass``.
        lambda_max: The float64 bounds in use, ``[graphs]``, or ``[1]`` if all graphs share one.
            Compiled code pads the bounds that it finds for a batch to ``[nodes]``.

    >>> path = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    >>> Laplacian(path, normalization=None).lambda_max.tolist()
    [4.0]
    """

    _arguments: tuple[Any, ...] | None = None  # in place of the operators, while a tracer is at work

    def __init__(
        self,
        edge_index: Tensor | SparseTensor,
        edge_weight: Tensor | None = None,
        num_nodes: int | None = None,
        normalization: str | None = "sym",
        lambda_max: Tensor | Sequence[float] | float | None = None,
        batch: Tensor | None = None,
        self_loops: bool = False,
        mass: Tensor | None = None,
        *,
        degree: Tensor | None = None,
    ) -> None:
        check_normalization(normalization)
        if degree is not None and lambda_max is None and (normalization is None or mass is not None):
            raise ValueError("an unnormalised subgraph needs the whole graph's lambda_max beside its degree")
        if mass is not None and normalization == "rw":
            raise ValueError("mass takes the place of a normalisation, so it cannot be combined with 'rw'")
        edge_index, edge_weight, sizes = edge_list(edge_index, edge_weight, "edge_weight")
        self.normalization = normalization if mass is None else None
        if is_portable():
            self.num_nodes = _traced_count(edge_index, num_nodes, batch, mass, degree)
            bound = lambda_max if isinstance(lambda_max, Tensor) else _float64(lambda_max, edge_index)
            self._arguments = (
                edge_index,
                edge_weight,
                self.num_nodes,
                normalization,
                bound,
                batch,
                self_loops,
                mass,
                degree,
            )
            self._lacks_batch = bound is None and self.normalization is None and batch is None
            return
        device = edge_index.device
        edge_index = edge_index.to(float64_device(device))
        batch = batch if batch is None or edge_index.device == device else batch.to(edge_index.device)
        self.num_nodes = count_nodes(edge_index, num_nodes, sizes, batch=batch, mass=mass, degree=degree)
        self._num_edges = edge_index.size(1)
        check_length(edge_weight, "edge_weight", self._num_edges, "edges")
        check_length(batch, "batch", self.num_nodes, "nodes")
        check_length(mass, "mass", self.num_nodes, "nodes")
        in_and_out = degree is not None and degree.shape[1:] == (2,)
        check_length(None if in_and_out else degree, "degree", self.num_nodes, "nodes")
        # Entries are kept in float64, so that one Laplacian serves features of every dtype.
        weight, bound, mass, degree = (
            _float64(given, edge_index) for given in (edge_weight, lambda_max, mass, degree)
        )

        checked: list[Any] = [
            None if each is None else each.detach() for each in (weight, bound, mass, degree)
        ]
        survey, takes_roots = None, self.normalization == "sym"
        if is_eager(edge_index, *checked, batch):
            check_may_wait(edge_index, "tgx.graph.Laplacian")
            survey = survey_graph(edge_index, *checked, self.num_nodes, takes_roots, batch)  # type: ignore[call-arg]
        # The common case, a normalised L with λ_max = 2, makes the diagonal of S = 2L / λ_max - I vanish.
        # A negative weight may raise that bound, and a compiler must allow for one.
        is_signed = weight is not None and (survey is None or survey.is_signed)
        has_diagonal = self.normalization is None or bound is not None or bool(self_loops) or is_signed
        if survey is None:
            *pattern, symmetric = laplacian_pattern(
                edge_index, *checked, self.num_nodes, has_diagonal, takes_roots
            )
        else:
            pattern = group_entries(edge_index, self.num_nodes, has_diagonal)
            symmetric = torch.tensor(survey.is_bounded, device="cpu")
        rowptr, col, order, rowptr_t, col_t, order_t = pattern
        degree, in_degree = degree.view(-1, 2).unbind(1) if in_and_out else (degree, None)  # type: ignore[union-attr]
        graph = edge_index, weight, self.num_nodes, self.normalization, self_loops, mass, degree
        value, diagonal = laplacian_entries(*graph)
        if bound is not None:
            self.lambda_max = bound.clone()
        elif self.normalization is None or is_signed:
            graphs = _graphs_of(batch, survey, edge_index, self.num_nodes)
            self.lambda_max = default_bounds(
                value, diagonal, edge_index[0], *graphs, self.normalization is not None
            )
        else:
            self.lambda_max = value.new_full((1,), 2.0)
        self._lacks_batch = bound is None and self.normalization is None and batch is None
        self._order, self._has_diagonal = order, has_diagonal

        def operator(value: Tensor, diagonal: Tensor) -> Operator:
            if has_diagonal:
                scale = 2 / _at_nodes(self.lambda_max, batch, survey, self.num_nodes)
                value = torch.cat([value * scale.index_select(0, edge_index[0]), diagonal * scale - 1])
            return Operator(
                Csr(rowptr, col, value.index_select(0, order)),
                Csr(rowptr_t, col_t, value.index_select(0, order_t)),
                symmetric if bound is None else torch.zeros_like(symmetric),
            )

        self._operator, self._directed = operator(value, diagonal), None
        if self.normalization == "sym" and (survey is None or not survey.is_bounded):
            if in_degree is None:
                in_degree = degrees_of(edge_index, weight, self.num_nodes)[:, 1]
                in_degree = in_degree if degree is None else degree.where(degree > 0, in_degree)
            self._directed = operator(*laplacian_entries(*graph, in_degree))
        if edge_index.device != device:
            vars(self).update(vars(self.to(device)))

    @property
    def device(self) -> torch.device:
        return (self._operator.matrix.value if self._arguments is None else self._arguments[0]).device

    def _map(self, move: Callable[[Tensor], Tensor]) -> Self:
        moved = copy(self)
        moved._operator, moved._directed = (
            self._operator.map(move),
            self._directed and self._directed.map(move),
        )
        moved._order, moved.lambda_max = move(self._order), move(self.lambda_max)
        return moved

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        pickled_laplacian(attributes)
        vars(self).update(attributes)

    def _operator_of(self, source_degrees: bool) -> Operator:
        return self._operator if source_degrees or self._directed is None else self._directed

    def _edges(self, source_degrees: bool, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        """S as the caller's edges in the caller's order, their entries (0 on loops), and its diagonal."""
        if self._arguments is not None:
            return self._arguments[0], *scaled_entries(*self._arguments, source_degrees, dtype)  # type: ignore[call-arg]
        matrix = self._operator_of(source_degrees).matrix
        if not isinstance(matrix, Csr):
            raise ValueError(
                "explainers, message hooks and torch.func need each edge, but a rank of a partitioned "
                "Laplacian has only its own: use a Laplacian of the whole graph"
            )
        place, count = self._order.argsort(), self._num_edges
        edge_index = torch.stack([matrix.col, matrix.rows()]).long()[:, place[:count]]
        value = matrix.value[place].to(dtype)
        return (
            edge_index,
            value[:count],
            value[count:] if len(value) > count else value.new_zeros(self.num_nodes),
        )

    def _edge_counts(self) -> tuple[Tensor, Tensor]:
        """For each node, the edges into it and out of it, less loops and edges of weight 0."""
        if self._arguments is not None:
            return edge_counts(*self._arguments[:3])
        matrix = self._operator_of(source_degrees=False).matrix
        assert isinstance(matrix, Csr)
        return edge_counts(torch.stack([matrix.col, matrix.rows()]).long(), matrix.value, self.num_nodes)

    def __repr__(self) -> str:
        return (
            f"Laplacian(num_nodes={self.num_nodes}, num_edges={self._num_edges}, "
            f"normalization={self.normalization})"
        )


def quick_laplacian(
    x: Tensor, num_nodes: int, terms: int, source_degrees: bool, edge_index: Tensor,
    edge_weight: Tensor | None, normalization: str | None = "sym", lambda_max: Any = None,
    batch: Tensor | None = None,
) -> Laplacian | None:  # fmt: skip
    """The one operator that a fused series of x needs, from one call of the engine or a few launches.

    None leaves anything unusual or faulty to ``Laplacian``, as well as whatever needs a gradient.
    """
    if (
        edge_index is None
        or not is_eager(edge_index)
        or (path := choose_path(device := x.device)) == "reference"
    ):
        return None
    if type(lambda_max) in (int, float):
        lambda_max = torch.full((), lambda_max, dtype=torch.float64, device=device)
    if not is_eager(edge_index, edge_weight, lambda_max, batch) or edge_index.device != device:
        return None
    if edge_index.dtype != torch.int64 or edge_index.dim() != 2 or len(edge_index) != 2:
        return None
    for values, shape in (edge_weight, edge_index.shape[1:]), (lambda_max, None):
        if values is not None and (
            values.dtype not in (torch.float32, torch.float64)
            or values.device != device
            or shape not in (None, values.shape)
            or (values.requires_grad and torch.is_grad_enabled())
        ):
            return None
    if batch is not None and (
        batch.dtype != torch.int64 or batch.device != device or batch.shape != (num_nodes,)
    ):
        return None
    dtype = torch.float64 if x.dtype == torch.float32 and may_need_float64(terms) else widened_dtype(x)
    graph = edge_index, edge_weight, num_nodes, normalization, source_degrees, lambda_max, batch, dtype
    if path == "cpu":
        found = compiled.scaled_laplacian(*graph)
    else:
        from tgx._ops.series import gpu

        check_may_wait(edge_index, "tgx.graph.Laplacian")
        found = gpu.scaled_laplacian(*graph, terms)
    if found is None:
        return None
    laplacian = object.__new__(Laplacian)
    (laplacian._operator, is_undirected), laplacian._directed = found, None
    if not is_undirected:
        warn_of_direction()
    return laplacian


def _float64(values: Tensor | Sequence[float] | float | None, like: Tensor) -> Tensor | None:
    if isinstance(values, Tensor):
        return values.to(like.device).double().flatten()
    if type(values) in (int, float):  # a copy from the host would wait
        return torch.full((1,), values, dtype=torch.float64, device=like.device)  # type: ignore[arg-type]
    return (
        None if values is None else torch.as_tensor(values, dtype=torch.float64, device=like.device).flatten()
    )


def _traced_count(edge_index: Tensor, num_nodes: int | None, *per_node: Tensor | None) -> Any:
    given = [each.size(0) for each in per_node if each is not None]
    return num_nodes if num_nodes is not None else given[0] if given else edge_index.max() + 1


def _graphs_of(
    batch: Tensor | None, survey: Survey | None, like: Tensor, num_nodes: int
) -> tuple[Tensor, int]:
    """Each node's graph, and the number of graphs."""
    if batch is None or batch.numel() == 0:
        return like.new_zeros(num_nodes), 1
    if survey is None:  # the number is in the data, so leave room for one graph a node
        return batch.flatten().long(), num_nodes
    check_indices(survey.batch, min(count := int(survey.batch[1]) + 1, MAX_NODES), "batch", "graphs")
    return batch.flatten().long(), count


def _at_nodes(bounds: Tensor, batch: Tensor | None, survey: Survey | None, num_nodes: int) -> Tensor:
    if bounds.size(0) == 1:
        return bounds.expand(num_nodes)
    if batch is None:
        raise ValueError(
            f"lambda_max has {bounds.size(0)} values, so it needs batch to give each node's graph"
        )
    if survey is not None:  # compiled indexing has bounds checks of its own
        check_indices(survey.batch, bounds.size(0), "batch", "values of lambda_max")
    return bounds.index_select(0, batch.flatten().long())
