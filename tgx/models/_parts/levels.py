"""The levels of a ``MultiscaleOperator``: how features go up and down its tree, and along one level."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tgx.graph import BoxTree
from tgx.models._parts.level_edges import LevelEdges, cluster_levels, grid_coordinates, grid_levels
from tgx.models._parts.transfer import Transfer


class Level(torch.nn.Module):
    """Features are ``[batch, nodes, channels]``. The coarsest level cannot restrict or interpolate."""

    def __init__(self, edges: LevelEdges) -> None:
        super().__init__()
        self.gathering = Transfer(*edges.gathering)
        self.places = edges.gathering.targets // edges.gathering.sources
        if edges.restriction and edges.interpolation:
            self.restriction, self.interpolation = (
                Transfer(*edges.restriction),
                Transfer(*edges.interpolation),
            )

    def restrict(self, x: Tensor) -> Tensor:
        return self.restriction(x)

    def interpolate(self, coarse: Tensor) -> Tensor:
        return self.interpolation(coarse)

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """``weight`` is ``[out, places, in]``."""
        batch, nodes, width = x.shape
        stencils = self.gathering(x).transpose(0, 1).reshape(self.places, nodes * batch, width)
        y = torch.bmm(stencils, weight.permute(1, 2, 0)).sum(0) + bias
        return y.view(nodes, batch, weight.size(0)).transpose(0, 1)


class GridLevel(Level):
    """The same sums as pooling, interpolation and convolution of an image, unless something is watching."""

    def __init__(self, edges: LevelEdges, counts: list[int], periodic: bool) -> None:
        super().__init__(edges)
        self.counts, self.periodic = [1] * (len(counts) == 1) + counts, periodic  # a line is an image's row
        self.factors = [min(2, count) for count in self.counts]
        self.reach = [factor - 1 for factor in self.factors]

    def restrict(self, x: Tensor) -> Tensor:
        if self.restriction.is_watched:
            return super().restrict(x)
        pool = F.avg_pool2d if len(self.counts) == 2 else F.avg_pool3d
        return _nodes(pool(_image(x, self.counts), self.factors, ceil_mode=True, count_include_pad=False))

    def interpolate(self, coarse: Tensor) -> Tensor:
        if self.interpolation.is_watched:
            return super().interpolate(coarse)
        image = self._wrapped(coarse, [(count + 1) // 2 for count in self.counts])
        mode = "bilinear" if len(self.counts) == 2 else "trilinear"
        image = F.interpolate(image, scale_factor=list(map(float, self.factors)), mode=mode)
        for axis, (count, reach) in enumerate(zip(self.counts, self.reach, strict=True), 2):
            image = image.narrow(axis, 2 * reach * self.periodic, count)
        return _nodes(image)

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if self.gathering.is_watched:
            return super().convolve(x, weight, bias)
        window = _image(weight, [2 * reach + 1 for reach in self.reach])
        convolution = F.conv2d if len(self.counts) == 2 else F.conv3d
        padding = 0 if self.periodic else self.reach
        return _nodes(convolution(self._wrapped(x, self.counts), window, bias, padding=padding))

    def _wrapped(self, x: Tensor, counts: list[int]) -> Tensor:
        """The image, with a rim from its other side if it is periodic."""
        x = x.reshape(x.size(0), *counts, x.size(2))
        for axis, (count, reach) in enumerate(zip(counts, self.reach, strict=True), 1):
            if self.periodic and reach:
                x = torch.cat([x.narrow(axis, count - 1, 1), x, x.narrow(axis, 0, 1)], axis)
        return x.permute(0, x.dim() - 1, *range(1, x.dim() - 1))


def _image(x: Tensor, counts: list[int]) -> Tensor:
    """With its channels last in memory, which the convolutions are quickest on."""
    return x.reshape(x.size(0), *counts, x.size(2)).permute(0, len(counts) + 1, *range(1, len(counts) + 1))


def _nodes(image: Tensor) -> Tensor:
    return image.permute(0, *range(2, image.dim()), 1).flatten(1, -2)


def levels_of(tree: BoxTree) -> tuple[list[Level], Tensor]:
    """The levels from the finest, and ``[leaves, features]``, which tells where the leaves are."""
    if tree.boundary is None:
        edges, centres = cluster_levels(tree)
        return list(map(Level, edges)), centres
    periodic = tree.boundary == "periodic"
    return [GridLevel(*each, periodic) for each in grid_levels(tree)], grid_coordinates(tree)
