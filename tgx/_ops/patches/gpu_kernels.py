"""Triton kernels for patches. A program takes one *piece* of a row, ``EDGES`` entries a trip.

A row's *head* is its first ``PIECE`` entries, and the rest is cut into *tails* as long. Every ``PIECE``-th
entry of the graph is a *mark*. A full piece holds exactly one mark, which stands for the piece that follows,
so the marks list all tails, among empty ones, and the host need not wait for the device to count them.

``gaussians`` is mu and scale as ``[dims, 2, count]``; without it, ``u`` holds the weights themselves. Widths
and loops follow ``step_kernels``.
"""

import triton
import triton.language as tl

_SIZES = ["num_marks", "first_row", "end_row", "count", "dims", "vectors"]


@triton.jit
def _find_piece(rowptr, mark_rows, num_marks, first_row, end_row, PIECE: tl.constexpr):
    """The row within the block, and the range of entries. Tails come first, as they are the longest."""
    slot = tl.program_id(0).to(tl.int64)
    is_tail = slot < num_marks
    row = tl.where(is_tail, tl.load(mark_rows + slot, is_tail, 0), first_row + slot - num_marks)
    start, end = tl.load(rowptr + row).to(tl.int64), tl.load(rowptr + (row + 1)).to(tl.int64)
    start += tl.where(is_tail, (slot * PIECE - start) // PIECE + 1, 0) * PIECE
    end = tl.where((first_row <= row) & (row < end_row), tl.minimum(end, start + PIECE), start)
    return row - first_row, start, end


@triton.jit
def _difference(u, gaussians, periods, count, dims, edge, live, k, in_count, d):
    """u - mu along coordinate ``d``, wrapped, and the scale that goes with it."""
    mu = tl.load(gaussians + 2 * d * count + k, in_count, 0.0)
    scale = tl.load(gaussians + (2 * d + 1) * count + k, in_count, 0.0)
    difference, period = tl.load(u + (edge * dims + d), live, 0.0) - mu, tl.load(periods + d)
    if period != 0:
        difference -= period * tl.floor(difference / period + 0.5)
    return difference, scale


@triton.jit
def _weights(u, gaussians, periods, count, dims, edge, live, k, in_count):
    """w[edge, k], and 0 in idle lanes. One of ``edge`` and ``k`` is a row and the other a column."""
    used = live & in_count
    if gaussians is None:
        weights = tl.load(u + (edge * dims + k), used, 0.0)
    else:
        square = tl.full(used.shape, 0, u.dtype.element_ty)
        d = tl.full((), 0, tl.int64)
        while d < dims:
            difference, scale = _difference(u, gaussians, periods, count, dims, edge, live, k, in_count, d)
            offset = difference * scale
            square += offset * offset
            d += 1
        weights = tl.where(used, tl.exp(-0.5 * square), 0.0)
    return weights


@triton.jit(do_not_specialize=_SIZES)
def gather_patches(
    patches, x, num_marks, mark_rows, first_row, end_row, rowptr, col, order,
    u, gaussians, periods, count, dims, vectors,
    VECTOR: tl.constexpr, KERNELS: tl.constexpr, COLUMNS: tl.constexpr, EDGES: tl.constexpr,
    PIECE: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """With no marks, store the heads' patches; a later launch, of marks alone, adds the tails' to them.

    The grid is pieces × kernel tiles × column tiles.
    """
    row, start, end = _find_piece(rowptr, mark_rows, num_marks, first_row, end_row, PIECE)
    width = vectors.to(tl.int64) * VECTOR
    k = tl.program_id(1).to(tl.int64) * KERNELS + tl.arange(0, KERNELS)[:, None]
    column = tl.program_id(2).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    in_count, in_width, has_entries = k < count, column < width, start < end
    patch = tl.full((KERNELS, COLUMNS), 0, x.dtype.element_ty)
    while start < end:
        entry = start + tl.arange(0, EDGES)
        live = entry < end
        source = tl.load(col + entry, live, 0).to(tl.int64)[:, None]
        edge = tl.load(order + entry, live, 0).to(tl.int64)[None, :]
        features = tl.load(x + (source * width + column), live[:, None] & in_width, 0.0)
        weights = _weights(u, gaussians, periods, count, dims, edge, live[None, :], k, in_count)
        patch += tl.dot(weights, features, input_precision=PRECISION)
        start += EDGES
    patches += (row * count + k) * width + column
    if num_marks == 0:
        tl.store(patches, patch, in_count & in_width)
    elif has_entries:
        tl.atomic_add(patches, patch, in_count & in_width, "relaxed")


@triton.jit(do_not_specialize=_SIZES)
def spread_patches(
    patches, out, num_marks, mark_rows, first_row, end_row, rowptr, col, order,
    u, gaussians, periods, count, dims, vectors,
    VECTOR: tl.constexpr, KERNELS: tl.constexpr, COLUMNS: tl.constexpr, EDGES: tl.constexpr,
    PIECE: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Add the gradient of x to ``out``. The grid is that of ``gather_patches``."""
    row, start, end = _find_piece(rowptr, mark_rows, num_marks, first_row, end_row, PIECE)
    width = vectors.to(tl.int64) * VECTOR
    k = tl.program_id(1).to(tl.int64) * KERNELS + tl.arange(0, KERNELS)
    column = tl.program_id(2).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    in_count, in_width = k < count, column < width
    if start < end:
        patch = tl.load(
            patches + ((row * count + k[:, None]) * width + column), in_count[:, None] & in_width, 0.0
        )
        while start < end:
            entry = start + tl.arange(0, EDGES)[:, None]
            live = entry < end
            source = tl.load(col + entry, live, 0).to(tl.int64)
            edge = tl.load(order + entry, live, 0).to(tl.int64)
            weights = _weights(u, gaussians, periods, count, dims, edge, live, k[None, :], in_count[None, :])
            shares = tl.dot(weights, patch, input_precision=PRECISION)
            tl.atomic_add(out + (source * width + column), shares, live & in_width, "relaxed")
            start += EDGES


@triton.jit(do_not_specialize=_SIZES)
def add_weight_gradients(
    patches, x, grad_u, partial_sums, COPIES: tl.constexpr,
    num_marks, mark_rows, first_row, end_row, rowptr, col, order, u, gaussians, periods, count, dims, vectors,
    VECTOR: tl.constexpr, KERNELS: tl.constexpr, COLUMNS: tl.constexpr, EDGES: tl.constexpr,
    PIECE: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """The grid is pieces × kernel tiles. Fused with ``spread_patches``, it would run out of registers.

    ``partial_sums`` holds ``COPIES`` gradients of ``gaussians``, which programs take in turn.
    """
    row, start, end = _find_piece(rowptr, mark_rows, num_marks, first_row, end_row, PIECE)
    width = vectors.to(tl.int64) * VECTOR
    k = tl.program_id(1).to(tl.int64) * KERNELS + tl.arange(0, KERNELS)[None, :]
    in_count = k < count
    while start < end:
        entry = start + tl.arange(0, EDGES)[:, None]
        live = entry < end
        source = tl.load(col + entry, live, 0).to(tl.int64)
        edge = tl.load(order + entry, live, 0).to(tl.int64)
        grad = tl.full((EDGES, KERNELS), 0, u.dtype.element_ty)
        tile = tl.full((), 0, tl.int64)
        while tile * COLUMNS < width:
            column = tile * COLUMNS + tl.arange(0, COLUMNS)
            in_width = column < width
            features = tl.load(x + (source * width + column[None, :]), live & in_width[None, :], 0.0)
            patch = tl.load(
                patches + ((row * count + k) * width + column[:, None]), in_count & in_width[:, None], 0.0
            )
            grad += tl.dot(features, patch, input_precision=PRECISION)
            tile += 1

        if gaussians is None:
            tl.atomic_add(grad_u + (edge * dims + k), grad, live & in_count, "relaxed")
        else:
            weights = _weights(u, gaussians, periods, count, dims, edge, live, k, in_count)
            grad = tl.where(live & in_count, grad * weights, 0.0)  # an idle lane may hold 0 · ∞
            sums = partial_sums + tl.program_id(0).to(tl.int64) % COPIES * dims * 2 * count
            d = tl.full((), 0, tl.int64)
            while d < dims:
                difference, scale = _difference(
                    u, gaussians, periods, count, dims, edge, live, k, in_count, d
                )
                pull = grad * (difference * scale)
                to_mu = tl.sum(pull * scale, 0, keep_dims=True)
                to_scale = -tl.sum(pull * difference, 0, keep_dims=True)
                tl.atomic_add(sums + 2 * d * count + k, to_mu, in_count, "relaxed")
                tl.atomic_add(sums + (2 * d + 1) * count + k, to_scale, in_count, "relaxed")
                if grad_u is not None:
                    to_u = -tl.sum(pull * scale, 1, keep_dims=True)
                    tl.atomic_add(grad_u + (edge * dims + d), to_u, live, "relaxed")
                d += 1
        start += EDGES
