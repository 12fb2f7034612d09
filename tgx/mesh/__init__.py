"""Triangle meshes: files, distances along the surface, functional maps, and the scores of matches."""

from tgx.mesh.geodesy.distances import geodesic_distance
from tgx.mesh.io.files import read, write
from tgx.mesh.maps.functional import functional_map, point_map, zoom_out
from tgx.mesh.maps.search import find_functional_map
from tgx.mesh.maps.spectral_mesh import SpectralMesh
from tgx.mesh.scores import MatchScores, match_scores

__all__ = [
    "MatchScores",
    "SpectralMesh",
    "find_functional_map",
    "functional_map",
    "geodesic_distance",
    "match_scores",
    "point_map",
    "read",
    "write",
    "zoom_out",
]
