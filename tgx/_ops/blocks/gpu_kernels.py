"""Triton kernels for block-sparse products.

A group's *terms* are what its edges add to each of its sums, in one list, so that few channels or samples
still fill a ``tl.dot``. A tile's first axis is ``LANES`` independent groups. The grid is tiles × pieces.
A loop takes ``TERMS · WIDEN`` terms at a time.
"""

import triton
import triton.language as tl

from tgx._ops.gpu_kernels import _add_product

_SIZES = ["num_groups", "in_channels", "out_channels"]


@triton.jit
def _find_tile(rowptr, num_groups, height, width, depth, LANES, ROWS, COLUMNS):
    """This program's groups, rows and columns, and for each group the range of terms in its piece."""
    program = tl.program_id(0).to(tl.int64)
    down, across = (height + (ROWS - 1)) // ROWS, (width + (COLUMNS - 1)) // COLUMNS
    group = program // across // down * LANES + tl.arange(0, LANES)[:, None, None]
    row = program // across % down * ROWS + tl.arange(0, ROWS)[None, :, None]
    column = program % across * COLUMNS + tl.arange(0, COLUMNS)[None, None, :]
    start = tl.load(rowptr + group, group < num_groups, 0).to(tl.int64) * depth
    length = tl.load(rowptr + (group + 1), group < num_groups, 0).to(tl.int64) * depth - start
    piece, pieces = tl.program_id(1).to(tl.int64), tl.num_programs(1)
    return group, row, column, start + length * piece // pieces, start + length * (piece + 1) // pieces


@triton.jit
def _store_tile(out, sums, group, row, column, num_groups, height, width):
    place = ((tl.program_id(1).to(tl.int64) * num_groups + group) * height + row) * width + column
    tl.store(out + place, sums, (group < num_groups) & (row < height) & (column < width))


@triton.jit(do_not_specialize=[*_SIZES, "vectors", "kind_stride", "out_stride", "in_stride"])
def multiply_groups(
    y, rowptr, sources, kinds, num_groups, x, weight, kind_stride, out_stride, in_stride,
    in_channels, out_channels, vectors,
    VECTOR: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, TERMS: tl.constexpr,
    WIDEN: tl.constexpr,
):  # fmt: skip
    """y[piece, target] = Σ weight[kind] @ x[source], where the batch is ``vectors · VECTOR``."""
    batch = vectors.to(tl.int64) * VECTOR
    target, out, sample, start, end = _find_tile(
        rowptr, num_groups, out_channels, batch, in_channels, LANES, ROWS, COLUMNS
    )
    sums = tl.full((LANES, ROWS, COLUMNS), 0, x.dtype.element_ty)
    done, longest = tl.full((), 0, tl.int64), tl.max(end - start)
    while done < longest:
        term = start + done + tl.arange(0, TERMS * WIDEN)[None, None, :]
        edge, used = term // in_channels, term < end
        channel = term - edge * in_channels
        place = tl.load(kinds + edge, used, 0).to(tl.int64) * kind_stride + channel * in_stride
        blocks = tl.load(weight + (place + out * out_stride), used & (out < out_channels), 0.0)
        line = tl.load(sources + edge, used, 0).to(tl.int64) * in_channels + channel
        line, used = tl.permute(line, (0, 2, 1)), tl.permute(used, (0, 2, 1))
        features = tl.load(x + (line * batch + sample), used & (sample < batch), 0.0)
        sums = _add_product(sums, blocks, features, "ieee")
        done += TERMS * WIDEN
    _store_tile(y, sums, target, out, sample, num_groups, out_channels, batch)


@triton.jit(do_not_specialize=[*_SIZES, "batch"])
def sum_outer_products(
    grad_weight, rowptr, targets, sources, num_groups, x, grad, in_channels, out_channels, batch,
    LANES: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, TERMS: tl.constexpr,
    WIDEN: tl.constexpr,
):  # fmt: skip
    """grad_weight[piece, kind] = Σ grad[target] @ x[source]ᵀ."""
    kind, out, channel, start, end = _find_tile(
        rowptr, num_groups, out_channels, in_channels, batch, LANES, ROWS, COLUMNS
    )
    sums = tl.full((LANES, ROWS, COLUMNS), 0, x.dtype.element_ty)
    done, longest = tl.full((), 0, tl.int64), tl.max(end - start)
    while done < longest:
        term = start + done + tl.arange(0, TERMS * WIDEN)[None, None, :]
        edge, used = term // batch, term < end
        sample = term - edge * batch
        line = tl.load(targets + edge, used, 0).to(tl.int64) * out_channels + out
        grads = tl.load(grad + (line * batch + sample), used & (out < out_channels), 0.0)
        first = tl.load(sources + edge, used, 0).to(tl.int64) * in_channels * batch + sample
        first, used = tl.permute(first, (0, 2, 1)), tl.permute(used, (0, 2, 1))
        features = tl.load(x + (first + channel * batch), used & (channel < in_channels), 0.0)
        sums = _add_product(sums, grads, features, "ieee")
        done += TERMS * WIDEN
    _store_tile(grad_weight, sums, kind, out, channel, num_groups, out_channels, in_channels)
