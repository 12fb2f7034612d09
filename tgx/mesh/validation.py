"""What makes a pair of tensors a mesh."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx._ops.devices import to_float64
from tgx.mesh.surface import area


def check_mesh(mesh: Data, name: str = "the mesh") -> tuple[Tensor, Tensor]:
    """Return ``pos`` as detached float64 ``[V, 3]`` and ``face`` as int64 ``[3, F]``, on their device.

    They come to the CPU from a device that has no float64.
    """
    pos, face = getattr(mesh, "pos", None), getattr(mesh, "face", None)
    if not isinstance(pos, Tensor) or not isinstance(face, Tensor):
        raise ValueError(f"{name} needs the tensors pos [vertices, 3] and face [3, faces]")
    if pos.dim() != 2 or pos.size(1) != 3:
        raise ValueError(f"{name} needs pos [vertices, 3], got {list(pos.shape)}")
    if face.dim() != 2 or face.size(0) != 3 or face.is_floating_point():
        raise ValueError(f"{name} needs face [3, faces] of integers, got {list(face.shape)} of {face.dtype}")
    if len(bad := (~pos.isfinite()).any(1).nonzero()):
        vertex = int(bad[0])
        raise ValueError(
            f"{name} has a position that is not finite: vertex {vertex} is {pos[vertex].tolist()}"
        )
    face = face.long()
    if len(bad := ((face < 0) | (face >= len(pos))).any(0).nonzero()):
        raise ValueError(
            f"{name} has {len(pos)} vertices, but its triangle {int(bad[0])} is "
            f"{face[:, int(bad[0])].tolist()}, counting from 0"
        )
    pos = to_float64(pos.detach())
    return pos, face.to(pos.device)


def check_vertices(index: Tensor, vertices: int, name: str, mesh: str = "the mesh") -> Tensor:
    """Return indices of a mesh's vertices as int64."""
    index = index if isinstance(index, Tensor) else torch.as_tensor(index, device="cpu")
    if index.numel() and (index.is_floating_point() or index.dtype == torch.bool):
        raise ValueError(f"{name} must hold vertex indices, got {index.dtype}")
    index = index.long()
    if len(bad := index[(index < 0) | (index >= vertices)]):
        raise ValueError(f"{name} holds {int(bad[0])}, but {mesh} has {vertices} vertices, counting from 0")
    return index


def check_landmarks(landmarks: Tensor | Sequence[Sequence[int]] | None, sources: int, targets: int) -> Tensor:
    """Return ``[pairs, 2]`` on the CPU, sorted and each pair once, for meshes with so many vertices."""
    pairs = torch.as_tensor([] if landmarks is None else landmarks, device="cpu")
    if not pairs.numel():
        return torch.zeros(0, 2, dtype=torch.int64)
    if pairs.dim() != 2 or pairs.size(1) != 2:
        raise ValueError(f"landmarks must be [pairs, 2], got {list(pairs.shape)}")
    check_vertices(pairs[:, 0], sources, "the first column of the landmarks", "the source")
    check_vertices(pairs[:, 1], targets, "the second column of the landmarks", "the target")
    pairs = pairs.long().unique(dim=0)
    if len(twice := pairs[1:, 0][pairs[1:, 0] == pairs[:-1, 0]]):
        raise ValueError(f"the landmarks give the source's vertex {int(twice[0])} two different matches")
    return pairs


def check_surface(mesh: Data) -> None:
    if not area(*check_mesh(mesh, name_of(mesh))) > 0:
        raise ValueError(f"{name_of(mesh)} has no {'area' if mesh.face.size(1) else 'triangles'}")


def name_of(mesh: Data, default: str = "the mesh") -> str:
    """What messages call a mesh."""
    name = getattr(mesh, "name", None)
    return name if isinstance(name, str) else default
