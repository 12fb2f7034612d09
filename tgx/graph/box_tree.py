"""An H-matrix's structure as a graph."""

from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx._ops.devices import float64_device


class BoxTree(Data):
    """The boxes of all levels as the nodes of one graph. ``periodic_grid`` and ``cluster_tree`` build it.

    Boxes are numbered level by level from the coarsest, so the leaves come last. Where an edge ends at a leaf
    as a holder of points (``pool_index[0]`` and ``near_index``), leaves are numbered from 0.

    Attributes:
        level: ``[boxes]``, 0 for the coarsest.
        parent: ``[boxes]``, -1 on the coarsest level.
        leaf_points: ``[leaves, leaf_size]``, each leaf's points. A leaf with fewer repeats some of them.
        point_slot: ``[points]``, each point's place in the flattened ``leaf_points``.
        pool_index: ``[2, leaves · levels]``, from each leaf to every box that holds it. These edges restrict,
            and their reverses interpolate.
        edge_index: The kernel edges, from source to target, within each level.
        admissible: ``[edges]``, the kernel edges that carry a low-rank block of the H-matrix.
        near_index: The edges between leaves that carry its dense blocks.
        cell, edge_offset, near_offset: Grids only: a box's coordinates on its level, and each edge's step
            from target to source.
        points: Cluster trees only: ``[points, d]`` in float64.
    """

    @property
    def field_shape(self) -> tuple[int, ...]:
        """The grid's shape, or ``(points,)``."""
        return tuple(self.arguments.get("shape", self.point_slot.shape))

    @property
    def boundary(self) -> str | None:
        """``"periodic"`` or ``"zero"`` for a grid, and None for a cluster tree."""
        return self.arguments.get("boundary")

    def to(self, device: Any, *keys: str, non_blocking: bool = False) -> Self:
        """``points`` define the tree, so they stay behind rather than be rounded for a device."""
        if not isinstance(device, torch.dtype) and float64_device(target := torch.device(device)) != target:
            keys = tuple(key for key in keys or self.keys() if key != "points")
            if not keys:
                return self
        return super().to(device, *keys, non_blocking=non_blocking)

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        """In a batch, PyG would shift the leaves' numbers by the number of boxes."""
        if key == "near_index":
            return len(self.leaf_points)
        if key == "pool_index":
            return value.new_tensor([[len(self.leaf_points)], [self.num_nodes]])
        return super().__inc__(key, value, *args, **kwargs)


def assemble(parents: list[Tensor], leaf_points: Tensor, point_slot: Tensor, **attributes: Any) -> BoxTree:
    """Number the levels' boxes as one graph. ``parents`` counts within levels, and is -1 on the first."""
    counts = torch.tensor([len(parent) for parent in parents])
    starts = counts.cumsum(0) - counts
    parent = torch.cat(
        [parents[0], *(local + start for local, start in zip(parents[1:], starts[:-1], strict=True))]
    )
    leaves = torch.arange(len(leaf_points))
    holders = [starts[-1] + leaves]
    for _ in parents[1:]:
        holders.append(parent[holders[-1]])
    return BoxTree(
        num_nodes=len(parent),
        level=torch.repeat_interleave(counts),
        parent=parent,
        leaf_points=leaf_points,
        point_slot=point_slot,
        pool_index=torch.stack([leaves.repeat(len(parents)), torch.cat(holders[::-1])]),
        **attributes,
    )
