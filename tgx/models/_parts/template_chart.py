"""Distances on a matcher's template, which take long enough to find that the last template's are kept."""

import hashlib
from functools import cached_property

import numpy as np
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor
from torch_geometric.data import Data

from tgx._ops.devices import cpu_by_default
from tgx.mesh.normal_form import normal_form
from tgx.mesh.resampling import Resampled, to_resolution
from tgx.mesh.surface import edge_graph, farthest_points, ring_means

RESOLUTION = 1500
BEACONS = 16
POSITIONS, DISTANCES = 10, 5  # their weights among the coordinates


class TemplateChart:
    """On the CPU, and at area 1. Distances are found only for a model that asks for them.

    Attributes:
        whole: The template in normal form.
        positions, rings: Of the template's vertices, and the means of their neighbours'.
    """

    @cpu_by_default
    def __init__(self, template: Data, pieces: int) -> None:
        self.whole = normal_form(template, pieces)
        self.positions = self.whole.at_points(self.whole.pos).float()
        self.rings = self.whole.at_points(ring_means(self.whole.pos, self.whole.face)).float()

    @cached_property
    def coarse(self) -> Resampled:
        """A copy with few vertices, whose points are the template's vertices."""
        return to_resolution(self.whole, min(RESOLUTION, len(self.whole.pos)))

    @cached_property
    def distances(self) -> Tensor:
        """Along the edges, between all of that copy's vertices."""
        distances = dijkstra(edge_graph(self.coarse.pos, self.coarse.face))
        return torch.from_numpy(distances.clip(max=distances[np.isfinite(distances)].max())).float()

    @cached_property
    def coordinates(self) -> Tensor:
        """Of the template's vertices. They are close only for points that are close on the surface."""
        beacons = farthest_points(self.coarse.pos, self.coarse.face, BEACONS)[0]
        distances = self.coarse.at_points(self.distances[:, beacons])
        return torch.cat([POSITIONS * self.positions, DISTANCES * distances], 1)


_last: dict[tuple[bytes, int], TemplateChart] = {}


def chart_of(pos: Tensor, face: Tensor, pieces: int) -> TemplateChart:
    pos, face = pos.cpu(), face.cpu()
    key = hashlib.sha256(pos.numpy().tobytes() + face.numpy().tobytes()).digest(), pieces
    chart = _last.get(key) or TemplateChart(Data(pos=pos, face=face), pieces)
    _last.clear()
    _last[key] = chart
    return chart
