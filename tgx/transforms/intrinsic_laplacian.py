import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from tgx.mesh.spectrum import intrinsic_laplacian
from tgx.mesh.validation import check_mesh


class IntrinsicLaplacian(BaseTransform):
    """Set ``edge_index``, ``edge_weight`` and ``mass`` to a mesh's intrinsic Delaunay Laplacian M⁻¹(D - W).

    The spectral layers take it as ``Laplacian(data.edge_index, data.edge_weight, mass=data.mass,
    batch=data.batch)``. The weights are positive on any mesh, and a mass is the area around a vertex. Both
    have the dtype of ``pos``, float32 at least. The edges need not be those of ``face``, so an ``edge_attr``
    is removed. Needs the extra ``mesh``.
    """

    def forward(self, data: Data) -> Data:
        pos, face = check_mesh(data)
        stiffness, areas = intrinsic_laplacian(pos, face)
        entries = stiffness.sorted_indices().tocoo()
        edge = entries.row != entries.col
        dtype = torch.promote_types(data.pos.dtype, torch.float32)
        mass = torch.from_numpy(areas).to(pos.device, dtype)
        if not (mass.isfinite() & (mass > 0)).all():
            raise ValueError(
                f"areas of {areas.min():g} to {areas.max():g} do not fit {dtype}: scale pos, or use float64"
            )
        ends = np.stack([entries.row[edge], entries.col[edge]])
        data.edge_index = torch.from_numpy(ends).to(pos.device, torch.int64)
        data.edge_weight = torch.from_numpy(-entries.data[edge]).to(pos.device, dtype)
        data.mass, data.edge_attr = mass, None
        return data
