"""How unlike two surfaces are, whatever their pose and triangles, and how well matches join them."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from tgx.mesh.resampling import Resampled, to_resolution
from tgx.mesh.spectrum import spectrum
from tgx.mesh.surface import components, rim_edges, side_lengths, vertex_areas, vertex_components

RESOLUTION = 1500
MODES = 20
BUILD = 0.15  # how much a stouter or slimmer build counts
HOLES = 3  # the widest ones count: a cut leaves one or two, and a scanner many narrow ones
NEAR, APART = 0.03, 0.1  # of √area


class Outline(NamedTuple):
    """Of a surface of area 1."""

    eigenvalues: np.ndarray  # the lowest that are not 0
    opening: float  # the radius of one hole as large as its widest ones together


def outline(surface: Resampled) -> Outline:
    """Of a mesh in normal form."""
    pos, face, *_ = to_resolution(surface.select(torch.arange(1)), RESOLUTION)
    values, _, mass = spectrum(pos, face, MODES + int(vertex_components(face, len(pos)).max()) + 1)
    return Outline((values[values > 0][:MODES] * mass.sum()).numpy(), opening(surface))


def opening(surface: Resampled) -> float:
    """A hole's radius is the spread of its rim. The rim's length would grow with its raggedness."""
    ends = rim_edges(surface.face).numpy()
    hole = components(ends[0], ends[1], len(surface.pos))[ends[0]]
    start, end = surface.pos.numpy()[ends]
    shares = np.linalg.norm(end - start, axis=1)
    shares /= np.bincount(hole, shares)[hole]
    variances = sum(
        np.bincount(hole, shares * axis**2) - np.bincount(hole, shares * axis) ** 2
        for axis in (start + end).T / 2
    )
    return float(np.sort(variances)[-HOLES:].clip(0).sum() ** 0.5)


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


def covered_and_torn(surface: Resampled, template: Resampled, matches: Tensor) -> tuple[float, float]:
    """The share of the template that lies near a match, and of the surface that the matches pull apart.

    Both are in normal form, and ``matches`` has a point of the template for each point of the surface.
    """
    image = torch.zeros_like(surface.pos)
    image[surface.corners[:, 0]] = template.pos[template.corners[matches, 0]]
    is_near = torch.from_numpy(KDTree(image.unique(dim=0).numpy()).query(template.pos.numpy())[0] < NEAR)
    before, after = side_lengths(surface.pos, surface.face), side_lengths(image, surface.face)
    torn = before[after > before + APART].square().sum() / before.square().sum()
    return float(vertex_areas(template.pos, template.face)[is_near].sum()), float(torn)
