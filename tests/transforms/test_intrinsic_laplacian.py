import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from tgx.filters import Chebyshev
from tgx.graph import Laplacian
from tgx.mesh.spectrum import intrinsic_laplacian
from tgx.nn import PolyFilter
from tgx.transforms.intrinsic_laplacian import IntrinsicLaplacian

trimesh = pytest.importorskip("trimesh")
pytest.importorskip("robust_laplacian")


def lumpy_sphere(subdivisions, scale, dtype=torch.float64):
    """With obtuse triangles, and a last vertex in none."""
    mesh = trimesh.creation.icosphere(subdivisions)
    pos = torch.cat([torch.tensor(mesh.vertices * (1, 1, 6)), torch.zeros(1, 3)])
    return Data(pos=((pos + 0.1 * torch.randn_like(pos)) * scale).to(dtype), face=torch.tensor(mesh.faces).T)


def test_a_filter_on_a_batch_is_the_dense_polynomial_of_each_mesh():
    meshes = [lumpy_sphere(1, 1), lumpy_sphere(0, 30)]
    batch = next(iter(DataLoader([IntrinsicLaplacian()(mesh) for mesh in meshes], batch_size=2)))
    assert batch.edge_weight.min() > 0
    assert batch.is_undirected()
    operator = Laplacian(batch.edge_index, batch.edge_weight, mass=batch.mass, batch=batch.batch)
    layer = PolyFilter(Chebyshev(2)).double()
    layer.theta.data = torch.tensor([0.5, -1, 2]).double()
    steps = []
    for mesh in meshes:
        stiffness, mass = intrinsic_laplacian(mesh.pos, mesh.face)
        dense = torch.from_numpy(stiffness.toarray() / mass[:, None])
        steps.append(dense / dense.diagonal().max() - torch.eye(len(dense)))
    step, x = torch.block_diag(*steps), torch.randn(batch.num_nodes, 2, dtype=torch.float64)
    torch.testing.assert_close(layer(x, operator), 0.5 * x - step @ x + 2 * (2 * step @ step @ x - x))


def test_follows_the_dtype_of_pos_and_drops_stale_edge_features():
    mesh = lumpy_sphere(0, 1, torch.float32)
    mesh.edge_attr = torch.ones(7)
    mesh = IntrinsicLaplacian()(mesh)
    assert mesh.mass.dtype == mesh.edge_weight.dtype == torch.float32
    assert "edge_attr" not in mesh
    assert mesh.mass.sum() == pytest.approx(trimesh.Trimesh(mesh.pos, mesh.face.T).area)
    with pytest.raises(ValueError, match=r"do not fit torch\.float32"):
        IntrinsicLaplacian()(lumpy_sphere(0, 1e-30, torch.float32))
