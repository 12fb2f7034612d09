"""A mesh made ready for matching."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.data import Data

from tgx._checks import check_count
from tgx._ops.devices import Arguments, Result, cpu_by_default
from tgx.mesh.normal_form import normal_form
from tgx.mesh.resampling import Resampled, to_resolution
from tgx.mesh.spectrum import low_modes
from tgx.mesh.surface import area, vertex_areas, vertex_components, vertex_normals
from tgx.mesh.validation import check_mesh

SCORES_AT_ONCE = 1 << 20
MOST_SAMPLES = 1200
SMOOTHING_TIMES = (3e-4, 1e-3, 4e-3)
BANDS, BAND_WIDTH = 16, 0.35  # of the wave signatures, on the logarithm of a mode's number
ORIENTING_MODES = 15


def on_cpu(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Maps are worked out there in float32, whatever torch's default device is, and without autocast."""
    return cpu_by_default(torch.autocast("cpu", enabled=False)(function))


class Samples(NamedTuple):
    """Some vertices of a surface. Each has the area of the vertices that are nearest to it."""

    rows: Tensor
    mass: Tensor
    vectors: Tensor


class SpectralMesh:
    """A mesh with the lowest eigenfunctions of its Laplacian, the basis in which functional maps are written.

    The work is done on a copy on the CPU, in which position, size, rotation and vertex order do not count.

    Args:
        mesh: Any triangle mesh.
        modes: The number of eigenfunctions, which is the largest size of a map.
        resolution: A much finer or coarser mesh is remeshed to this many vertices.
        pieces: So many of the largest loose pieces are kept, however tiny they are.

    Attributes:
        values: The eigenvalues, rising from 0. Any modes beyond the number of vertices are all zero.
        basis: ``[vertices, modes]``, the eigenfunctions at the vertices of ``mesh``.
    """

    @on_cpu
    def __init__(self, mesh: Data, modes: int = 80, resolution: int = 2000, *, pieces: int = 1) -> None:
        check_count("modes", modes, 1, 2000)
        check_count("resolution", resolution, 4)
        check_count("pieces", pieces)
        self.whole = normal_form(mesh, pieces)
        self.surface = to_resolution(self.whole, resolution)
        pos, self.face = self.surface.pos / area(*self.surface[:2]) ** 0.5, self.surface.face
        self.pos, self.normals = pos.float(), vertex_normals(pos, self.face).float()
        self.values, self.vectors, self.mass = (part.float() for part in low_modes(pos, self.face, modes))
        self.candidates = _on_surface(mesh, self.whole)
        self._samples: dict[int, Samples] = {}

    @property
    def basis(self) -> Tensor:
        return self.surface.at_points(self.vectors)

    def samples(self, count: int = MOST_SAMPLES) -> Samples:
        """Evenly spread ones."""
        if count not in self._samples:
            rows = self._farthest_first[:count]
            mass = nearest(self._apart, self._apart[rows]).bincount(self.mass, len(rows))
            self._samples[count] = Samples(rows, mass, self.vectors[rows])
        return self._samples[count]

    @cached_property
    def waves(self) -> Tensor:
        """Wave signatures. Bands go by a mode's number, which varies less between bodies than its value."""
        numbers = torch.arange(1, len(self.values)).float().log().unsqueeze(1)
        bands = torch.linspace(1, 4.3, BANDS).float()
        weights = (-((numbers - bands) / BAND_WIDTH).square() / 2).softmax(0)
        return self._standardised((self.vectors[:, 1:].square() @ weights + 1e-6).log())

    @cached_property
    def bulges(self) -> Tensor:
        """How far smoothing moves each vertex along its normal, which tells a knee from the back of one."""
        coefficients = (self.vectors.T * self.mass) @ self.pos
        smooth = [self.vectors @ (coefficients * (-t * self.values).exp()[:, None]) for t in SMOOTHING_TIMES]
        return self._standardised(((torch.stack(smooth) - self.pos) * self.normals).sum(2).T)

    @cached_property
    def gradients(self) -> Tensor:
        """``[V, 2, modes]`` of the lowest modes, in tangent frames that turn left about the normals."""
        corners, values = self.pos[self.face], self.vectors[:, :ORIENTING_MODES][self.face]
        normal = torch.linalg.cross(corners[1] - corners[0], corners[2] - corners[0])
        hats = torch.linalg.cross(normalize(normal)[None], corners.roll(1, 0) - corners.roll(-1, 0))
        each = torch.einsum("cfd,cfk->fdk", hats, values).repeat(3, 1, 1)
        sums = each.new_zeros(len(self.pos), *each.shape[1:]).index_add_(0, self.face.flatten(), each)
        areas = self.face.flatten().bincount(normal.norm(dim=1).repeat(3), len(self.pos)).clamp(min=1e-12)
        first = normalize(
            torch.linalg.cross(self.normals, torch.eye(3).float()[self.normals.abs().argmin(1)])
        )
        return torch.stack([first, torch.linalg.cross(self.normals, first)], 1) @ sums / areas[:, None, None]

    @cached_property
    def _apart(self) -> Tensor:
        """Positions in which limbs that touch are apart."""
        return torch.cat([self.pos, 0.05 * self.vectors[:, 1:8]], 1)

    @cached_property
    def _farthest_first(self) -> Tensor:
        points = self._apart.numpy()
        squares, gap = np.square(points).sum(1), np.full(len(points), np.inf, points.dtype)
        rows = [squares.argmax()]
        while len(rows) < min(MOST_SAMPLES, len(points)):
            np.minimum(gap, squares + squares[rows[-1]] - 2 * (points @ points[rows[-1]]), out=gap)
            rows.append(gap.argmax())
        return torch.from_numpy(np.array(rows))

    def _standardised(self, columns: Tensor) -> Tensor:
        """With a mean of 0, and rows whose mean squared length is 1."""
        columns = columns - self.mass @ columns
        return columns / (columns.size(1) * self.mass @ columns.square() + 1e-12).sqrt()


def _on_surface(mesh: Data, whole: Resampled) -> Tensor:
    """A vertex of the mesh for each of its normal form. An unused one or a crumb's only borrows its place."""
    pos, face = (part.cpu() for part in check_mesh(mesh))
    piece = torch.from_numpy(vertex_components(face, len(pos)))
    order = piece.bincount(vertex_areas(pos, face))[piece].argsort(descending=True, stable=True)
    return order[np.unique(whole.corners[order, 0].numpy(), return_index=True)[1]]


def nearest(points: Tensor, among: Tensor) -> Tensor:
    """For ``[..., n, channels]``, the nearest rows of ``[..., m, channels]``."""
    if points.dim() == 2:
        return nearest(points[None], among[None])[0]
    squares, size = among.square().sum(2).unsqueeze(1), max(32, SCORES_AT_ONCE // among[..., 0].numel())
    # NumPy's search is several times quicker than torch's.
    found = [
        torch.baddbmm(squares, part, among.mT, alpha=-2).numpy().argmin(2) for part in points.split(size, 1)
    ]
    return torch.from_numpy(np.concatenate(found, 1))
