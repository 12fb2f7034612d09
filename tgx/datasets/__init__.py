"""Named data sets, a user's own graph files, their splits, registered shapes, and PDE problems."""

from tgx.datasets.fields.problems import darcy2d, ks1d, ks2d, nlse1d, nlse2d
from tgx.datasets.nodes.files import read_graph
from tgx.datasets.nodes.named import load_dataset
from tgx.datasets.nodes.splits import split_masks
from tgx.datasets.shapes.creatures import creatures
from tgx.datasets.shapes.reading import read_shapes

__all__ = [
    "creatures",
    "darcy2d",
    "ks1d",
    "ks2d",
    "load_dataset",
    "nlse1d",
    "nlse2d",
    "read_graph",
    "read_shapes",
    "split_masks",
]
