"""A dense matrix as the weights of a linear multiscale network."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from tgx.graph import BoxTree


def compress(A: Tensor, tree: BoxTree, rank: int) -> dict[str, Tensor]:
    """A_IJ ≈ U_I M_IJ V_Jᵀ on the admissible edges, in float64, as a local MNN's state: a block an edge."""
    _check(A, len(tree.point_slot))
    matrix, (leaves, size) = A.cpu(), tree.leaf_points.shape
    leaf, holder = tree.pool_index
    slots = torch.arange(leaves * size).view(leaves, size)
    is_point = torch.zeros(leaves * size, dtype=torch.bool).index_fill_(0, tree.point_slot, True)

    def block(rows: Tensor, columns: Tensor) -> Tensor:
        """A between two sets of slots, and zero for the slots that only repeat a point."""
        rows, columns = rows[..., :, None], columns[..., None, :]
        entries = matrix[tree.leaf_points.take(rows), tree.leaf_points.take(columns)]
        return entries.double() * (is_point[rows] & is_point[columns])

    pool_edges = _edges_at(holder, tree.num_nodes)
    members = [slots[leaf[edges]].flatten() for edges in pool_edges]
    chosen = tree.admissible.nonzero().flatten()
    source, target = tree.edge_index[:, chosen]
    into, out_of = _edges_at(target, tree.num_nodes), _edges_at(source, tree.num_nodes)

    def union(boxes: Tensor) -> Tensor:
        return torch.cat([slots.new_empty(0), *(members[box] for box in boxes.tolist())])

    U = [_basis(block(own, union(source[edges])), rank) for own, edges in zip(members, into, strict=True)]
    V = [_basis(block(union(target[edges]), own).T, rank) for own, edges in zip(members, out_of, strict=True)]
    M = torch.zeros(tree.num_edges, rank, rank, dtype=torch.float64)
    for edge, j, i in zip(chosen.tolist(), source.tolist(), target.tolist(), strict=True):
        M[edge] = U[i].T @ block(members[i], members[j]) @ V[j]
    in_edge_order = torch.cat(pool_edges).argsort()
    return {
        "pool.weight": torch.cat(V).view(-1, size, rank)[in_edge_order].mT,
        "far.0.weight": M,
        "unpool.weight": torch.cat(U).view(-1, size, rank)[in_edge_order],
        "near.0.weight": block(slots[tree.near_index[1]], slots[tree.near_index[0]]),
    }


def _check(A: Tensor, points: int) -> None:
    if A.shape != (points, points) or A.layout != torch.strided or not A.is_floating_point():
        raise ValueError(
            f"A must be dense [{points}, {points}] floats for this tree, got {list(A.shape)} of {A.dtype}"
        )
    if not (finite := A.isfinite()).all():
        row, column = divmod(int(finite.flatten().byte().argmin()), points)
        raise ValueError(f"A must be finite, but A[{row}, {column}] is {float(A[row, column])}")


def _edges_at(box: Tensor, boxes: int) -> tuple[Tensor, ...]:
    return box.argsort(stable=True).split(box.bincount(minlength=boxes).tolist())


def _basis(blocks: Tensor, rank: int) -> Tensor:
    """The leading left singular vectors. With no admissible partner, unit vectors to train from."""
    if blocks.size(1) == 0:
        return torch.eye(len(blocks), rank, dtype=blocks.dtype)
    vectors = torch.linalg.svd(blocks, full_matrices=False).U[:, :rank]
    return pad(vectors, (0, rank - vectors.size(1)))
