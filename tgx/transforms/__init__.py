"""PyG transforms."""

from tgx.transforms.degree_coordinates import DegreeCoordinates
from tgx.transforms.lambda_max import LaplacianLambdaMax

__all__ = ["DegreeCoordinates", "LaplacianLambdaMax"]
