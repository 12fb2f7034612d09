"""Triton kernels for block-sparse products; ``BlockRows`` explains rows, windows, kinds and groups.

A row's *terms* are the channels of all its slots in one list, so that few channels still fill a ``tl.dot``.
A tile's first axis is ``LANES`` independent rows. The batch is the width of ``step_kernels``, and loops
follow that module too.
"""

import triton
import triton.language as tl

_SIZES = ["num_live", "step", "window", "num_kinds", "in_channels", "out_channels", "vectors"]


@triton.jit
def _find_terms(source, kinds, row, row_group, is_row, term, step, window, num_kinds, in_channels):
    """Each term's kind, its channel, its line of the features, and whether it is more than padding."""
    slot, channel = (term // in_channels).to(tl.int64), (term % in_channels).to(tl.int64)
    in_window = is_row & (slot < window)
    kind = tl.load(kinds + (row_group * window + slot), in_window, 0)
    node = tl.load(source + (row * step + slot), in_window, 0)
    return kind, channel, node * in_channels + channel, in_window & (kind < num_kinds)


@triton.jit(do_not_specialize=[*_SIZES, "num_targets", "kind_stride", "out_stride", "in_stride"])
def multiply_rows(
    y, x, weight, kind_stride, out_stride, in_stride, num_targets,
    source, kinds, group, target, live, num_live, step, window, num_kinds, in_channels, out_channels, vectors,
    VECTOR: tl.constexpr, LANES: tl.constexpr, CHANNELS: tl.constexpr, TERMS: tl.constexpr,
    COLUMNS: tl.constexpr,
):  # fmt: skip
    """The grid is (rows × column tiles) × channel tiles. If a target has several rows, y must be zeros."""
    batch = vectors.to(tl.int64) * VECTOR
    program, tiles = tl.program_id(0).to(tl.int64), (batch + (COLUMNS - 1)) // COLUMNS
    place = program // tiles * LANES + tl.arange(0, LANES)[:, None, None]
    out = tl.program_id(1).to(tl.int64) * CHANNELS + tl.arange(0, CHANNELS)[None, :, None]
    column = program % tiles * COLUMNS + tl.arange(0, COLUMNS)[None, None, :]
    is_row, is_out, in_batch = place < num_live, out < out_channels, column < batch
    row = tl.load(live + place, is_row, 0)
    row_group = tl.load(group + row)
    sums = tl.full((LANES, CHANNELS, COLUMNS), 0, x.dtype.element_ty)
    first = tl.full((), 0, tl.int32)
    while first < window.to(tl.int64) * in_channels:
        term = first + tl.arange(0, TERMS)[None, None, :]
        kind, channel, line, used = _find_terms(
            source, kinds, row, row_group, is_row, term, step, window, num_kinds, in_channels
        )
        blocks = tl.load(
            weight + (kind * kind_stride + channel * in_stride + out * out_stride), used & is_out, 0.0
        )
        line, used = tl.permute(line, (0, 2, 1)), tl.permute(used, (0, 2, 1))
        features = tl.load(x + (line * batch + column), used & in_batch, 0.0)
        sums = tl.dot(blocks, features, sums, input_precision="ieee", out_dtype=sums.dtype)
        first += TERMS
    y += (tl.load(target + row) * out_channels + out) * batch + column
    if num_live == num_targets:
        tl.store(y, sums, is_row & is_out & in_batch)
    else:
        tl.atomic_add(y, sums, is_row & is_out & in_batch, "relaxed")


@triton.jit(do_not_specialize=[*_SIZES, "run"])
def add_block_gradients(
    grad_weight, x, grad_y, run,
    source, kinds, group, target, live, num_live, step, window, num_kinds, in_channels, out_channels, vectors,
    VECTOR: tl.constexpr, LANES: tl.constexpr, CHANNELS: tl.constexpr, TERMS: tl.constexpr,
    COLUMNS: tl.constexpr,
):  # fmt: skip
    """The gradient of the weight of ``multiply_rows``, added to ``[kinds, in, out]``.

    The grid is runs × term tiles × channel tiles. A lane takes ``run`` rows in turn, and keeps its sums until
    the group changes: all rows of a level may share their blocks, and would queue for the same addresses.
    """
    batch = vectors.to(tl.int64) * VECTOR
    start = (tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)[:, None, None]) * run
    term = (tl.program_id(1).to(tl.int64) * TERMS).to(tl.int32) + tl.arange(0, TERMS)[None, :, None]
    out = tl.program_id(2).to(tl.int64) * CHANNELS + tl.arange(0, CHANNELS)[None, None, :]
    end, is_out = tl.minimum(start + run, num_live), out < out_channels
    sums = tl.full((LANES, TERMS, CHANNELS), 0, x.dtype.element_ty)
    row = tl.load(live + start, start < end, 0)
    row_group = tl.load(group + row)
    done = tl.full((), 0, tl.int64)
    while done < run:
        is_row = start + done < end
        kind, channel, line, used = _find_terms(
            source, kinds, row, row_group, is_row, term, step, window, num_kinds, in_channels
        )
        out_line = tl.load(target + row) * out_channels + out
        tile = tl.full((), 0, tl.int64)
        while tile * COLUMNS < batch:
            column = tile * COLUMNS + tl.arange(0, COLUMNS)
            across, down = column[None, None, :], column[None, :, None]
            features = tl.load(x + (line * batch + across), used & (across < batch), 0.0)
            grads = tl.load(grad_y + (out_line * batch + down), is_row & is_out & (down < batch), 0.0)
            sums = tl.dot(features, grads, sums, input_precision="ieee", out_dtype=sums.dtype)
            tile += 1
        done += 1
        has_next = start + done < end
        row = tl.load(live + (start + done), has_next, 0)
        next_group = tl.load(group + row, has_next, -1)
        changes, row_group = next_group != row_group, next_group
        into = grad_weight + ((kind * in_channels + channel) * out_channels + out)
        tl.atomic_add(into, sums, changes & used & is_out, "relaxed")
        sums = tl.where(changes, 0.0, sums)
