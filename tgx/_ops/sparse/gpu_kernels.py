"""Triton kernels for the steps of a Chebyshev recurrence; ``row_plan`` explains slots, hubs and pieces.

A program holds a tile of ``LANES`` × ``COLUMNS``. The width comes as ``vectors * VECTOR``, which tells the
compiler how rows are aligned without compiling once per width. Loops are ``while`` loops because Triton 3.6's
interpreter cannot take a run-time bound in ``range`` under NumPy 2.4.
"""

import triton
import triton.language as tl


@triton.jit
def _sum_entries(
    col, value, block, first, count, longest, stride, column, width,
    LANES: tl.constexpr, COLUMNS: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    """Sum ``value[e] * block[col[e]]`` in each lane, for ``e`` in ``first + range(0, count, stride)``.

    With no ``col`` the terms are ``block[e]``. ``longest`` is the largest ``count``.
    """
    sums = tl.full((LANES, COLUMNS), 0, block.dtype.element_ty)
    block += column
    in_width = column < width
    done = tl.full((), 0, tl.int32)
    while done < longest:
        for _ in tl.static_range(UNROLL):
            entry, live = first + done, done < count
            if col is None:
                sums += tl.load(block + entry * width, live & in_width, 0.0)
            else:
                source = tl.load(col + entry, live, 0).to(tl.int64)
                weight = tl.load(value + entry, live, 0.0)
                sums += weight * tl.load(block + source * width, live & in_width, 0.0)
            done += stride
    return sums


@triton.jit(do_not_specialize=["vectors"])
def sum_pieces(
    starts, lengths, col, value, cur, piece_sums, vectors,
    VECTOR: tl.constexpr, LANES: tl.constexpr, COLUMNS: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    """Each piece's share of ``S cur``. The grid is pieces × column tiles."""
    piece, width = tl.program_id(0).to(tl.int64), vectors.to(tl.int64) * VECTOR
    lane = tl.arange(0, LANES)[:, None]
    column = tl.program_id(1).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    first, length = tl.load(starts + piece).to(tl.int64) + lane, tl.load(lengths + piece)
    sums = _sum_entries(
        col, value, cur, first, length - lane, length, LANES, column, width, LANES, COLUMNS, UNROLL
    )
    tl.store(piece_sums + piece * width + column, tl.sum(sums, 0, keep_dims=True), column < width)


# A coefficient is a row of a table, so its alignment changes from step to step.
@triton.jit(do_not_specialize=["num_hubs", "num_long", "num_rows", "has_prev", "c", "c_stride", "vectors"])
def step(
    rows, starts, lengths, num_hubs, num_long, num_rows, col, value, piece_sums,
    cur, prev, has_prev, scale, c, c_stride, x, total, dots, vectors,
    VECTOR: tl.constexpr, LANES: tl.constexpr, COLUMNS: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    """``product``; with ``c`` and ``x``, ``descend``; with ``total`` and ``dots`` as well, ``ascend``.

    The grid is groups of slots × column tiles: groups vary fastest, so a tile of ``cur`` is reused from L2.
    ``dots`` gets a row for each group, of a sum per column or, if ``c_stride`` is 0, per column tile.
    """
    group, tile = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    width = vectors.to(tl.int64) * VECTOR
    lane = tl.arange(0, LANES)[:, None]
    column = tile * COLUMNS + tl.arange(0, COLUMNS)[None, :]

    is_long = group < num_long
    first_slot = tl.where(is_long, group, num_long + (group - num_long) * LANES)
    lane_in_row = tl.where(is_long, lane, 0)
    stride = tl.where(is_long, LANES, 1)
    slot = first_slot + lane - lane_in_row
    has_row = slot < num_rows
    row = tl.load(rows + slot, has_row, 0).to(tl.int64)
    first = tl.load(starts + slot, has_row, 0).to(tl.int64) + lane_in_row
    count = tl.load(lengths + slot, has_row, 0) - lane_in_row
    longest = tl.load(lengths + first_slot)  # to within a trip, as the slots are sorted by trips
    if group < num_hubs:
        sums = _sum_entries(
            None, None, piece_sums, first, count, longest, stride, column, width, LANES, COLUMNS, UNROLL
        )
    else:
        sums = _sum_entries(
            col, value, cur, first, count, longest, stride, column, width, LANES, COLUMNS, UNROLL
        )
    if is_long:
        sums = tl.broadcast_to(tl.sum(sums, 0, keep_dims=True), (LANES, COLUMNS))

    at, in_width = row * width + column, column < width
    owned = has_row & (lane_in_row == 0) & in_width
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
