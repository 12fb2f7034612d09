"""Triton kernels for patches. A program takes one row, or one piece of a hub.

Without ``mu``, ``u`` holds the weights themselves. The width comes as ``vectors * VECTOR``, and a product
sums ``TERMS · WIDEN`` terms at a time.
"""

import triton
import triton.language as tl

from tgx._ops.gpu_kernels import _add_product, _find_entries, _skip_pieces
from tgx._ops.patches import reference

_FLOOR = tl.constexpr(reference.VARIANCE_FLOOR)
_EDGES = tl.constexpr(16)  # the least side of a tl.dot
_GRAPH = ["rowptr", "col", "order", "first_row", "num_rows", "num_pieces", "count", "vectors"]
_GAUSSIANS = ["u", "mu", "sigma", "dims"]  # the arrays of both lists may be slices, at any alignment


@triton.jit
def _offset(u, mu, sigma, periods, dims, edge, live, k, in_count, d):
    """(u - mu) · scale along coordinate ``d``, wrapped; then sigma, and the scale."""
    width = tl.load(sigma + (k * dims + d), in_count, 1.0)
    scale = 1.0 / tl.sqrt(width * width + _FLOOR)
    difference = tl.load(u + (edge * dims + d), live, 0.0) - tl.load(mu + (k * dims + d), in_count, 0.0)
    if periods is not None:
        period = tl.load(periods + d)
        if period != 0:
            difference -= period * tl.floor(difference / period + 0.5)
    return difference * scale, width, scale


@triton.jit
def _weights(u, mu, sigma, periods, dims, edge, live, k, in_count):
    """w[edge, k], and 0 in idle lanes. One of ``edge`` and ``k`` is a row and the other a column."""
    used = live & in_count
    if mu is None:
        weights = tl.load(u + (edge * dims + k), used, 0.0)
    else:
        square = tl.full(used.shape, 0, u.dtype.element_ty)
        d = tl.full((), 0, tl.int64)
        while d < dims:
            offset = _offset(u, mu, sigma, periods, dims, edge, live, k, in_count, d)[0]
            square += offset * offset
            d += 1
        weights = tl.where(used, tl.exp(-0.5 * square), 0.0)
    return weights


@triton.jit(do_not_specialize=[*_GRAPH, *_GAUSSIANS, "presums"])
def gather_patches(
    patches, first_row, presums, x, piece_sums, rowptr, col, order, num_rows, num_pieces,
    u, mu, sigma, periods, count, dims, vectors,
    VECTOR: tl.constexpr, KERNELS: tl.constexpr, COLUMNS: tl.constexpr, TERMS: tl.constexpr,
    WIDEN: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """The grid is rows × kernel tiles × column tiles. With ``presums``, pieces take the place of rows."""
    slot = tl.program_id(0).to(tl.int64)
    _, start, length, piece, pieces = _find_entries(
        rowptr, num_rows, num_pieces, first_row + slot, presums != 0
    )
    width = vectors.to(tl.int64) * VECTOR
    k = tl.program_id(1).to(tl.int64) * KERNELS + tl.arange(0, KERNELS)[:, None]
    column = tl.program_id(2).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    in_count, in_width = k < count, column < width
    patch = tl.full((KERNELS, COLUMNS), 0, x.dtype.element_ty)
    done = tl.full((), 0, tl.int64)
    while done < length:
        place = done + tl.arange(0, TERMS * WIDEN)
        entry, live = _skip_pieces(start + place, piece, pieces), place < length
        source = tl.load(col + entry, live, 0).to(tl.int64)[:, None]
        edge = tl.load(order + entry, live, 0).to(tl.int64)[None, :]
        features = tl.load(x + (source * width + column), live[:, None] & in_width, 0.0)
        weights = _weights(u, mu, sigma, periods, dims, edge, live[None, :], k, in_count)
        patch = _add_product(patch, weights, features, PRECISION)
        done += TERMS * WIDEN
    end_piece = piece + pieces
    while piece < end_piece:
        patch += tl.load(piece_sums + ((piece * count + k) * width + column), in_count & in_width, 0.0)
        piece += 1
    if (presums == 0) | (length > 0):
        tl.store(patches + ((slot * count + k) * width + column), patch, in_count & in_width)


@triton.jit(do_not_specialize=[*_GRAPH, "end_row"])
def sample_products(
    grad, pulled, first_row, end_row, x, rowptr, col, order, num_rows, num_pieces, count, vectors,
    VECTOR: tl.constexpr, KERNELS: tl.constexpr, TERMS: tl.constexpr, WIDEN: tl.constexpr,
    PRECISION: tl.constexpr,
):  # fmt: skip
    """grad[e, k] = ⟨pulled[row(e), k], x[col(e)]⟩. The grid is pieces and then rows × kernel tiles."""
    slot = tl.program_id(0).to(tl.int64)
    is_piece = slot < num_pieces
    slot = tl.where(is_piece, slot, slot - num_pieces + first_row)
    row, start, length, piece, pieces = _find_entries(rowptr, num_rows, num_pieces, slot, is_piece)
    length = tl.where((first_row <= row) & (row < end_row), length, 0)
    width = vectors.to(tl.int64) * VECTOR
    k = tl.program_id(1).to(tl.int64) * KERNELS + tl.arange(0, KERNELS)[None, :]
    in_count = k < count
    pulled += ((row - first_row) * count + k) * width
    done = tl.full((), 0, tl.int64)
    while done < length:
        place = done + tl.arange(0, _EDGES)[:, None]
        entry, live = _skip_pieces(start + place, piece, pieces), place < length
        source = tl.load(col + entry, live, 0).to(tl.int64)
        sums = tl.full((_EDGES, KERNELS), 0, x.dtype.element_ty)
        tile = tl.full((), 0, tl.int64)
        while tile * (TERMS * WIDEN) < width:
            column = tile * (TERMS * WIDEN) + tl.arange(0, TERMS * WIDEN)
            in_width = column < width
            features = tl.load(x + (source * width + column[None, :]), live & in_width[None, :], 0.0)
            patch = tl.load(pulled + column[:, None], in_count & in_width[:, None], 0.0)
            sums = _add_product(sums, features, patch, PRECISION)
            tile += 1
        edge = tl.load(order + entry, live, 0).to(tl.int64)
        tl.store(grad + (edge * count + k), sums, live & in_count)
        done += _EDGES


@triton.jit(do_not_specialize=["num_edges", "count", *_GAUSSIANS])
def gaussian_gradients(
    sums, grad_u, grad, num_edges, u, mu, sigma, periods, count, dims,
    EDGES: tl.constexpr, KERNELS: tl.constexpr,
):  # fmt: skip
    """From the weights' ``grad``, a share of the others. The grid is blocks of edges × kernel tiles.

    ``sums`` is ``[blocks, mu and sigma, count, dims]``, and ``grad_u`` is ``[tiles, edges, dims]``.
    """
    block, tile = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    edge, k = block * EDGES + tl.arange(0, EDGES)[:, None], tile * KERNELS + tl.arange(0, KERNELS)[None, :]
    live, in_count = edge < num_edges, k < count
    weights = _weights(u, mu, sigma, periods, dims, edge, live, k, in_count)
    weighted = weights * tl.load(grad + (edge * count + k), live & in_count, 0.0)
    d = tl.full((), 0, tl.int64)
    while d < dims:
        offset, width, scale = _offset(u, mu, sigma, periods, dims, edge, live, k, in_count, d)
        pull = weighted * offset
        to_sigma = tl.sum(pull * offset, 0, keep_dims=True) * (width * scale * scale)
        tl.store(
            sums + ((2 * block * count + k) * dims + d), tl.sum(pull, 0, keep_dims=True) * scale, in_count
        )
        tl.store(sums + (((2 * block + 1) * count + k) * dims + d), to_sigma, in_count)
        if grad_u is not None:
            to_u = -tl.sum(pull * scale, 1, keep_dims=True)
            tl.store(grad_u + ((tile * num_edges + edge) * dims + d), to_u, live)
        d += 1
