"""What each matching network reads from a surface. Saved models rely on these values staying as they are."""

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.utils import to_undirected

from tgx.mesh.geodesy.polar import Patches, align_origin, polar_patches
from tgx.mesh.shot import shot
from tgx.mesh.signatures import heat_signature
from tgx.mesh.spectrum import Spectrum, low_modes
from tgx.mesh.surface import area, sides, vertex_normals

Inputs = dict[str, Tensor]

MODES = 64
HEAT_TIMES = torch.logspace(-2.4, -0.5, 12, dtype=torch.float64, device="cpu")
SLOPES = [0, 3, 6, 9]  # the heat signatures whose gradients are inputs too
SMOOTHING_TIMES = (1e-3, 5e-3)  # longer ones would show the pose
DIFFUSION_CHANNELS = len(HEAT_TIMES) + 2 * len(SLOPES) + 4 + 3 * len(SMOOTHING_TIMES)
SHOT_RADIUS = 0.1
TINY = 1e-12


def diffusion_inputs(pos: Tensor, face: Tensor) -> Inputs:
    """Heat signatures, their slopes and local bending, on oriented patches; and the spectrum."""
    pos = pos / area(pos, face) ** 0.5
    modes = low_modes(pos, face, MODES)
    patches = _OrientedPatches(pos, face, modes, neighbors=12)
    heat = heat_signature(modes, HEAT_TIMES).clamp(min=TINY).log()
    heat = heat - modes.mass @ heat
    heat = (heat / (modes.mass @ heat.square() + 1e-6).sqrt()).clamp(-8, 8)
    slopes = patches.gradient(heat[:, SLOPES])
    steepness = slopes.square().sum(1, keepdim=True)
    slopes = slopes / (steepness + modes.mass @ steepness[:, 0] / 10 + TINY).sqrt()
    normal = vertex_normals(pos, face)
    x = [heat, slopes.flatten(1), _curvatures(pos, normal, patches), _bulges(pos, normal, patches, modes)]
    return {
        "x": torch.cat(x, 1),
        "edge_index": patches.edge_index,
        "edge_attr": patches.flat,
        "values": modes.values,
        "vectors": modes.vectors,
        "mass": modes.mass * len(pos),  # near 1, so that half precision holds it
    }


def paper_inputs(pos: Tensor, face: Tensor) -> Inputs:
    """SHOT, on geodesic polar patches."""
    patches = _OrientedPatches(pos, face, low_modes(pos, face, 16), neighbors=24)
    polar = torch.stack([patches.rho, patches.theta], 1)
    return {"x": shot(pos, face, SHOT_RADIUS), "edge_index": patches.edge_index, "edge_attr": polar}


def extrinsic_inputs(pos: Tensor, face: Tensor) -> Inputs:
    """Positions, on the mesh's edges with their offsets in [0, 1]."""
    edge_index = to_undirected(sides(face), num_nodes=len(pos))
    offset = pos[edge_index[0]] - pos[edge_index[1]]
    return {"x": pos, "edge_index": edge_index, "edge_attr": offset / offset.abs().max() / 2 + 0.5}


class _OrientedPatches:
    """Each vertex's nearest, with ρ in units of their mean, and θ = 0 towards the shape's extremities."""

    def __init__(self, pos: Tensor, face: Tensor, modes: Spectrum, neighbors: int) -> None:
        remoteness = modes.vectors.square() @ (modes.values**-2).where(modes.values > 0, 0)
        patches: Patches = align_origin(polar_patches(pos, face, neighbors=neighbors), remoteness)
        self.edge_index, self.theta = patches.edge_index, patches.theta
        self.counts = self.edge_index[1].bincount(minlength=len(pos)).clamp(min=1)
        self.size = self.mean(patches.rho).clamp(min=1e-9)
        self.rho = patches.rho / self.size[self.edge_index[1]]
        self.flat = torch.stack([self.rho * self.theta.cos(), self.rho * self.theta.sin()], 1)
        spread = self.mean(self.flat.unsqueeze(2) * self.flat.unsqueeze(1))
        self.inverse = torch.linalg.inv(spread + 1e-3 * torch.eye(2, dtype=spread.dtype))

    def mean(self, terms: Tensor) -> Tensor:
        sums = terms.new_zeros(len(self.counts), *terms.shape[1:]).index_add_(0, self.edge_index[1], terms)
        return sums / self.counts.view(-1, *[1] * (terms.dim() - 1))

    def rise(self, values: Tensor) -> Tensor:
        source, target = self.edge_index
        return (values[source] - values[target]) / self.size[target].unsqueeze(1)

    def gradient(self, values: Tensor) -> Tensor:
        """``[V, 2, channels]``, by least squares."""
        return self.inverse @ self.mean(self.flat.unsqueeze(2) * self.rise(values).unsqueeze(1))


def _curvatures(pos: Tensor, normal: Tensor, patches: _OrientedPatches) -> Tensor:
    """Moments of the neighbours' heights above the tangent plane."""
    height = (patches.rise(pos) * normal[patches.edge_index[1]]).sum(1)
    twice = 2 * patches.theta
    moments = patches.mean(torch.stack([height, height * twice.cos(), height * twice.sin(), height**2], 1))
    return 4 * torch.cat([moments[:, :3], moments[:, 3:].sqrt()], 1)


def _bulges(pos: Tensor, normal: Tensor, patches: _OrientedPatches, modes: Spectrum) -> Tensor:
    """Where smoothing moves each vertex, in the frame of its patch."""
    ahead = patches.gradient(pos)[:, 0]
    ahead = normalize(ahead - (ahead * normal).sum(1, keepdim=True) * normal)
    frame = torch.stack([ahead, torch.linalg.cross(normal, ahead), normal], 1)
    coefficients = modes.vectors.T @ (modes.mass.unsqueeze(1) * pos)
    bulges = []
    for time in SMOOTHING_TIMES:
        move = modes.vectors @ (torch.exp(-time * modes.values).unsqueeze(1) * coefficients) - pos
        bulges.append(
            1.5 * (frame @ move.unsqueeze(2))[..., 0] / (modes.mass @ move.square() + TINY).sum().sqrt()
        )
    return torch.cat(bulges, 1)
