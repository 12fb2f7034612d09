import errno
import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from tgx._migrations.layers import pickled_filter
from tgx._ops.chebyshev import Operator
from tgx._ops.series import recurrence
from tgx._ops.series.rounding import check_rounding, compute_dtype
from tgx._ops.sparse.features import to_dense
from tgx._storage import StrPath, drafted
from tgx.filters import Chebyshev
from tgx.graph import Laplacian
from tgx.graph.edges import graph_of
from tgx.graph.terms import TERMS_OF, DirectedTerms


class ChebyshevTerms(BaseTransform):
    """Set ``data.terms[:, k]`` to T_k(2L / λ_max - I) x for k ≤ K, so that filters train in mini-batches.

    Every basis is a sum of these terms. A spectral layer's ``from_terms`` takes any nodes' rows, and gives
    what the layer would give at those nodes on the whole graph.

    The terms remember their normalisation through torch's operations, though not through NumPy. Unless they
    are the usual terms of an undirected graph, they do so as a subclass of ``Tensor``; give ``torch.compile``
    ``terms.as_subclass(torch.Tensor)``.

    Args:
        K: The highest degree that will be needed.
        path: Keep the terms in this ``.npy`` file, mapped into memory. It is replaced if it exists.
        normalization, self_loops: As for ``Laplacian``, which also gets the graph's ``edge_weight``,
            ``lambda_max`` and ``batch``.
        source_degrees: Normalise a directed graph as ``ChebConv`` does, by its out-degrees alone.

    Shapes:
        x ``[nodes, channels]`` → terms ``[nodes, K + 1, channels]``, in float32 unless x is float64.

    >>> pair = Data(x=torch.tensor([[1.0], [0.0]]), edge_index=torch.tensor([[0, 1], [1, 0]]))
    >>> ChebyshevTerms(2)(pair).terms[..., 0].tolist()
    [[1.0, 0.0, 1.0], [0.0, -1.0, 0.0]]
    """

    def __init__(
        self,
        K: int,
        *,
        path: StrPath | None = None,
        normalization: str | None = "sym",
        self_loops: bool = False,
        source_degrees: bool = False,
    ) -> None:
        check_terms_path(path)
        self.K = Chebyshev(K).K
        self.path, self.normalization, self.self_loops = path, normalization, self_loops
        self.source_degrees = source_degrees

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        pickled_filter(attributes)
        self.__dict__.update(attributes)

    def forward(self, data: Data) -> Data:
        x = data.x
        if not isinstance(x, Tensor) or x.dim() != 2 or not x.is_floating_point():
            found = f"{list(x.shape)} of {x.dtype}" if isinstance(x, Tensor) else x
            raise ValueError(f"ChebyshevTerms needs x, [nodes, channels] floats, got {found}")
        laplacian = Laplacian(
            graph_of(data),
            data.edge_weight,
            len(x),
            self.normalization,
            data.get("lambda_max"),
            data.batch,
            self.self_loops,
        )
        terms = chebyshev_terms(to_dense(x), laplacian, self.K, self.path, self.source_degrees)
        is_directed = laplacian._operator_of(self.source_degrees) is not laplacian._operator
        data.terms = terms.as_subclass(DirectedTerms if is_directed else TERMS_OF[self.normalization])
        return data

    def __repr__(self) -> str:
        options = f"normalization={self.normalization}, self_loops={self.self_loops}"
        return f"{type(self).__name__}({self.K}, {options})"


def check_terms_path(path: StrPath | None) -> None:
    if path is not None and Path(path).suffix.lower() != ".npy":
        raise ValueError(f"the terms would be written over {path}: name a file that ends in .npy")


@torch.no_grad()
def chebyshev_terms(
    x: Tensor, laplacian: Laplacian, K: int, path: StrPath | None, source_degrees: bool = False
) -> Tensor:
    """On the device of x, or on the CPU if in a file."""
    shape, dtype = (x.size(0), K + 1, x.size(1)), torch.promote_types(x.dtype, torch.float32)
    operator = laplacian._operator_of(source_degrees)
    if path is None:
        return _fill(torch.empty(shape, dtype=dtype, device=x.device), x, operator)
    with drafted(path, private=True) as draft:
        # Writing to a map on a full disk would kill the process, with no error to catch.
        needed, free = math.prod(shape) * dtype.itemsize, shutil.disk_usage(draft.parent).free
        if needed > free:
            raise OSError(errno.ENOSPC, f"the terms need {needed:,} bytes, but {free:,} are free")
        array = np.lib.format.open_memmap(draft, "w+", f"f{dtype.itemsize}", shape)
        _fill(torch.from_numpy(array), x, operator)
        array.flush()
        del array  # Windows cannot rename a file that is mapped
    return torch.from_numpy(np.load(path, mmap_mode="r+"))


def _fill(terms: Tensor, x: Tensor, operator: Operator) -> Tensor:
    if x.numel():
        ones = torch.ones(terms.size(1), 1, device=x.device)
        x = x.to(compute_dtype(x.to(terms.dtype), ones)).contiguous()
        matrix = operator.matrix.cast(x.dtype)
        for k, term in enumerate(recurrence.terms(matrix, x.unsqueeze(1), len(ones))):
            terms[:, k] = term[:, 0]
        if not operator.bounded:
            check_rounding(matrix.cast(terms.dtype), matrix, x, ones, term)  # as stored, not as computed
    return terms
