"""Whole networks, and their files."""

from tgx.models._parts.classifier import NodeClassifier
from tgx.models._parts.files import load, save
from tgx.models.bernnet import BernNet
from tgx.models.chebnet import ChebNet
from tgx.models.chebnet2 import ChebNetII
from tgx.models.decoupled import DecoupledNet
from tgx.models.deep import DeepSpectralNet
from tgx.models.favard import FavardGNN
from tgx.models.gcn import GCN
from tgx.models.gpr import GPRGNN
from tgx.models.jacobi import JacobiConv
from tgx.models.mnn import MNN
from tgx.models.monet import MoNet
from tgx.models.multiscale_operator import MultiscaleOperator
from tgx.models.shape_matcher import ShapeMatcher

__all__ = [
    "GCN",
    "GPRGNN",
    "MNN",
    "BernNet",
    "ChebNet",
    "ChebNetII",
    "DecoupledNet",
    "DeepSpectralNet",
    "FavardGNN",
    "JacobiConv",
    "MoNet",
    "MultiscaleOperator",
    "NodeClassifier",
    "ShapeMatcher",
    "load",
    "save",
]
