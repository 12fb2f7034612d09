import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from tgx.mesh.seams import weld
from tgx.mesh.spectrum import intrinsic_laplacian


class IntrinsicLaplacian(BaseTransform):
    """Set ``edge_index``, ``edge_weight`` and ``mass`` to a mesh's intrinsic Delaunay Laplacian M⁻¹(D - W).

    The spectral layers take it as ``Laplacian(data.edge_index, data.edge_weight, mass=data.mass,
    batch=data.batch)``. The weights are positive on any mesh, and a mass is the area around a vertex. Both
    have the dtype of ``pos``, float32 at least. The edges need not be those of ``face``, so an ``edge_attr``
    is removed. Needs the extra ``mesh``.

    The twins on a seam share the mass and the edges of the welded vertex equally, so a filter of values on
    which they agree gives each of them the welded mesh's result.

    An edge between groups of m and n twins becomes m · n edges. The weights come from Sharp and Crane's
    robust-laplacian (2020).
    """

    def forward(self, data: Data) -> Data:
        pos, face, first_twin = weld(data)
        stiffness, areas = intrinsic_laplacian(pos, face)
        first = first_twin.cpu().numpy()
        shares = csr_array((1 / np.bincount(first)[first], (np.arange(len(pos)), first)), stiffness.shape)
        weights = shares @ (diags_array(stiffness.diagonal()) - stiffness) @ shares.T
        entries, areas = ((weights + weights.T) / 2).tocsr().sorted_indices().tocoo(), shares @ areas
        dtype = torch.promote_types(data.pos.dtype, torch.float32)
        mass = torch.from_numpy(areas).to(data.pos.device, dtype)
        if not (mass.isfinite() & (mass > 0)).all():
            raise ValueError(
                f"areas of {areas.min():g} to {areas.max():g} do not fit {dtype}: scale pos, or use float64"
            )
        ends = np.stack([entries.row, entries.col])
        data.edge_index = torch.from_numpy(ends).to(data.pos.device, torch.int64)
        data.edge_weight = torch.from_numpy(entries.data).to(data.pos.device, dtype)
        data.mass, data.edge_attr = mass, None
        return data
