from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.inits import glorot, reset, zeros
from torch_geometric.typing import SparseTensor

from tgx._checks import check_sizes
from tgx._ops.dispatch import cast
from tgx._ops.patches.edge_weights import Kernels
from tgx.graph import Neighborhoods
from tgx.nn._parts.layer import LAZY
from tgx.nn._parts.patches import Pair, PatchLayer, Size


class PatchConv(PatchLayer):
    """The general patch operator of MoNet (Monti, Boscaini, Masci, Rodolà, Svoboda and Bronstein, 2017).

    y_i = Σ_k Σ_{j → i} w_k(u_ij) x_j g_k + b, for any weight functions w_k of the pseudo-coordinates u.

    A ``tgx.graph.Neighborhoods`` can take the place of edge_index and edge_attr.

    Paper: [Geometric deep learning on graphs and manifolds using mixture model
    CNNs](https://arxiv.org/abs/1611.08402).

    Args:
        in_channels: The sources' width, or -1 to take it from the first input.
        out_channels: The output's width.
        weights: Maps u, ``[edges, dim]``, to w, ``[edges, kernel_size]``. A module is trained with the layer.
        kernel_size: The number of weight functions.
        aggr: Any of PyG's aggregations.
        bias: Learn b.
        **kwargs: Passed to ``MessagePassing``.

    Shapes:
        x ``[..., nodes, in_channels]`` or a pair for sources and targets, edge_index ``[2, edges]``,
        edge_attr ``[edges, dim]`` → ``[..., targets, out_channels]``. The parameter
        ``g`` is ``[in, kernel_size, out]``.

    >>> layer = PatchConv(4, 8, lambda u: torch.cat([u.cos(), u.sin()], dim=1), kernel_size=2)
    >>> layer(torch.ones(2, 4), torch.tensor([[0, 1], [1, 0]]), torch.rand(2, 1)).shape
    torch.Size([2, 8])
    """

    dim = None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        weights: Callable[[Tensor], Tensor],
        kernel_size: int,
        *,
        aggr: Any = "add",
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr=aggr, **kwargs)
        check_sizes(out_channels=out_channels, kernel_size=kernel_size)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.weights = weights
        self.kernel_size = kernel_size
        self.register_parameter("bias", torch.nn.Parameter(torch.zeros(out_channels)) if bias else None)
        self._create_parameters(in_channels if in_channels > 0 else LAZY)

    def _shapes(self, in_channels: int) -> dict[str, tuple[int, ...]]:
        return {"g": (in_channels, self.kernel_size, self.out_channels)}

    def _start_parameters(self) -> None:
        glorot(self.g.data.flatten(0, 1))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        reset(self.weights)
        zeros(self.bias)

    def forward(
        self,
        x: Tensor | Pair,
        edge_index: Tensor | SparseTensor | Neighborhoods,
        edge_attr: Tensor | None = None,
        size: Size = None,
    ) -> Tensor:
        x = self._pair(x)
        return cast(self._convolve(x, edge_index, edge_attr, size, None, self.bias), x[0].dtype)

    def _patch_weights(self, edge_attr: Tensor, dtype: torch.dtype) -> tuple[Tensor, Kernels]:
        w, wanted = self.weights(edge_attr), [edge_attr.size(0), self.kernel_size]
        w = w.squeeze(1) if w.dim() == 3 else w  # as from an Embedding of edge types
        if list(w.shape) != wanted:
            raise ValueError(
                f"weights must give {wanted}, a value for each edge and kernel, got {list(w.shape)}"
            )
        return cast(self.g, dtype).flatten(1), Kernels(cast(w, dtype))

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size})"
        )
