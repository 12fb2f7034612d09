from itertools import pairwise
from typing import Literal, Self

import torch
from torch import Tensor

from tgx._ops.devices import cpu_by_default
from tgx.graph import BoxTree
from tgx.models._parts.field_network import FieldNetwork
from tgx.models._parts.h_matrix import compress
from tgx.nn import BoxConv, BoxPool, BoxUnpool
from tgx.nn.box_layer import check_tree
from tgx.nn.folding import Folding


class MNN(FieldNetwork):
    """The multiscale network of Fan, Lin, Ying and Zepeda-Núñez (2018): an H-matrix made deep and nonlinear.

    u = Σ_levels U φ(M_K … φ(M_1 Vᵀ v)) + A_K φ(… φ(A_1 v)). The defaults are the paper's network.

    An explainer's edge mask is over ``tree.edge_index``, the kernel edges, and acts in each M_k. The other
    stages have other edges, and start with ``explain = False``.

    Paper: [A multiscale neural network based on hierarchical matrices](https://arxiv.org/abs/1807.01883).

    Args:
        tree: From ``periodic_grid`` or ``cluster_tree``.
        rank: The channels of a box.
        depth: The number K of kernel layers.
        sharing: ``"conv"`` (a grid's default) shares weights within each level. ``"local"`` (a cluster tree's
            only choice) shares none. ``"mixed"`` shares the kernel layers' alone.
        nested: Use nested bases, the H² form.
        in_channels: The input's fields.
        out_channels: The output's fields.
        act: φ: ``"relu"``, ``"gelu"``, ``"silu"``, ``"tanh"`` or None.
        bias: Give every layer a bias.
        residual: Add the input to the output, as suits a step in time.

    Shapes:
        ``[batch, *tree.field_shape]`` or ``[batch, channels, *tree.field_shape]``. The output has a channel
        axis if the input has one or ``out_channels > 1``; set ``channel_axis`` to True or False to choose.

    >>> from tgx.graph import periodic_grid
    >>> net = MNN(periodic_grid((320,), leaf=5))
    >>> net(torch.ones(200, 320)).shape, sum(p.numel() for p in net.parameters())
    (torch.Size([200, 320]), 8535)
    """

    def __init__(
        self,
        tree: BoxTree,
        rank: int = 6,
        depth: int = 5,
        sharing: Literal["conv", "local", "mixed"] | None = None,
        nested: bool = False,
        *,
        in_channels: int = 1,
        out_channels: int = 1,
        act: str | None = "relu",
        bias: bool = True,
        residual: bool = False,
    ) -> None:
        if sharing not in (None, "conv", "local", "mixed"):
            raise ValueError(f"sharing must be 'conv', 'local' or 'mixed', not {sharing!r}")
        tree, kernels = check_tree(tree, None if sharing is None else sharing != "local")
        super().__init__(tree, in_channels, out_channels, act, residual, rank=rank, depth=depth)
        sharing = sharing or ("conv" if kernels else "local")
        self.arguments |= {"sharing": sharing, "nested": bool(nested), "bias": bool(bias)}

        bases = {"shared": sharing == "conv", "nested": nested, "bias": bias}
        self.pool = BoxPool(tree, in_channels, rank, **bases)
        self.far = torch.nn.ModuleList(
            BoxConv(tree, rank, rank, shared=kernels, bias=bias) for _ in range(depth)
        )
        self.unpool = BoxUnpool(tree, rank, out_channels, **bases)
        self.folding = Folding(tree)
        channels = [in_channels, *[max(in_channels, out_channels)] * (depth - 1), out_channels]
        self.near = torch.nn.ModuleList(
            BoxConv(tree, before, after, shared=kernels, near=True, bias=bias)
            for before, after in pairwise(self.folding.leaf_size * count for count in channels)
        )
        for layer in self.pool, self.unpool, *self.near:
            layer.explain = False

    @classmethod
    @cpu_by_default
    def from_matrix(cls, A: Tensor, tree: BoxTree, rank: int) -> Self:
        """The linear network v ↦ A v of A's H-matrix, in A's dtype and on its device.

        Each box's bases are the leading singular vectors of its admissible block row and block column.
        ``A`` is ``[points, points]``, with a grid's points row by row.
        """
        A = A.detach() if isinstance(A, Tensor) else torch.as_tensor(A)
        net = cls(tree, rank, depth=1, sharing="local", act=None, bias=False)
        weights = compress(A, net.tree, rank)
        net.to(A.device, A.dtype).load_state_dict(net.state_dict() | weights)
        return net

    def _arrange(self, fields: Tensor) -> Tensor:
        return fields.permute(2, 1, 0).contiguous().permute(2, 0, 1)  # as the box layers store them

    def _map(self, x: Tensor) -> Tensor:
        far, near = self.pool(x), self.folding.fold(x)
        for layer in self.far:
            far = self.act(layer(far))
        for number, layer in enumerate(self.near):
            near = layer(self.act(near) if number else near)
        return self.unpool(far) + self.folding.unfold(near)

    def reset_parameters(self) -> None:
        for layer in self.pool, *self.far, self.unpool, *self.near:
            layer.reset_parameters()
