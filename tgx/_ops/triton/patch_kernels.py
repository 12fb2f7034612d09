"""Triton kernels for patches. A program takes one *piece* of a row, ``EDGES`` entries a trip.

A row's *head* is its first ``PIECE`` entries, and the rest is cut into *tails* as long. Every ``PIECE``-th
entry of the graph is a *mark*. A full piece holds exactly one mark, which stands for the piece that follows,
so the marks list all tails, among empty ones, and the host need not wait for the device to count them.

Widths and loops follow ``step_kernels``. With no ``mu``, ``u`` holds the weights themselves.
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
def _difference(u, mu, scale, periods, edge, live, k, in_count, dims, d):
    """u - mu along coordinate ``d``, wrapped, and the scale that goes with it."""
    difference = tl.load(u + (edge * dims + d), live, 0.0) - tl.load(mu + (k * dims + d), in_count, 0.0)
    factor, period = tl.load(scale + (k * dims + d), in_count, 0.0), tl.load(periods + d)
    if period != 0:
        difference -= period * tl.floor(difference / period + 0.5)
    return difference, factor


@triton.jit
def _weights(u, mu, scale, periods, edge, live, k, in_count, dims):
    """w[edge, k], and 0 in idle lanes. One of ``edge`` and ``k`` is a row and the other a column."""
    used = live & in_count
    if mu is None:
        weights = tl.load(u + (edge * dims + k), used, 0.0)
    else:
        square = tl.full(used.shape, 0, u.dtype.element_ty)
        d = tl.full((), 0, tl.int64)
        while d < dims:
            difference, factor = _difference(u, mu, scale, periods, edge, live, k, in_count, dims, d)
            offset = difference * factor
            square += offset * offset
            d += 1
        weights = tl.where(used, tl.exp(-0.5 * square), 0.0)
    return weights


@triton.jit(do_not_specialize=_SIZES)
def gather_patches(
    patches, x, num_marks, mark_rows, first_row, end_row, rowptr, col, order,
    u, mu, scale, periods, count, dims, vectors,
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
        weights = _weights(u, mu, scale, periods, edge, live[None, :], k, in_count, dims)
        patch += tl.dot(weights, features, input_precision=PRECISION)
        start += EDGES
    patches += (row * count + k) * width + column
    if num_marks == 0:
        tl.store(patches, patch, in_count & in_width)
    elif has_entries:
        tl.atomic_add(patches, patch, in_count & in_width, "relaxed")


@triton.jit(do_not_specialize=_SIZES)
def spread_patches(
    patches, x, out, grad_u, partial_sums, COPIES: tl.constexpr,
    num_marks, mark_rows, first_row, end_row, rowptr, col, order, u, mu, scale, periods, count, dims, vectors,
    VECTOR: tl.constexpr, KERNELS: tl.constexpr, COLUMNS: tl.constexpr, EDGES: tl.constexpr,
    PIECE: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """The adjoint: with ``out``, add the gradient of x to it; with ``x``, add up those of the kernels.

    The grid is pieces × kernel tiles. ``partial_sums``, ``[COPIES, 2, dims, count]``, takes the gradients of
    ``mu`` and ``scale``: programs that run together add to different copies.
    """
    row, start, end = _find_piece(rowptr, mark_rows, num_marks, first_row, end_row, PIECE)
    width = vectors.to(tl.int64) * VECTOR
    tile = tl.program_id(1).to(tl.int64) * KERNELS + tl.arange(0, KERNELS)
    k, in_count = tile[None, :], tile[None, :] < count
    patches += (row * count + tile[:, None]) * width
    while start < end:
        entry = start + tl.arange(0, EDGES)[:, None]
        live = entry < end
        source = tl.load(col + entry, live, 0).to(tl.int64)
        edge = tl.load(order + entry, live, 0).to(tl.int64)
        weights = _weights(u, mu, scale, periods, edge, live, k, in_count, dims)
        grad = tl.full((EDGES, KERNELS), 0, u.dtype.element_ty)
        done = tl.full((), 0, tl.int64)
        while done * COLUMNS < width:
            column = done * COLUMNS + tl.arange(0, COLUMNS)[None, :]
            at, inside = source * width + column, live & (column < width)
            patch = tl.load(patches + column, (tile[:, None] < count) & (column < width), 0.0)
            if x is not None:
                grad += tl.dot(tl.load(x + at, inside, 0.0), tl.trans(patch), input_precision=PRECISION)
            if out is not None:
                tl.atomic_add(out + at, tl.dot(weights, patch, input_precision=PRECISION), inside, "relaxed")
            done += 1

        if partial_sums is not None:
            # An idle lane's zeros make NaN of an infinite feature.
            grad = tl.where(live & in_count, grad * weights, 0.0)
            sums = partial_sums + (tl.program_id(0).to(tl.int64) % COPIES * 2 * dims * count + k)
            d = tl.full((), 0, tl.int64)
            while d < dims:
                difference, factor = _difference(u, mu, scale, periods, edge, live, k, in_count, dims, d)
                pull = grad * (difference * factor)
                to_mu = tl.sum(pull * factor, 0, keep_dims=True)
                to_scale = -tl.sum(pull * difference, 0, keep_dims=True)
                tl.atomic_add(sums + d * count, to_mu, in_count, "relaxed")
                tl.atomic_add(sums + (dims + d) * count, to_scale, in_count, "relaxed")
                if grad_u is not None:
                    to_u = -tl.sum(pull * factor, 1, keep_dims=True)
                    tl.atomic_add(grad_u + (edge * dims + d), to_u, live, "relaxed")
                d += 1
        elif grad_u is not None:
            tl.atomic_add(grad_u + (edge * dims + k), grad, live & in_count, "relaxed")
        start += EDGES
