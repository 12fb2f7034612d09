"""The box tree of scattered points.

Model files hold the points and rebuild the tree, so what this module computes from them must never change.
"""

from collections.abc import Iterable
from operator import index
from typing import NamedTuple

import torch
from torch import Tensor

from tgx._checks import check_amount, check_count
from tgx._ops.devices import cpu_by_default
from tgx.graph.box_tree import BoxTree, assemble

MAX_POINTS = 1 << 20
MAX_EDGES = 1 << 24  # on one level
COARSEST_DEPTH = 2
CHUNK_PAIRS = 1 << 13


class _Bounds(NamedTuple):
    """The bounding boxes of one depth: their corners as ``[d, boxes]``, and their squared diameters."""

    low: Tensor
    high: Tensor
    diameter: Tensor


@cpu_by_default
def cluster_tree(pos: Tensor, leaf: int = 32, *, eta: float = 2.0) -> BoxTree:
    """The box tree of any points: each box is halved at the median of its longest side.

    Two boxes are admissible if min(diameters) ≤ eta · distance, measured on their bounding boxes. The kernel
    edges of a level join the children of the pairs that were not admissible on the level above.

    It takes up to 2²⁰ points, and 2²⁴ edges a level.

    Args:
        pos: ``[points, d]`` with d from 1 to 3. The tree is on its device.
        leaf: The most points in a leaf, at least 2.
        eta: Smaller values give more accurate low-rank blocks, and more edges.

    >>> cluster_tree(torch.rand(1000, 2)).leaf_points.shape
    torch.Size([32, 32])
    """
    pos, leaf = pos if isinstance(pos, Tensor) else torch.as_tensor(pos), index(leaf)
    points = _check(pos, leaf, eta)
    count = len(points)
    last = ((count - 1) // leaf).bit_length()
    first = min(COARSEST_DEPTH, last)
    order, bounds = torch.arange(count), []
    for depth in range(last + 1):
        ends = torch.arange(2**depth + 1) * count // 2**depth
        box, placed = torch.repeat_interleave(ends.diff()), points[order]
        low, high = (torch.segment_reduce(placed, bound, offsets=ends) for bound in ("min", "max"))
        bounds.append(_Bounds(low.T.contiguous(), high.T.contiguous(), _squared_length((high - low).T)))
        if depth < last:
            along = placed.gather(1, (high - low).argmax(1)[box, None]).flatten().argsort(stable=True)
            order = order[along[box[along].argsort(stable=True)]]

    parents: list[Tensor] = []
    edges, admissible = [], []
    for depth, chunks in enumerate(_pair_boxes(bounds, first, eta)[first:], first):
        pairs, far = (torch.cat(parts, -1) for parts in zip(*chunks, strict=True))
        edges.append(pairs + sum(map(len, parents)))
        admissible.append(far)
        parents.append(torch.arange(2**depth) // 2 if parents else torch.full((2**depth,), -1))

    width = int(ends.diff().max())
    leaf_points = order[torch.minimum(ends[:-1, None] + torch.arange(width), ends[1:, None] - 1)]
    slot = box * width + torch.arange(count) - ends[box]
    return assemble(
        parents,
        leaf_points,
        slot[order.argsort()],
        edge_index=torch.cat(edges, 1),
        admissible=torch.cat(admissible),
        near_index=pairs[:, ~far],
        points=points,
        arguments={"leaf": leaf, "eta": float(eta)},
    ).to(pos.device)


def _check(pos: Tensor, leaf: int, eta: float) -> Tensor:
    if pos.dim() != 2 or not 1 <= pos.size(1) <= 3 or pos.size(0) == 0 or pos.is_complex():
        raise ValueError(f"pos must be real [points ≥ 1, 1 to 3], got {list(pos.shape)} of {pos.dtype}")
    if len(pos) > MAX_POINTS:
        raise ValueError(f"pos has {len(pos)} points, more than the limit of {MAX_POINTS}")
    check_count("leaf", leaf, 2)
    check_amount("eta", eta)
    points = pos.detach().cpu().to(torch.float64, copy=True)
    if len(bad := (~points.isfinite()).any(1).nonzero()):
        raise ValueError(f"pos must be finite, but point {int(bad[0])} is {points[int(bad[0])].tolist()}")
    return points


def _pair_boxes(bounds: list[_Bounds], first: int, eta: float) -> list[list[tuple[Tensor, Tensor]]]:
    """Each depth's pairs and whether they are admissible, in chunks.

    It goes depth first, so that the crowded deep levels reach the limit before much work is done.
    """
    found: list[list[tuple[Tensor, Tensor]]] = [[] for _ in bounds]
    counts, last = [0] * len(bounds), len(bounds) - 1
    leaves: list[Tensor] = []  # their parents' pairs, which wait until no level can pass the limit

    def visit(pairs: Tensor, depth: int) -> None:
        far = _is_admissible(bounds[depth], pairs, eta) & (depth >= first)
        found[depth].append((pairs, far))
        if depth == last:
            return
        near = pairs[:, ~far]
        counts[depth + 1] += 4 * near.size(1)
        if counts[depth + 1] > MAX_EDGES:
            raise ValueError(f"a level has more than the limit of {MAX_EDGES} edges: enlarge leaf or eta")
        for chunk in near.split(CHUNK_PAIRS, 1):
            if depth + 1 == last:
                leaves.append(chunk)
            else:
                visit(_children(chunk), depth + 1)

    visit(torch.zeros(2, 1, dtype=torch.long), 0)
    for chunk in leaves:
        visit(_children(chunk), last)
    return found


def _children(pairs: Tensor) -> Tensor:
    return (2 * pairs[:, :, None] + torch.tensor([[[0, 1, 0, 1]], [[0, 0, 1, 1]]])).flatten(1)


def _is_admissible(bounds: _Bounds, pairs: Tensor, eta: float) -> Tensor:
    """The smaller diameter keeps a sparse box from being near every leaf of a dense cluster beside it."""
    source, target = pairs

    def at(values: Tensor, boxes: Tensor) -> Tensor:
        return values.index_select(0, boxes)

    gaps = [
        torch.maximum(at(low, source) - at(high, target), at(low, target) - at(high, source)).clamp_(min=0)
        for low, high in zip(bounds.low, bounds.high, strict=True)
    ]
    diameter = torch.minimum(at(bounds.diameter, source), at(bounds.diameter, target))
    return (diameter <= eta * eta * _squared_length(gaps)) & (source != target)


def _squared_length(axes: Iterable[Tensor]) -> Tensor:
    """Summed in a fixed order, so that ties on a lattice fall the same way on every machine."""
    first, *others = (along * along for along in axes)
    return sum(others, first)
