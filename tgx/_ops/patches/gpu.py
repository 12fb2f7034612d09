"""Patches on a GPU, with the Gaussians in registers. Nothing here waits for the device."""

from collections.abc import Callable, Iterator
from functools import cached_property
from math import gcd
from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from tgx._ops.gpu_launch import LOAD_BYTES, MIN_SIDE, Launcher, count_pieces, terms_at_once
from tgx._ops.patches import gpu_kernels
from tgx._ops.patches.edge_weights import Gradients
from tgx._ops.patches.gathering import Patches

BLOCK_BYTES = 1 << 29  # of patches
_MAX_KERNELS, _MAX_ROW_BYTES = 32, 256  # the largest tile that stays in the registers of two warps
_GAUSSIAN_EDGES = 64

# Programs wait on chains of loads, so many small ones beat a few large ones.
_CHOICES = {"WIDEN": 1, "num_warps": 2}, {"WIDEN": 1, "num_warps": 4}, {"WIDEN": 2, "num_warps": 4}
_gather = Launcher(gpu_kernels.gather_patches, *_CHOICES)
_sample = Launcher(gpu_kernels.sample_products, *_CHOICES)
_to_gaussians = Launcher(gpu_kernels.gaussian_gradients)


class TritonPatches(Patches):
    def gather(self, x: Tensor) -> Iterator[tuple[slice, Tensor]]:
        count, width, tile = self.kernels.size, x.size(1), self._tile(x)
        tile |= {"COLUMNS": min(max(next_power_of_2(width), MIN_SIDE), _MAX_ROW_BYTES // x.itemsize)}
        tiles = cdiv(count, self._kernels_at_once), cdiv(width, tile["COLUMNS"])
        piece_sums = x.new_empty(pieces := count_pieces(self.graph.col.size(0)), count, width)
        inputs = x, piece_sums, *self.graph, self.num_rows, pieces, *self._weights, width // tile["VECTOR"]
        if pieces:
            _gather((pieces, *tiles), piece_sums, 0, 1, *inputs, tune=False, **tile)
        for rows in self._blocks(x):
            patches = x.new_empty(rows.stop - rows.start, count, width)
            _gather((len(patches), *tiles), patches, rows.start, 0, *inputs, **tile)
            yield rows, patches

    def weight_gradients(self, pulled: Callable[[slice], Tensor], x: Tensor, wants_u: bool) -> Gradients:
        (edges, dims), count, tile = self.kernels.u.shape, self.kernels.size, self._tile(x)
        grad, pieces, tiles = (
            x.new_empty(edges, count),
            count_pieces(edges),
            cdiv(count, self._kernels_at_once),
        )
        inputs = x, *self.graph, self.num_rows, pieces, count, x.size(1) // tile["VECTOR"]
        for rows in self._blocks(x):
            grid = pieces + rows.stop - rows.start, tiles
            _sample(grid, grad, pulled(rows), rows.start, rows.stop, *inputs, **tile)
        if self.kernels.mu is None:
            return Gradients(grad, None, None)
        sums = x.new_empty(cdiv(edges, _GAUSSIAN_EDGES), 2, count, dims)
        grad_u = x.new_empty(tiles, edges, dims) if wants_u else None
        sizes: dict[str, Any] = {"EDGES": _GAUSSIAN_EDGES, "KERNELS": self._kernels_at_once}
        _to_gaussians((len(sums), tiles), sums, grad_u, grad, edges, *self._weights, **sizes)
        # Copies, as a custom op's results may not share memory.
        return Gradients(None if grad_u is None else grad_u.sum(0), sums[:, 0].sum(0), sums[:, 1].sum(0))

    @cached_property
    def _kernels_at_once(self) -> int:
        return min(max(next_power_of_2(self.kernels.size), MIN_SIDE), _MAX_KERNELS)

    @cached_property
    def _weights(self) -> tuple[Tensor | int | None, ...]:
        u, mu, sigma, period = self.kernels
        periods = u.new_zeros(u.size(1)) if any(period) else None
        for d, length in enumerate(period):
            if length and periods is not None:
                periods[d].fill_(length)  # a copy from the host would wait
        return u, mu, sigma, periods, self.kernels.size, u.size(1)

    def _tile(self, x: Tensor) -> dict[str, Any]:
        return {
            "VECTOR": gcd(x.size(1), LOAD_BYTES // x.itemsize),  # elements in one load
            "KERNELS": self._kernels_at_once,
            "TERMS": terms_at_once(x.dtype),
            "PRECISION": "ieee" if torch.version.hip else "tf32x3",  # three TF32 products match float32
        }

    def _blocks(self, x: Tensor) -> Iterator[slice]:
        """Rows come in fours, so that each block's slice of a tensor is aligned as the first one is."""
        size = 4 * max(1, BLOCK_BYTES // (4 * self.kernels.size * x.size(1) * x.itemsize))
        return (slice(start, min(start + size, self.num_rows)) for start in range(0, self.num_rows, size))
