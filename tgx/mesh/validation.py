"""What makes a pair of tensors a mesh."""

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


def check_surface(mesh: Data) -> None:
    if not area(*check_mesh(mesh, name_of(mesh))) > 0:
        raise ValueError(f"{name_of(mesh)} has no {'area' if mesh.face.size(1) else 'triangles'}")


def name_of(mesh: Data, default: str = "the mesh") -> str:
    """What messages call a mesh."""
    name = getattr(mesh, "name", None)
    return name if isinstance(name, str) else default
