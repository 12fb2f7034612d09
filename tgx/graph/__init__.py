"""Graph structure, prepared once for the kernels."""

from tgx.graph.laplacian import Laplacian

__all__ = ["Laplacian"]
