"""Graph structure, prepared once for the kernels."""

from tgx.graph.coarsening import Coarsening, coarsen
from tgx.graph.laplacian import Laplacian

__all__ = ["Coarsening", "Laplacian", "coarsen"]
