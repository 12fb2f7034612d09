"""Five convolutions as cases of MoNet's patch operator: each is a choice of coordinates u and weights w(u).

After Monti, Boscaini, Masci, Rodolà, Svoboda and Bronstein, "Geometric deep learning on graphs and manifolds
using mixture model CNNs" (2017). An edge runs from a neighbour y to the centre x.
"""

import math

import torch
from torch import Tensor
from torch_geometric.utils import degree, grid

from tgx.nn import PatchConv


def cnn(in_channels: int, out_channels: int, size: int = 3) -> PatchConv:
    """u = y - x in pixels, and a weight function for each offset of a ``size`` × ``size`` window."""
    steps = torch.arange(size) - size // 2
    offsets = torch.cartesian_prod(steps, steps)
    return PatchConv(in_channels, out_channels, lambda u: (u[:, None] == offsets.to(u)).all(2), size**2)


def geodesic_cnn(in_channels: int, out_channels: int, rings: int = 3, rays: int = 8) -> PatchConv:
    """u = (ρ in [0, 1], θ), and fixed Gaussians on a polar grid."""
    centres = torch.cartesian_prod((torch.arange(rings) + 0.5) / rings, torch.arange(rays) * math.tau / rays)

    def weights(u: Tensor) -> Tensor:
        radial, angular = (u[:, None] - centres.to(u)).unbind(2)
        angular = (angular + math.pi).remainder(math.tau) - math.pi
        return torch.exp(-0.5 * ((radial * rings) ** 2 + (angular * rays / math.tau) ** 2))

    return PatchConv(in_channels, out_channels, weights, rings * rays)


def anisotropic_cnn(in_channels: int, out_channels: int, directions: int = 4, alpha: float = 10) -> PatchConv:
    """u = (ρ, θ), and Gaussians about the centre that are √alpha times narrower along one direction."""

    def weights(u: Tensor) -> Tensor:
        radius, angle = u[:, :1], u[:, 1:] - torch.arange(directions).to(u) * math.pi / directions
        return torch.exp(-0.5 * radius**2 * (alpha * angle.cos() ** 2 + angle.sin() ** 2))

    return PatchConv(in_channels, out_channels, weights, directions)


def gcn(in_channels: int, out_channels: int) -> PatchConv:
    """u = (deg x, deg y), on a graph with a loop at each node."""
    return PatchConv(in_channels, out_channels, lambda u: u.prod(1, keepdim=True).rsqrt(), 1)


def degree_pairs(edge_index: Tensor, num_nodes: int) -> Tensor:
    return degree(edge_index[1], num_nodes)[edge_index.flip(0).T]


def diffusion_cnn(in_channels: int, out_channels: int, hops: int = 3) -> PatchConv:
    """u = the chances of walking from x to y in 0 to ``hops`` - 1 steps, each its own weight."""
    return PatchConv(in_channels, out_channels, lambda u: u, hops)


def walks(edge_index: Tensor, num_nodes: int, hops: int = 3) -> tuple[Tensor, Tensor]:
    """The edges and coordinates of ``diffusion_cnn``: all pairs that such a walk joins."""
    chance = 1 / degree(edge_index[1], num_nodes)[edge_index[1]]
    step = torch.sparse_coo_tensor(edge_index.flip(0), chance, (num_nodes, num_nodes))
    powers = [
        torch.sparse_coo_tensor(torch.arange(num_nodes).expand(2, -1), torch.ones(num_nodes)).coalesce()
    ]
    for _ in range(hops - 1):
        powers.append(torch.sparse.mm(powers[-1], step).coalesce())
    pairs = torch.cat([power.indices().flip(0) for power in powers], dim=1)
    return pairs, torch.block_diag(*(power.values()[:, None] for power in powers))  # a pair's repeats add up


if __name__ == "__main__":
    edge_index, pos = grid(8, 8)  # each pixel's 3 × 3 window
    x, offset = torch.randn(64, 4), pos[edge_index[0]] - pos[edge_index[1]]
    polar = torch.stack([offset.norm(dim=1) / math.sqrt(2), offset[:, 1].atan2(offset[:, 0])], dim=1)
    for layer, graph in (
        (cnn(4, 8), (edge_index, offset)),
        (geodesic_cnn(4, 8), (edge_index, polar)),
        (anisotropic_cnn(4, 8), (edge_index, polar)),
        (gcn(4, 8), (edge_index, degree_pairs(edge_index, 64))),
        (diffusion_cnn(4, 8), walks(edge_index, 64)),
    ):
        print(layer, "gives", list(layer(x, *graph).shape))
