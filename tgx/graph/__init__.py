"""Graph structure, prepared once for the kernels."""

from tgx.graph import exporting  # noqa: F401  (it registers the prepared graphs with torch)
from tgx.graph.box_tree import BoxTree
from tgx.graph.clusters import cluster_tree
from tgx.graph.coarsening import Coarsening, coarsen
from tgx.graph.eigenbasis import Eigenbasis
from tgx.graph.grid import periodic_grid
from tgx.graph.laplacian import Laplacian
from tgx.graph.neighborhoods import Neighborhoods

__all__ = [
    "BoxTree",
    "Coarsening",
    "Eigenbasis",
    "Laplacian",
    "Neighborhoods",
    "cluster_tree",
    "coarsen",
    "periodic_grid",
]
