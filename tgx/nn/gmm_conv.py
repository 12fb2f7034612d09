import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import glorot, zeros
from torch_geometric.typing import Adj, SparseTensor

from tgx._checks import check_sizes
from tgx._ops.dispatch import cast
from tgx._ops.patches import reference
from tgx._ops.patches.edge_weights import Kernels
from tgx.nn._parts.layer import LAZY
from tgx.nn._parts.patches import PatchLayer

MAX_DIM = 10_000
Coordinates = Tensor | Sequence[float] | float


class GMMConv(PatchLayer):
    """MoNet's Gaussian mixture convolution (Monti, Boscaini, Masci, Rodolà, Svoboda and Bronstein, 2017).

    y_i = aggr_{j → i} Σ_k w_k(u_ij) x_j g_k + x_i W + b, with w_k(u) = exp(-½ Σ_d (u_d - μ_kd)² / σ_kd²).
    The signature and ``state_dict`` are PyG's. The paper's form is ``aggr="add", root_weight=False``.

    A ``tgx.graph.Neighborhoods`` can take the place of edge_index and edge_attr.

    Paper: [Geometric deep learning on graphs and manifolds using mixture model
    CNNs](https://arxiv.org/abs/1611.08402).

    Args:
        in_channels: The input's width, or a pair for sources and targets. -1 takes it from the first input.
        out_channels: The output's width.
        dim: The number of pseudo-coordinates.
        kernel_size: The number of Gaussians.
        separate_gaussians: Give each pair of an input and an output channel its own Gaussians.
        aggr: Any of PyG's aggregations.
        root_weight: Learn W.
        bias: Learn b.
        period: For each coordinate, its period or None. ``(None, 2 * math.pi)`` suits a radius and an angle.
        coordinate_range: The ``(low, high)`` that the Gaussians cover at the start, each one number or one
            a coordinate, such as ``edge_attr.aminmax(dim=0)``. By default 0 to 1, or to the period.
        **kwargs: Passed to ``MessagePassing``.

    Shapes:
        x ``[..., nodes, in_channels]`` or a pair for sources and targets, edge_index ``[2, edges]``,
        edge_attr ``[edges, dim]`` → ``[..., targets, out_channels]``.

    >>> x, path = torch.ones(3, 16), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    >>> GMMConv(16, 32, dim=2, kernel_size=9)(x, path, torch.rand(4, 2)).shape
    torch.Size([3, 32])
    """

    dim: int
    mu: torch.nn.Parameter
    sigma: torch.nn.Parameter

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        dim: int,
        kernel_size: int,
        separate_gaussians: bool = False,
        aggr: Any = "mean",
        root_weight: bool = True,
        bias: bool = True,
        *,
        period: Sequence[float | None] | None = None,
        coordinate_range: tuple[Coordinates, Coordinates] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr=aggr, **kwargs)
        check_sizes(out_channels=out_channels, dim=dim, kernel_size=kernel_size)
        if dim > MAX_DIM:
            raise ValueError(f"dim must be at most {MAX_DIM}, got {dim}")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.dim = dim
        self.kernel_size = kernel_size
        self.separate_gaussians = separate_gaussians
        self.root_weight = root_weight
        self.period = _periods(period, dim)
        self.coordinate_range = _range(coordinate_range, self.period)
        sources, targets = in_channels if isinstance(in_channels, Sequence) else (in_channels, in_channels)
        self._create_parameters(sources if sources > 0 else LAZY)
        self.root = (
            Linear(targets, out_channels, bias=False, weight_initializer="glorot") if root_weight else None
        )
        self.register_parameter("bias", torch.nn.Parameter(torch.zeros(out_channels)) if bias else None)

    def _shapes(self, in_channels: int) -> dict[str, tuple[int, ...]]:
        pairs = (in_channels, self.out_channels) if self.separate_gaussians else ()
        gaussians = (*pairs, self.kernel_size, self.dim)
        return {"g": (in_channels, self.out_channels * self.kernel_size), "mu": gaussians, "sigma": gaussians}

    def _start_parameters(self) -> None:
        """Spread the means evenly over the range, and make each Gaussian as wide as its share of it."""
        if self.mu.is_meta:
            return
        glorot(self.g)
        with torch.device("cpu"):
            low, high = torch.tensor(self.coordinate_range, dtype=torch.float64)
            points = torch.quasirandom.SobolEngine(self.dim, scramble=True).draw(self.kernel_size)
        strata = (points.argsort(0).argsort(0) + 0.5) / self.kernel_size  # one mean in each slab of each axis
        span = (high - low).where(high > low, 1)
        self.mu.data.copy_(low + (high - low) * strata)
        self.sigma.data.copy_(span * math.sqrt(self.dim) / 2 / self.kernel_size ** (1 / self.dim))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.root is not None:
            self.root.reset_parameters()
        zeros(self.bias)

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        edge_index: Adj,
        edge_attr: Tensor | None = None,
        size: tuple[int, int] | None = None,
    ) -> Tensor:
        if torch.jit.is_scripting():
            return self._scripted(x, edge_index, edge_attr, size)
        else:  # which TorchScript does not compile
            pair = self._pair(x)
            return cast(
                self._convolve(pair, edge_index, edge_attr, size, self.root, self.bias), pair[0].dtype
            )

    def _scripted(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        graph: Adj,
        u: Tensor | None,
        size: tuple[int, int] | None,
    ) -> Tensor:
        if isinstance(x, Tensor):
            x = x, torch.jit.annotate(Tensor | None, x)
        sources, targets = x
        is_forward = self.flow == "source_to_target"
        count = sources.size(-2) if targets is None else targets.size(-2)
        if size is not None:
            count = size[1] if is_forward else size[0]
        if isinstance(graph, SparseTensor):
            target, source, value = graph.coo()
            u, count = value, graph.size(0)
        elif graph.layout != torch.strided:
            entries = graph.to_sparse().coalesce()
            target, source, u, count = (
                entries.indices()[0],
                entries.indices()[1],
                entries.values(),
                graph.size(0),
            )
        else:
            source, target = (graph[0], graph[1]) if is_forward else (graph[1], graph[0])
        assert u is not None, "edge_attr is missing"
        periods: list[float] = []
        for period in self.period:
            periods.append(0.0 if period is None else period)
        mu, sigma = self.mu.reshape(-1, self.dim), self.sigma.reshape(-1, self.dim)
        w = reference.gaussian_weights(u.reshape(source.size(0), self.dim).to(mu.dtype), mu, sigma, periods)
        if self.separate_gaussians:
            messages = reference.separate_messages(sources, self.g.view(self.mu.shape[:3]), w, source)
        else:
            messages = reference.messages((sources @ self.g).unflatten(-1, [self.kernel_size, -1]), w, source)
        y = self.aggr_module(messages, target.long(), dim_size=count, dim=-2)
        if self.root is not None and targets is not None:
            y = y + self.root(targets)
        return y if self.bias is None else y + self.bias

    def __prepare_scriptable__(self) -> "GMMConv":
        self._refuse_script(PatchLayer)
        return self

    def _patch_weights(self, edge_attr: Tensor, dtype: torch.dtype) -> tuple[Tensor, Kernels]:
        g, u, mu, sigma = (cast(each, dtype) for each in (self.g, edge_attr, self.mu, self.sigma))
        return g, Kernels(u, mu, sigma, [period or 0.0 for period in self.period])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, dim={self.dim})"


def _periods(period: Sequence[float | None] | None, dim: int) -> tuple[float | None, ...]:
    if period is None:
        return (None,) * dim
    if not isinstance(period, Sequence) or len(period) != dim:
        raise ValueError(f"period needs a number or None for each of {dim} coordinates, got {period!r}")
    for value in period:
        if value is not None and not 0 < value < math.inf:
            raise ValueError(f"a period must be finite and positive, or None, got {value}")
    return tuple(None if value is None else float(value) for value in period)


def _range(
    given: tuple[Coordinates, Coordinates] | None, periods: Sequence[float | None]
) -> tuple[list[float], list[float]]:
    dim = len(periods)
    if given is None:
        return [0.0] * dim, [period or 1.0 for period in periods]
    ends = [torch.as_tensor(end, dtype=torch.float64, device="cpu").detach().flatten() for end in given]
    if len(ends) != 2 or any(len(end) not in (1, dim) for end in ends):
        raise ValueError(f"coordinate_range must be (low, high), each of 1 or {dim} numbers, got {given!r}")
    low, high = (end.expand(dim) for end in ends)
    if not ((high - low).isfinite() & (low <= high)).all():
        raise ValueError(f"coordinate_range must be finite and rise, got {low.tolist()} to {high.tolist()}")
    return low.tolist(), high.tolist()
