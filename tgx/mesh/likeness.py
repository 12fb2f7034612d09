"""How unlike two surfaces are, in what no pose and no triangulation changes."""

from typing import NamedTuple

import numpy as np
import torch

from tgx.mesh.resampling import Resampled, to_resolution
from tgx.mesh.spectrum import spectrum
from tgx.mesh.surface import components, rim_edges, vertex_components

RESOLUTION = 1500
MODES = 20
BUILD = 0.15  # how much a stouter or slimmer build counts


class Outline(NamedTuple):
    """Of a surface of area 1."""

    eigenvalues: np.ndarray  # the lowest that are not 0
    opening: float  # the length of its longest boundary


def outline(surface: Resampled) -> Outline:
    """Of a mesh in normal form."""
    ends = rim_edges(surface.face).numpy()
    lengths = (surface.pos[ends[0]] - surface.pos[ends[1]]).norm(dim=1).numpy()
    opening = np.bincount(components(ends[0], ends[1], len(surface.pos))[ends[0]], lengths).max(initial=0)
    pos, face, *_ = to_resolution(surface.select(torch.arange(1)), RESOLUTION)
    values, _, mass = spectrum(pos, face, MODES + int(vertex_components(face, len(pos)).max()) + 1)
    return Outline((values[values > 0][:MODES] * mass.sum()).numpy(), float(opening))


def spectral_gap(one: Outline, other: Outline) -> float:
    """The root mean square of the logarithms of the eigenvalues' ratios.

    Stouter limbs raise the lowest eigenvalues together, and later ones less and less. Two people can differ
    in that as much as a body and its half, so it counts little.
    """
    count = min(len(one.eigenvalues), len(other.eigenvalues))
    ratios = np.log(one.eigenvalues[:count] / other.eigenvalues[:count])
    build = np.linspace(1, 0, count, endpoint=False)
    ratios -= (1 - BUILD) * build * (build @ ratios) / (build @ build)
    return float(np.sqrt(np.mean(ratios**2)))
