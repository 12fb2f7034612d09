from collections.abc import Callable, Sequence
from copy import copy
from itertools import accumulate
from typing import Self

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch_geometric.typing import SparseTensor

from tgx._checks import check_count
from tgx._ops.devices import to_device
from tgx._ops.series.laplacian_entries import check_normalization
from tgx._ops.sparse.features import to_dense
from tgx.graph.coarsening import checked_batch
from tgx.graph.edges import check_indices, check_length, check_positive, count_nodes, edge_list
from tgx.graph.fourier import Blocks, cut_into_blocks, to_modes, to_nodes
from tgx.graph.laplacian import Laplacian
from tgx.graph.modes import Pencil, lowest_modes, pencil_of
from tgx.graph.movable import Movable

MAX_DEGREE_RATIO = 1e10
MAX_VALUES = 10**9  # of the vectors, which then take 8 GB


class Eigenbasis(Movable):
    """The k lowest solutions of LΦ = ΦΛ on each undirected graph, and the Fourier transform that they give.

    L is the matrix that ``Laplacian`` describes, not scaled by λ_max. It is solved once, on the CPU, in
    float64. The result is repeatable, and no gradient flows back to the weights or the masses.

    Small pieces are solved densely, and others by shift-invert Lanczos. If that does not converge, a piece of
    over 4000 nodes raises a ``ValueError``. Where k splits an eigenspace, its vectors repeat only on the same
    machine and libraries, with SciPy 1.17 or later.

    Args:
        edge_index, edge_weight, num_nodes, normalization, self_loops, mass: As for ``Laplacian``.
        k: The number of modes of each graph. A graph with fewer nodes gets zero vectors for the rest, with
            its highest eigenvalue.
        batch: ``[nodes]``, the graph of each node. Each graph gets the modes that it would get alone.

    Attributes:
        k, num_nodes: As above.
        values: The rising eigenvalues, ``[k]``, or ``[graphs, k]`` with ``batch``.
        vectors: Φ, ``[nodes, k]``. A row holds the modes of its node's graph.
        mass: The diagonal of M, ``[nodes]``, for which ΦᵀMΦ = I in each graph. It is 1 unless given; under
            ``"rw"`` it is the mean degree of the node's connected piece over the node's own.

    >>> path = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    >>> Eigenbasis(path, k=3, normalization=None).values.round(decimals=6).tolist()
    [0.0, 1.0, 3.0]
    """

    def __init__(
        self,
        edge_index: Tensor | SparseTensor,
        edge_weight: Tensor | None = None,
        num_nodes: int | None = None,
        *,
        k: int,
        normalization: str | None = "sym",
        batch: Tensor | None = None,
        self_loops: bool = False,
        mass: Tensor | None = None,
    ) -> None:
        check_count("k", k)
        check_normalization(normalization)
        if isinstance(edge_index, Laplacian):
            raise TypeError("Eigenbasis takes the arguments of a Laplacian, not one that is already built")
        edges, edge_weight, sizes = edge_list(edge_index, edge_weight, "edge_weight")
        self.k: int = int(k)
        self.num_nodes: int = count_nodes(edges, num_nodes, sizes, batch=batch, mass=mass)
        _check_graph(edges, edge_weight, self.num_nodes, normalization, mass)
        check_count("k", self.k, 1, MAX_VALUES // max(self.num_nodes, 1), f" on {self.num_nodes:,} nodes")
        normalization = normalization if mass is None else None
        device, edges = edges.device, edges.cpu()
        batch = None if batch is None else checked_batch(batch.cpu(), edges, self.num_nodes)
        graph = np.zeros(self.num_nodes, np.int64) if batch is None else batch.numpy()
        members = _members(graph)

        pencil = pencil_of(edges, edge_weight, self.num_nodes, normalization is not None, self_loops, mass)
        piece = connected_components(pencil.adjacency, directed=False)[1]
        modes = [lowest_modes(pencil, nodes, piece[nodes], self.k) for nodes in members]
        values, vectors = np.stack([own.values for own in modes]), np.empty((self.num_nodes, self.k))
        vectors[np.concatenate(members)] = np.concatenate([own.vectors for own in modes])
        metric = _metric(pencil, piece, normalization)
        if normalization == "rw" and metric.max() > MAX_DEGREE_RATIO:
            raise ValueError(
                f"a node's degree is {metric.max():.0e} times below its piece's mean, and 'rw' would "
                "magnify rounding by as much: use normalization='sym'"
            )

        def placed(array: np.ndarray) -> Tensor:
            return to_device(torch.tensor(array, device="cpu"), device)

        with torch.inference_mode(False):  # so that a basis made in it can serve training
            self.values: Tensor = placed(values[0] if batch is None else values)
            self.vectors: Tensor = placed(vectors / np.sqrt(metric)[:, None])
            self.mass: Tensor = placed(metric)
            self._whole: Tensor = placed(np.stack([own.whole for own in modes]))
            self._graph: Tensor = placed(graph)
            self._blocks: Blocks | None = cut_into_blocks(self._graph)
        self._graphs_without_whole_modes: list[int] = [i for i, own in enumerate(modes) if not own.whole[0]]

    @staticmethod
    def concatenate(bases: Sequence["Eigenbasis"]) -> "Eigenbasis":
        """The basis of a batch, with no new solve, from the list that a ``DataLoader`` returns."""
        if not bases or not all(isinstance(basis, Eigenbasis) for basis in bases):
            raise TypeError(
                f"a batch needs an Eigenbasis for each graph, got {[type(b).__name__ for b in bases]}"
            )
        if len(counts := {basis.k for basis in bases}) > 1:
            raise ValueError(f"the graphs of a batch need the same number of modes, got k={sorted(counts)}")
        joined = copy(bases[0])
        starts = list(accumulate((len(basis._whole) for basis in bases[:-1]), initial=0))
        with torch.inference_mode(False):
            joined.values = torch.cat([basis.values.view(-1, basis.k) for basis in bases])
            for name in "vectors", "mass", "_whole":
                setattr(joined, name, torch.cat([getattr(basis, name) for basis in bases]))
            joined._graph = torch.cat([basis._graph + at for basis, at in zip(bases, starts, strict=True)])
            joined._blocks = cut_into_blocks(joined._graph)
        joined.num_nodes = len(joined.mass)
        joined._graphs_without_whole_modes = [
            at + i for basis, at in zip(bases, starts, strict=True) for i in basis._graphs_without_whole_modes
        ]
        return joined

    @property
    def pair_index(self) -> Tensor:
        """``[2, nodes · k]``, from each node to each mode of its graph: the edges that an explainer masks."""
        nodes, modes = (torch.arange(size, device=self.device) for size in (self.num_nodes, self.k))
        targets = self._graph.unsqueeze(1) * self.k + modes
        return torch.stack([nodes.repeat_interleave(self.k), targets.flatten()])

    @property
    def device(self) -> torch.device:
        return self.vectors.device

    def _map(self, move: Callable[[Tensor], Tensor]) -> Self:
        moved = super()._map(move)
        if blocks := self._blocks:
            moved._blocks = blocks._replace(slot=move(blocks.slot), graph=move(blocks.graph))
        return moved

    def fourier(self, x: Tensor) -> Tensor:
        """ΦᵀM x: ``[..., nodes, channels]`` → ``[..., k, channels]``, or ``[..., graphs, k, channels]``."""
        self._check(x, "x", self.num_nodes)
        with torch.autocast(x.device.type, enabled=False):
            spectrum = self._to_modes(widened(x)).to(x.dtype)
        return spectrum if self.values.dim() == 2 else spectrum.squeeze(-3)

    def inverse_fourier(self, spectrum: Tensor) -> Tensor:
        """Φ ``spectrum``. After ``fourier`` it gives the part of x that the k modes span."""
        self._check(spectrum, "spectrum", *self.values.shape)
        wide = widened(spectrum)
        with torch.autocast(spectrum.device.type, enabled=False):
            return self._to_nodes(wide if self.values.dim() == 2 else wide.unsqueeze(-3)).to(spectrum.dtype)

    def convolve(self, f: Tensor, g: Tensor) -> Tensor:
        """f ⋆ g = Φ (ΦᵀMf ⊙ ΦᵀMg), for ``[..., nodes, channels]`` signals that broadcast."""
        self._check(f, "f", self.num_nodes)
        self._check(g, "g", self.num_nodes)
        if any(
            1 not in pair and pair[0] != pair[1] for pair in zip(f.shape[::-1], g.shape[::-1], strict=False)
        ):
            raise ValueError(f"f and g must broadcast, got {list(f.shape)} and {list(g.shape)}")
        product = self.fourier(widened(f)) * self.fourier(widened(g))
        return self.inverse_fourier(product).to(torch.promote_types(f.dtype, g.dtype))

    def _to_modes(self, x: Tensor) -> Tensor:
        return to_modes(x, self._analysis().to(x.dtype), self._blocks)

    def _to_nodes(self, spectrum: Tensor) -> Tensor:
        return to_nodes(spectrum, self.vectors.to(spectrum.dtype), self._blocks)

    def _analysis(self) -> Tensor:
        return self.vectors * self.mass.unsqueeze(1)

    def _check(self, signal: Tensor, name: str, *rows: int) -> None:
        if not isinstance(signal, Tensor):
            raise TypeError(f"{name} must be a tensor, got {type(signal).__name__}")
        if signal.shape[-1 - len(rows) : -1] != rows or not signal.is_floating_point():
            raise ValueError(
                f"{name} must be [..., {', '.join(map(str, rows))}, channels] floats for {self}, "
                f"got {list(signal.shape)} of {signal.dtype}"
            )
        if signal.device != self.device:
            raise ValueError(
                f"{name} is on {signal.device} but the eigenbasis is on {self.device}; move it with .to()"
            )

    def __repr__(self) -> str:
        return f"Eigenbasis(num_nodes={self.num_nodes}, num_graphs={len(self._whole)}, k={self.k})"


def widened(x: Tensor) -> Tensor:
    """Dense, and in float32 or better."""
    return to_dense(x).to(torch.promote_types(x.dtype, torch.float32))


def _check_graph(
    edge_index: Tensor, weight: Tensor | None, num_nodes: int, normalization: str | None, mass: Tensor | None
) -> None:
    if mass is not None and normalization == "rw":
        raise ValueError("mass takes the place of a normalisation, so it cannot be combined with 'rw'")
    check_indices(edge_index, num_nodes, "edge_index")
    check_length(weight, "edge_weight", edge_index.size(1), "edges")
    check_positive(weight, "edge_weight", allow_zero=True)
    check_length(mass, "mass", num_nodes, "nodes")
    check_positive(mass, "mass")


def _members(graph: np.ndarray) -> list[np.ndarray]:
    """The nodes of each graph."""
    sizes = np.bincount(graph.clip(max=len(graph)), minlength=1)  # a larger number leaves some graph empty
    if not sizes.all():
        raise ValueError(
            f"graph {sizes.argmin()} of the batch has no nodes"
            if len(sizes) > 1
            else "the graph has no nodes"
        )
    return np.split(np.argsort(graph, kind="stable"), sizes.cumsum()[:-1])


def _metric(pencil: Pencil, piece: np.ndarray, normalization: str | None) -> np.ndarray:
    """The M under which L is self-adjoint."""
    if normalization == "rw":
        return (np.bincount(piece, pencil.divisor) / np.bincount(piece))[piece] / pencil.divisor
    return pencil.divisor if normalization is None else np.ones(len(piece))
