"""What the families' Triton kernels share.

A hub would keep one program busy for too long. So the entries of a large graph are cut into *pieces* of
``PIECE``, and a piece that lies wholly within one row gets a program of its own, whose result the row's
program adds. The number of pieces follows from the number of entries, so the host never waits for a count,
and with no atomic additions every sum repeats bit for bit.

Loops are ``while`` loops because Triton 3.6's interpreter cannot take a run-time bound in ``range`` under
NumPy 2.4.
"""

import triton
import triton.language as tl

PIECE = tl.constexpr(512)


@triton.jit
def _find_piece(rowptr, num_rows, piece):
    """The row that a piece starts in, and its length if it also ends there, else 0."""
    low, high = tl.full((), 0, tl.int64), num_rows.to(tl.int64)
    while high - low > 1:
        middle = (low + high) // 2
        is_before = tl.load(rowptr + middle) <= piece * PIECE
        low, high = tl.where(is_before, middle, low), tl.where(is_before, high, middle)
    return low, tl.where(tl.load(rowptr + (low + 1)) >= (piece + 1) * PIECE, PIECE, 0).to(tl.int64)


@triton.jit
def _find_entries(rowptr, num_rows, num_pieces, slot, is_piece):
    """For a row or a piece: its row, its first entry, how many are left to it, and the pieces within it."""
    if is_piece:
        row, count = _find_piece(rowptr, num_rows, slot)
        start, first_piece, pieces = slot * PIECE, slot, tl.full((), 0, tl.int64)
    else:
        row, start, end = slot, tl.load(rowptr + slot).to(tl.int64), tl.load(rowptr + (slot + 1)).to(tl.int64)
        first_piece = (start + (PIECE - 1)) // PIECE
        pieces = tl.maximum(tl.minimum(end // PIECE, num_pieces) - first_piece, 0)
        count = end - start - pieces * PIECE
    return row, start, count, first_piece, pieces


@triton.jit
def _skip_pieces(entry, first_piece, pieces):
    return tl.where(entry >= first_piece * PIECE, entry + pieces * PIECE, entry)


@triton.jit
def _add_product(sums, left, right, PRECISION: tl.constexpr):
    """``sums + left @ right``. Before Triton 3.5, ``tl.dot`` has no float64."""
    if sums.dtype == tl.float64:
        sums += tl.sum(tl.expand_dims(left, -1) * tl.expand_dims(right, -3), len(sums.shape) - 1)
    else:
        sums = tl.dot(left, right, sums, input_precision=PRECISION)
    return sums


@triton.jit
def store_one(out):
    """The least kernel, which shows whether Triton can compile for a device and launch on it.

    It has a ``tl.dot`` because that alone may fail, as it does for sm_120 in Triton 3.3.0.
    """
    ones = tl.full((16, 16), 1, tl.float32)
    tl.store(out, tl.max(tl.dot(ones, ones, input_precision="ieee")) / 16)
