"""Networks of ``GMMConv`` that give each vertex of a surface an embedding."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, elu, gelu

from tgx.models._parts.shape_inputs import DIFFUSION_CHANNELS, MODES, Inputs
from tgx.nn import GMMConv

KERNELS = 7  # one in the middle and a ring
KERNEL_MASS = 3  # about what one Gaussian's weights sum to over a patch
SHOT_CHANNELS = 352
RINGS, SECTORS, ROTATIONS = 2, 8, 4


class DiffusionNetwork(nn.Module):
    """Residual blocks that mix a vertex with its oriented patch and with heat from afar."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.out_channels = width
        self.first = nn.Linear(DIFFUSION_CHANNELS, width)
        self.blocks = nn.ModuleList(_DiffusionBlock(width) for _ in range(depth))
        self.last = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.from_modes = nn.Linear(MODES, width, bias=False)  # the smooth part of the template's embedding

    def forward(self, inputs: Inputs) -> Tensor:
        x = self.first(inputs["x"])
        transform = (inputs["vectors"] * (inputs["mass"] / len(x)).unsqueeze(1)).T
        for block in self.blocks:
            x = block(x, inputs, transform)
        return self.last(x)


class _DiffusionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.log_time = nn.Parameter(torch.linspace(-8, -2, width))
        self.narrow = nn.Linear(width, (width + 1) // 2, bias=False)
        self.conv = GMMConv((width + 1) // 2, width, 2, KERNELS, aggr="add", root_weight=False, bias=False)
        self.mix, self.out = nn.Linear(2 * width, width), nn.Linear(width, width)
        angle = torch.arange(KERNELS) * math.tau / (KERNELS - 1)
        with torch.no_grad():
            self.conv.mu.copy_(torch.stack([angle.cos(), angle.sin()], 1) * (angle > 0).unsqueeze(1))
            self.conv.sigma.fill_(0.6)

    def forward(self, x: Tensor, inputs: Inputs, transform: Tensor) -> Tensor:
        h = self.norm(x)
        damping = torch.exp((-inputs["values"].unsqueeze(1) * self.log_time.exp()).clamp(min=-30))
        spread = inputs["vectors"] @ (damping * (transform @ h))
        patch = self.conv(self.narrow(h) / KERNEL_MASS, inputs["edge_index"], inputs["edge_attr"])
        return x + self.out(gelu(patch + self.mix(torch.cat([h, spread], 1))))


class _PlainNetwork(nn.Module):
    """The widths 16, 32, 64, 128 and 256 that the paper and PyG's recipe share."""

    out_channels = 256

    def __init__(self, in_channels: int, **options: object) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(in_channels, 16), nn.Linear(128, self.out_channels)
        self.convs = nn.ModuleList(
            GMMConv(before, after, **options)  # type: ignore[arg-type]
            for before, after in pairwise((16, 32, 64, 128))
        )

    def convolve(self, conv: nn.Module, x: Tensor, inputs: Inputs) -> Tensor:
        return conv(x, inputs["edge_index"], inputs["edge_attr"])

    def forward(self, inputs: Inputs) -> Tensor:
        x = elu(self.first(inputs["x"]))
        for conv in self.convs:
            x = elu(self.convolve(conv, x, inputs))
        return dropout(elu(self.last(x)), 0.5, self.training)


class ExtrinsicNetwork(_PlainNetwork):
    """PyG's recipe: positions in, and Gaussians over offsets in space."""

    def __init__(self) -> None:
        super().__init__(3, dim=3, kernel_size=10, aggr="add")


class PaperNetwork(_PlainNetwork):
    """MoNet's intrinsic network: SHOT in, Gaussians over (ρ, θ), and a maximum over rotations."""

    def __init__(self) -> None:
        super().__init__(SHOT_CHANNELS, dim=2, kernel_size=RINGS * SECTORS, period=(None, math.tau))
        radii, angles = (torch.arange(RINGS) + 0.75) * 1.5 / RINGS, torch.arange(SECTORS) * math.tau / SECTORS
        with torch.no_grad():
            for conv in self.convs:
                conv.mu.copy_(torch.cartesian_prod(radii, angles))  # type: ignore[operator]
                conv.sigma.copy_(torch.tensor([0.75 / RINGS, 0.7 * math.tau / SECTORS]))  # type: ignore[operator]

    def convolve(self, conv: nn.Module, x: Tensor, inputs: Inputs) -> Tensor:
        polar = inputs["edge_attr"]
        turns = [polar.new_tensor([0, turn * math.tau / ROTATIONS]) for turn in range(ROTATIONS)]
        return torch.stack([conv(x, inputs["edge_index"], polar + turn) for turn in turns]).amax(0)
