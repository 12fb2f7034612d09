"""PyG transforms."""

from tgx.transforms.chebyshev_terms import ChebyshevTerms
from tgx.transforms.degree_coordinates import DegreeCoordinates
from tgx.transforms.geodesic_polar import GeodesicPolar
from tgx.transforms.heat_kernel_signature import HeatKernelSignature
from tgx.transforms.intrinsic_laplacian import IntrinsicLaplacian
from tgx.transforms.lambda_max import LaplacianLambdaMax
from tgx.transforms.laplacian_degree import LaplacianDegree
from tgx.transforms.shot import SHOT
from tgx.transforms.wave_kernel_signature import WaveKernelSignature

__all__ = [
    "SHOT",
    "ChebyshevTerms",
    "DegreeCoordinates",
    "GeodesicPolar",
    "HeatKernelSignature",
    "IntrinsicLaplacian",
    "LaplacianDegree",
    "LaplacianLambdaMax",
    "WaveKernelSignature",
]
