"""How the rows of a sparse matrix are shared among GPU programs, so that none runs much longer than another.

* *Short* rows share a program, one to a lane, with rows of about their length.
* A *long* row has a program to itself, whose lanes take its entries in turn.
* A *hub* is first cut into *pieces*, a program each. It then counts as a long row whose entries are the sums
  of its pieces, so no float atomics are needed and results repeat bit for bit.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

UNROLL = 4  # entries that a lane loads in one trip; it divides both limits, as rows are sorted by trips
LONGEST_SHORT_ROW = 32
PIECE_LENGTH = 512  # also the longest row that is not a hub


class RowPlan(NamedTuple):
    """Rows in *slots*: hubs, then the other long rows, then short rows by falling number of loop trips."""

    row: Tensor
    start: Tensor  # of a slot's entries, or of a hub's pieces
    length: Tensor
    piece_start: Tensor
    piece_length: Tensor
    num_hubs: int
    num_long: int  # hubs included


_plans = WeakIdKeyDictionary()


def plan_rows(rowptr: Tensor) -> RowPlan:
    """The plan of a structure, kept as long as ``rowptr`` lives. Only making it waits for the device."""
    plan = _plans.get(rowptr)
    if plan is None:
        plan = _plans[rowptr] = _make_plan(rowptr)
    return plan


def _make_plan(rowptr: Tensor) -> RowPlan:
    degree = rowptr.diff()
    # A coarse key and a stable sort keep neighbouring rows together, and with them the graph's locality.
    row = _ceil_div(degree, UNROLL).argsort(descending=True, stable=True)
    start, length = rowptr[row], degree[row]  # copies: a view would keep the cache's key alive
    is_hub = length > PIECE_LENGTH
    pieces = _ceil_div(length, PIECE_LENGTH) * is_hub
    num_hubs, num_long, num_pieces = torch.stack([is_hub, length > LONGEST_SHORT_ROW, pieces]).sum(1).tolist()

    pieces = pieces[:num_hubs]
    first_piece = pieces.cumsum(0) - pieces
    hub = torch.repeat_interleave(pieces, output_size=num_pieces)
    offset = (torch.arange(num_pieces, device=rowptr.device) - first_piece[hub]) * PIECE_LENGTH
    piece_start, piece_length = start[hub] + offset, (length[hub] - offset).clamp(max=PIECE_LENGTH)
    start[:num_hubs], length[:num_hubs] = first_piece, pieces
    dtype = rowptr.dtype
    return RowPlan(
        row.to(dtype), start, length.int(), piece_start.to(dtype), piece_length.int(), num_hubs, num_long
    )


def _ceil_div(count: Tensor, size: int) -> Tensor:
    return -(-count // size)
