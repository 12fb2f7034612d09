"""Chebyshev terms whose type says which Laplacian made them, so that a layer can refuse another's.

Torch keeps a tensor's type through indexing, joining and moving. The usual terms, of the symmetrically
normalised Laplacian of an undirected graph, are plain tensors.
"""

from typing import Any, Self

import torch
from torch import Tensor


class _Terms(Tensor):
    """Torch copies and formats only plain tensors by itself."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.detach().clone().requires_grad_(self.requires_grad)  # type: ignore[return-value]

    def __format__(self, spec: str) -> str:
        return format(self.as_subclass(Tensor), spec)


class RandomWalkTerms(_Terms):
    """Of ``normalization="rw"``."""


class UnnormalizedTerms(_Terms):
    """Of ``normalization=None``."""


class DirectedTerms(_Terms):
    """Of a directed graph, normalised by the sources' out-degrees and the targets' in-degrees."""


TERMS_OF = {"sym": Tensor, "rw": RandomWalkTerms, None: UnnormalizedTerms}

torch.serialization.add_safe_globals([RandomWalkTerms, UnnormalizedTerms, DirectedTerms])
