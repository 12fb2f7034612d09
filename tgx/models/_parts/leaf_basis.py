"""A basis on each leaf of scattered points, in which one set of weights can serve all leaves."""

from itertools import count, islice, product

import torch
from torch import Tensor

from tgx._ops.devices import cpu_by_default
from tgx.graph import BoxTree


class LeafBasis(torch.nn.Module):
    """Turns folded values ``[batch, leaves, points · channels]`` into coefficients, or ``back``.

    It starts as the orthonormal polynomials of each leaf's points, by rising degree, and then learns.
    """

    def __init__(self, tree: BoxTree, back: bool) -> None:
        super().__init__()
        self.tree, self.back = tree, back
        leaves, size = tree.leaf_points.shape
        self.weight = torch.nn.Parameter(torch.empty(leaves, size, size))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        if not self.weight.is_meta:
            basis = _polynomials(self.tree.points[self.tree.leaf_points])
            self.weight.copy_(basis if self.back else basis.mT)

    def forward(self, x: Tensor) -> Tensor:
        values = x.unflatten(2, (self.weight.size(2), -1))
        return torch.einsum("lij,bljc->blic", self.weight.to(x.dtype), values).flatten(2)


@cpu_by_default
def _polynomials(points: Tensor) -> Tensor:
    _, size, axes = points.shape
    offsets = points - points.mean(1, keepdim=True)
    offsets = offsets / offsets.abs().amax((1, 2), keepdim=True).clamp(min=1e-300)
    powers = (each for n in count() for each in product(range(n + 1), repeat=axes) if sum(each) == n)
    basis, triangle = torch.linalg.qr((offsets[:, :, None] ** torch.tensor([*islice(powers, size)])).prod(3))
    return basis.where(triangle.diagonal(dim1=1, dim2=2)[:, None] >= 0, -basis)
