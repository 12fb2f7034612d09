"""Chebyshev terms whose type says which Laplacian made them, so that a layer can refuse another's.

Torch keeps a tensor's type through indexing, joining and moving. The usual terms, of the symmetrically
normalised Laplacian of an undirected graph, are plain tensors.
"""

import torch
from torch import Tensor


class RandomWalkTerms(Tensor):
    """Of ``normalization="rw"``."""


class UnnormalizedTerms(Tensor):
    """Of ``normalization=None``."""


class DirectedTerms(Tensor):
    """Of a directed graph, normalised by the sources' out-degrees and the targets' in-degrees."""


TERMS_OF = {"sym": Tensor, "rw": RandomWalkTerms, None: UnnormalizedTerms}

torch.serialization.add_safe_globals([RandomWalkTerms, UnnormalizedTerms, DirectedTerms])
