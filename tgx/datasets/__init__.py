"""Named data sets, a user's own graph files, and splits for node classification."""

from tgx.datasets.files import read_graph
from tgx.datasets.named import load_dataset
from tgx.datasets.splits import split_masks

__all__ = ["load_dataset", "read_graph", "split_masks"]
