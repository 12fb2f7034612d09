"""PyG transforms."""

from tgx.transforms.degree_coordinates import DegreeCoordinates
from tgx.transforms.geodesic_polar import GeodesicPolar
from tgx.transforms.heat_kernel_signature import HeatKernelSignature
from tgx.transforms.intrinsic_laplacian import IntrinsicLaplacian
from tgx.transforms.lambda_max import LaplacianLambdaMax
from tgx.transforms.shot import SHOT
from tgx.transforms.wave_kernel_signature import WaveKernelSignature

__all__ = [
    "SHOT",
    "DegreeCoordinates",
    "GeodesicPolar",
    "HeatKernelSignature",
    "IntrinsicLaplacian",
    "LaplacianLambdaMax",
    "WaveKernelSignature",
]
