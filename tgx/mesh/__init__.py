"""Triangle meshes: files, distances along the surface, and the scores of a correspondence."""

from tgx.mesh.geodesy.distances import geodesic_distance
from tgx.mesh.io.files import read, write
from tgx.mesh.scores import MatchScores, match_scores

__all__ = ["MatchScores", "geodesic_distance", "match_scores", "read", "write"]
