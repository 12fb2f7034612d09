"""Whole networks, and their files."""

from tgx.models.bernnet import BernNet
from tgx.models.chebnet import ChebNet
from tgx.models.files import load, save
from tgx.models.gcn import GCN
from tgx.models.mnn import MNN
from tgx.models.monet import MoNet
from tgx.models.shape_matcher import ShapeMatcher

__all__ = ["GCN", "MNN", "BernNet", "ChebNet", "MoNet", "ShapeMatcher", "load", "save"]
