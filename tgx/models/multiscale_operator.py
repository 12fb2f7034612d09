from typing import Any

import torch
from torch import Tensor
from torch.nn import Identity, Linear, ModuleList, Sequential

from tgx.graph import BoxTree
from tgx.models._parts.field_network import FieldNetwork
from tgx.models._parts.leaf_basis import LeafBasis
from tgx.models._parts.levels import Level, levels_of
from tgx.models._parts.resolution import at_resolution, check_domain
from tgx.nn.box_layer import check_tree, keep_indices
from tgx.nn.folding import Folding


class MultiscaleOperator(FieldNetwork):
    """A deep network between fields, whose residual blocks are H-matrices with nested bases.

    It lifts each leaf's values and coordinates to ``width`` channels. A block then adds MLP(H x) to x, where
    H x = K₀(x + P K₁(R x + P K₂(R² x + …))). R restricts to the next level by taking means, and P
    interpolates back linearly. The kernel K of a level mixes each box with its neighbours, so K₀ is the near
    field, and the others share their weights. Each stage is message passing, which on a grid runs as a
    convolution. A last MLP gives each leaf's outputs.

    Args:
        tree: From ``periodic_grid`` or ``cluster_tree``. Larger leaves are quicker and see less detail: keep
            a leaf's output values below ``width``, unless they are smooth.
        in_channels: The input's fields.
        out_channels: The output's fields.
        width: The channels of a box.
        depth: The number of blocks.
        act: The MLPs' activation: ``"relu"``, ``"gelu"``, ``"silu"``, ``"tanh"`` or None.
        residual: Add the input to the output, as suits a step in time.

    Shapes:
        ``[batch, in_channels, *field]`` → ``[batch, out_channels, *field]``, or without a single channel's
        axis, as for ``MNN``. With that axis, the field may be a finer or coarser grid over the tree's domain.

    >>> from tgx.graph import periodic_grid
    >>> net = MultiscaleOperator(periodic_grid((85, 85), leaf=5, boundary="zero"), 1, 2)
    >>> net(torch.ones(3, 1, 85, 85)).shape, net(torch.ones(3, 1, 169, 169)).shape
    (torch.Size([3, 2, 85, 85]), torch.Size([3, 2, 169, 169]))
    """

    coordinates: Tensor

    def __init__(
        self,
        tree: BoxTree,
        in_channels: int = 1,
        out_channels: int = 1,
        *,
        width: int = 24,
        depth: int = 4,
        act: str | None = "gelu",
        residual: bool = False,
    ) -> None:
        tree, on_grid = check_tree(tree, None)
        super().__init__(tree, in_channels, out_channels, act, residual, width=width, depth=depth)
        levels, coordinates = levels_of(tree)
        self.levels = ModuleList(levels)
        keep_indices(self, "coordinates", coordinates.float())
        self.folding, points = Folding(tree), tree.leaf_points.size(1)
        self.into_basis, self.out_of_basis = (
            Identity() if on_grid else LeafBasis(tree, back) for back in (False, True)
        )
        self.lift = Linear(points * in_channels, width)
        self.locate = Linear(coordinates.size(1), width, bias=False)
        self.blocks = ModuleList(Block(levels, width, self.act) for _ in range(depth))
        self.head = Sequential(Linear(width, 2 * width), self.act, Linear(2 * width, points * out_channels))

    def forward(self, v: Tensor) -> Tensor:
        is_batch = isinstance(v, Tensor) and v.dim() == len(self._field_shape) + 2
        if is_batch and self.tree.boundary and v.shape[2:] != self._field_shape:
            check_domain(self._field_shape, tuple(v.shape[2:]))
            return at_resolution(self, v)
        return super().forward(v)

    def _map(self, fields: Tensor) -> Tensor:
        x = self.into_basis(self.folding.fold(fields))
        dtype = self.lift.weight.dtype
        x = self.lift(x.to(dtype).contiguous()) + self.locate(self.coordinates.to(dtype))
        for block in self.blocks:
            x = block(x, self.levels)
        return self.folding.unfold(self.out_of_basis(self.head(x).to(fields.dtype)))

    def reset_parameters(self) -> None:
        for layer in self.modules():
            if isinstance(layer, Linear | LeafBasis):
                layer.reset_parameters()


class Block(torch.nn.Module):
    """x + MLP(H x). All blocks run on the same levels, which the network holds."""

    def __init__(self, levels: list[Level], width: int, act: torch.nn.Module) -> None:
        super().__init__()
        # The coarse levels share a kernel, as in multigrid, until an axis shrinks to one box.
        kinds = [(number > 0, level.places) for number, level in enumerate(levels)]
        distinct = list(dict.fromkeys(kinds))
        self.kernels = ModuleList(Linear(places * width, width) for _, places in distinct)
        self.kernel_of = list(map(distinct.index, kinds))
        self.mlp = Sequential(Linear(width, 2 * width), act, Linear(2 * width, width))

    def forward(self, x: Tensor, levels: Any) -> Tensor:
        return x + self.mlp(self._multiply(x, levels, 0))

    def _multiply(self, x: Tensor, levels: Any, number: int) -> Tensor:
        level, kernel = levels[number], self.kernels[self.kernel_of[number]]
        if number + 1 < len(levels):
            x = x + level.interpolate(self._multiply(level.restrict(x), levels, number + 1))
        return level.convolve(x, kernel.weight.unflatten(1, (level.places, -1)), kernel.bias)  # type: ignore[operator]
