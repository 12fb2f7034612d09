import errno
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from tgx._ops import series
from tgx._ops.features import to_dense
from tgx._ops.rounding import check_rounding, compute_dtype
from tgx._storage import StrPath, drafted
from tgx.filters import Chebyshev
from tgx.graph import Laplacian
from tgx.graph.edges import graph_of


class ChebyshevTerms(BaseTransform):
    """Set ``data.terms[:, k]`` to T_k(2L / λ_max - I) x for k ≤ K, so that filters train in mini-batches.

    Every basis is a sum of these terms. A spectral layer's ``from_terms`` takes any nodes' rows, and gives
    what the layer would give at those nodes on the whole graph.

    Args:
        K: The highest degree that will be needed.
        path: Keep the terms in this ``.npy`` file, mapped into memory. It is replaced if it exists.
        normalization, self_loops: As for ``Laplacian``, which also gets the graph's ``edge_weight``,
            ``lambda_max`` and ``batch``.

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
    ) -> None:
        check_terms_path(path)
        self.K = Chebyshev(K).K
        self.path, self.normalization, self.self_loops = path, normalization, self_loops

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
        data.terms = chebyshev_terms(to_dense(x), laplacian, self.K, self.path)
        return data

    def __repr__(self) -> str:
        options = f"normalization={self.normalization}, self_loops={self.self_loops}"
        return f"{type(self).__name__}({self.K}, {options})"


def check_terms_path(path: StrPath | None) -> None:
    if path is not None and Path(path).suffix.lower() != ".npy":
        raise ValueError(f"the terms would be written over {path}: name a file that ends in .npy")


@torch.no_grad()
def chebyshev_terms(x: Tensor, laplacian: Laplacian, K: int, path: StrPath | None) -> Tensor:
    """On the device of x, or on the CPU if in a file."""
    shape, dtype = (x.size(0), K + 1, x.size(1)), torch.promote_types(x.dtype, torch.float32)
    with _storage(shape, dtype, x.device, path) as terms:
        if x.numel():
            ones = torch.ones(K + 1, 1, device=x.device)
            x = x.to(compute_dtype(x.to(dtype), ones)).contiguous()
            matrix = laplacian._operator.matrix.cast(x.dtype)
            for k, term in enumerate(series.terms(matrix, x.unsqueeze(1), K + 1)):
                terms[:, k] = term[:, 0]
            if not laplacian._operator.bounded:
                check_rounding(matrix.cast(dtype), x, ones, term)  # as stored, not as computed
    return terms


@contextmanager
def _storage(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, path: StrPath | None
) -> Iterator[Tensor]:
    if path is None:
        yield torch.empty(shape, dtype=dtype, device=device)
        return
    with drafted(path) as draft:
        # Writing to a map on a full disk would kill the process, with no error to catch.
        needed, free = math.prod(shape) * dtype.itemsize, shutil.disk_usage(draft.parent).free
        if needed > free:
            raise OSError(errno.ENOSPC, f"the terms need {needed:,} bytes, but {free:,} are free", str(path))
        array = np.lib.format.open_memmap(draft, "w+", f"f{dtype.itemsize}", shape)
        yield torch.from_numpy(array)
        array.flush()
