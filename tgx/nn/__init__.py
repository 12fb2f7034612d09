"""``MessagePassing`` layers on the tuned kernels."""

from tgx.nn.bern_conv import BernConv
from tgx.nn.box_conv import BoxConv
from tgx.nn.box_pool import BoxPool
from tgx.nn.box_unpool import BoxUnpool
from tgx.nn.cheb_conv import ChebConv
from tgx.nn.favard_filter import FavardFilter
from tgx.nn.gmm_conv import GMMConv
from tgx.nn.patch_conv import PatchConv
from tgx.nn.poly_filter import PolyFilter
from tgx.nn.pooling import cluster_pool
from tgx.nn.spectral_conv import SpectralConv
from tgx.nn.spline_spectral_conv import SplineSpectralConv

__all__ = [
    "BernConv",
    "BoxConv",
    "BoxPool",
    "BoxUnpool",
    "ChebConv",
    "FavardFilter",
    "GMMConv",
    "PatchConv",
    "PolyFilter",
    "SpectralConv",
    "SplineSpectralConv",
    "cluster_pool",
]
