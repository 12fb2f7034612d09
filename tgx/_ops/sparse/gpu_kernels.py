"""Triton kernels for the steps of a Chebyshev recurrence.

A program holds a tile of ``LANES`` × ``COLUMNS``. The width comes as ``vectors * VECTOR``, which tells the
compiler how rows are aligned without compiling once per width.
"""

import triton
import triton.language as tl

from tgx._ops.gpu_kernels import _find_entries, _skip_pieces

_ARRAYS = ["rowptr", "col", "value"]  # they may be slices, at any alignment


@triton.jit
def _sum_entries(
    col, value, block, first, count, longest, stride, first_piece, pieces, column, width,
    LANES: tl.constexpr, COLUMNS: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    """Sum ``value[e] * block[col[e]]`` in each lane, for ``e`` in ``first + range(0, count, stride)``.

    With no ``col`` the terms are ``block[e]``. ``longest`` is the largest ``count``.
    """
    sums = tl.full((LANES, COLUMNS), 0, block.dtype.element_ty)
    block += column
    in_width = column < width
    done = tl.full((), 0, tl.int64)
    while done < longest:
        for _ in tl.static_range(UNROLL):
            entry, live = first + done, done < count
            if pieces is not None:
                entry = _skip_pieces(entry, first_piece, pieces)
            if col is None:
                sums += tl.load(block + entry * width, live & in_width, 0.0)
            else:
                source = tl.load(col + entry, live, 0).to(tl.int64)
                weight = tl.load(value + entry, live, 0.0)
                sums += weight * tl.load(block + source * width, live & in_width, 0.0)
            done += stride
    return sums


@triton.jit
def _sum_together(
    rowptr, col, value, num_rows, num_pieces, piece_sums, slot, is_piece, cur, column, width,
    LANES: tl.constexpr, COLUMNS: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    """The sum of a long row or of a piece, whose entries the lanes take in turn."""
    _, start, count, first_piece, pieces = _find_entries(rowptr, num_rows, num_pieces, slot, is_piece)
    lane = tl.arange(0, LANES)[:, None]
    sums = _sum_entries(
        col, value, cur, start + lane, count - lane, count, LANES, first_piece, pieces, column, width,
        LANES, COLUMNS, UNROLL,
    )  # fmt: skip
    sums += _sum_entries(
        None, None, piece_sums, first_piece + lane, pieces - lane, pieces, LANES, None, None, column, width,
        LANES, COLUMNS, 1,
    )  # fmt: skip
    return tl.sum(sums, 0, keep_dims=True)


# A coefficient is a row of a table, so its alignment changes from step to step.
@triton.jit(
    do_not_specialize=[
        *_ARRAYS, "num_rows", "longest_short", "num_pieces", "has_prev", "c", "c_stride", "vectors", "presums"
    ]
)  # fmt: skip
def step(
    rowptr, col, value, num_rows, longest_short, num_pieces, piece_sums,
    cur, prev, has_prev, scale, c, c_stride, x, total, dots, vectors, presums,
    VECTOR: tl.constexpr, LANES: tl.constexpr, COLUMNS: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    """``product``; with ``c`` and ``x``, ``descend``; with ``total`` and ``dots`` as well, ``ascend``.

    The grid is groups of rows × column tiles: groups vary fastest, so a tile of ``cur`` is reused from L2.
    Each short row has a lane. ``dots`` gets a row for each group, of a sum per column or, if ``c_stride`` is
    0, per column tile. With ``presums``, a launch over the pieces only fills ``piece_sums``.
    """
    group, tile = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    width = vectors.to(tl.int64) * VECTOR
    lane = tl.arange(0, LANES)[:, None]
    column = tile * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    in_width = column < width
    if presums != 0:
        share = _sum_together(
            rowptr, col, value, num_rows, num_pieces, piece_sums, group, True, cur, column, width,
            LANES, COLUMNS, UNROLL,
        )  # fmt: skip
        tl.store(piece_sums + (group * width + column), share, in_width)
        return

    row = group * LANES + lane
    has_row = row < num_rows
    first = tl.load(rowptr + row, has_row, 0).to(tl.int64)
    length = tl.load(rowptr + (row + 1), has_row, 0).to(tl.int64) - first
    is_long = length > longest_short
    count = tl.where(is_long, 0, length)
    sums = _sum_entries(
        col, value, cur, first, count, tl.max(count), 1, None, None, column, width, LANES, COLUMNS, UNROLL
    )
    long = tl.min(tl.where(is_long, lane, LANES))
    while long < LANES:
        whole = _sum_together(
            rowptr, col, value, num_rows, num_pieces, piece_sums, group * LANES + long, False, cur, column,
            width, LANES, COLUMNS, UNROLL,
        )  # fmt: skip
        sums = tl.where(lane == long, whole, sums)
        long = tl.min(tl.where(is_long & (lane > long), lane, LANES))

    at, owned = row * width + column, has_row & in_width
    # Not `owned & (has_prev != 0)`: the interpreter broadcasts a scalar comparison as an integer.
    term = scale * sums - tl.load(prev + at, tl.where(owned, has_prev, 0) != 0, 0.0)
    if c is not None:
        coefficient = tl.load(c + column * c_stride, in_width, 0.0)
        x_tile = tl.load(x + at, owned, 0.0)
        if total is None:
            term += coefficient * x_tile
        else:
            tl.store(total + at, tl.load(total + at, owned, 0.0) + coefficient * term, owned)
            # An idle lane may hold an infinity, which its zero in x would turn into NaN.
            dot = tl.sum(tl.where(owned, term, 0.0) * x_tile, 0, keep_dims=True)
            if c_stride == 0:
                tl.store(dots + group * tl.num_programs(1) + tile, tl.sum(dot))
            else:
                tl.store(dots + group * width + column, dot, in_width)
    tl.store(prev + at, term, owned)


@triton.jit(do_not_specialize=["num_entries", "vectors"])
def add_sampled(
    rows, col, num_entries, left, right, scale, out, vectors,
    VECTOR: tl.constexpr, LANES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """An entry to a lane, so degrees do not matter; entries of one row share their ``left`` in the cache."""
    width = vectors.to(tl.int64) * VECTOR
    entry = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)[:, None]
    live = entry < num_entries
    left += tl.load(rows + entry, live, 0).to(tl.int64) * width
    right += tl.load(col + entry, live, 0).to(tl.int64) * width
    sums = tl.full((LANES, COLUMNS), 0, out.dtype.element_ty)
    tile = tl.full((), 0, tl.int64)
    while tile * COLUMNS < width:
        column = tile * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        inside = live & (column < width)
        sums += tl.load(left + column, inside, 0.0) * tl.load(right + column, inside, 0.0)
        tile += 1
    tl.store(out + entry, tl.load(out + entry, live, 0.0) + scale * tl.sum(sums, 1, keep_dims=True), live)
