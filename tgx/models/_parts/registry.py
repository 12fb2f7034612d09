"""Every model, under the name that its files and the command line know it by."""

from tgx.models._parts.classifier import NodeClassifier
from tgx.models._parts.field_network import FieldNetwork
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

MODELS: dict[str, type[NodeClassifier]] = {
    "bernnet": BernNet,
    "deep": DeepSpectralNet,
    "chebnet": ChebNet,
    "chebnet2": ChebNetII,
    "gpr": GPRGNN,
    "jacobi": JacobiConv,
    "favard": FavardGNN,
    "monet": MoNet,
    "gcn": GCN,
}
SAVED_MODELS: dict[str, type[NodeClassifier] | type[FieldNetwork] | type[ShapeMatcher]] = {
    **MODELS,
    "decoupled": DecoupledNet,
    "mnn": MNN,
    "multiscale": MultiscaleOperator,
    "matcher": ShapeMatcher,
}
