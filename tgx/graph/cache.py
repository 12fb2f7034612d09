from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tgx.graph.edges import edge_list
from tgx.graph.laplacian import Laplacian


class LaplacianCache:
    """The last graph's Laplacian, reused only while the graph has the same contents.

    Neither a tensor's identity nor its version would do: writes through NumPy or ``.data`` change neither.
    """

    def __init__(self) -> None:
        self._entry: tuple[Any, Tensor, Tensor | None, Laplacian] | None = None

    def get(
        self, build: Callable[[], Laplacian], graph: Any, edge_weight: Tensor | None, *key: Any
    ) -> Laplacian:
        """``key`` holds whatever else decides what ``build`` gives."""
        if torch.compiler.is_compiling():
            return build()
        edge_index, weight, sizes = edge_list(graph, edge_weight, "edge_weight")
        if weight is not None and weight.requires_grad:  # each backward pass needs a graph of its own
            return build()
        # Tensors made in inference mode cannot be saved for a backward pass.
        key += sizes, edge_index.device, torch.is_inference_mode_enabled()
        entry = self._entry
        if (
            entry is None
            or entry[0] != key
            or not (_equal(entry[1], edge_index) and _equal(entry[2], weight))
        ):
            laplacian = build()
            entry = self._entry = (
                key,
                edge_index.clone(),
                None if weight is None else weight.clone(),
                laplacian,
            )
        return entry[3]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copied or pickled layer does not carry the graph along."""
        return LaplacianCache, ()


def _equal(kept: Tensor | None, given: Tensor | None) -> bool:
    if kept is None or given is None:
        return kept is given
    return (kept.dtype, kept.device) == (given.dtype, given.device) and torch.equal(kept, given)
