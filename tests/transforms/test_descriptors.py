import numpy as np
import pytest
import torch
from scipy.linalg import eigh, expm
from torch_geometric.data import Batch, Data

from tgx.datasets.shapes.creatures import creatures
from tgx.mesh.shot import shot
from tgx.mesh.spectrum import intrinsic_laplacian
from tgx.transforms.heat_kernel_signature import HeatKernelSignature
from tgx.transforms.shot import SHOT
from tgx.transforms.wave_kernel_signature import WaveKernelSignature

SIGNATURES = [HeatKernelSignature, WaveKernelSignature]


def ellipsoid(subdivisions, axes=(1, 1.5, 4)):
    pytest.importorskip("robust_laplacian")
    mesh = pytest.importorskip("trimesh").creation.icosphere(subdivisions)
    return Data(pos=torch.tensor(mesh.vertices * axes), face=torch.tensor(mesh.faces).T)


def dense_at_unit_area(mesh):
    stiffness, mass = intrinsic_laplacian(mesh.pos, mesh.face)
    return stiffness.toarray(), mass / mass.sum()


def disguised(mesh):
    order = torch.randperm(len(mesh.pos))
    turn = torch.linalg.matrix_exp(torch.tensor([[0, 1, 2], [-1, 0, 3], [-2, -3, 0]]).double())
    return Data(pos=(mesh.pos[order] @ turn + 3) * 250, face=order.argsort()[mesh.face]), order


@pytest.mark.parametrize(("subdivisions", "tolerance"), [(1, 1e-6), (2, 0.02)], ids=["whole", "cut off"])
def test_heat_signature_is_the_diagonal_of_the_exponential(subdivisions, tolerance):
    mesh = ellipsoid(subdivisions)
    stiffness, mass = dense_at_unit_area(mesh)
    kernels = [expm(-time * stiffness / mass[:, None]) for time in (0.005, 0.05, 0.5)]
    expected = np.stack([kernel.diagonal() / mass / kernel.trace() for kernel in kernels], 1)
    np.testing.assert_allclose(HeatKernelSignature(3)(mesh).x, expected, rtol=tolerance)


def test_wave_signature_is_the_dense_formula():
    mesh = ellipsoid(1)
    stiffness, mass = dense_at_unit_area(mesh)
    values, vectors = eigh(stiffness, np.diag(mass))
    weights = np.exp(-(np.log(values[1:, None] / np.geomspace(4, 600, 16)) ** 2) / (2 * 0.3**2))
    expected = vectors[:, 1:] ** 2 @ weights / weights.sum(0)
    np.testing.assert_allclose(WaveKernelSignature()(mesh).x, expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("signature", SIGNATURES)
def test_a_sphere_is_uniform_though_the_cut_off_splits_an_eigenspace(signature):
    mesh = ellipsoid(3, (1, 1, 1))
    other, order = disguised(mesh)
    other.pos = other.pos.float()
    x = signature()(mesh).x
    assert (x - 1).abs().max() < 0.15
    torch.testing.assert_close(signature()(other).x, x[order], atol=1e-4, rtol=0)


@pytest.mark.parametrize("signature", SIGNATURES)
def test_pieces_are_described_alone_and_unused_vertices_get_zeros(signature):
    meshes = [ellipsoid(1), ellipsoid(0, (9, 20, 30))]
    both = Batch.from_data_list(meshes)
    x = signature()(Data(pos=torch.cat([both.pos, torch.zeros(1, 3)]), face=both.face)).x
    torch.testing.assert_close(x, torch.cat([*(signature()(mesh).x for mesh in meshes), torch.zeros(1, 16)]))


def test_shot_takes_its_radius_from_the_area():
    mesh = creatures(2)[1]
    a, b, c = mesh.pos[mesh.face].numpy()
    radius = 0.1 * (np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2) ** 0.5
    other, order = disguised(mesh)
    torch.testing.assert_close(SHOT()(other).x, shot(mesh.pos, mesh.face, radius)[order].float())


@pytest.mark.parametrize("transform", [SHOT, *SIGNATURES])
def test_cat_appends_to_x(transform):
    mesh = ellipsoid(1)
    alone = transform()(mesh).x
    mesh.x = torch.arange(42.0, dtype=torch.float64)
    torch.testing.assert_close(transform()(mesh).x, torch.column_stack([mesh.x, alone.double()]))
    assert torch.equal(transform(cat=False)(mesh).x, alone)
    mesh.x = mesh.x[:5]
    with pytest.raises(ValueError, match=r"each of 42 vertices, got shape \[5\]"):
        transform()(mesh)


def test_bad_arguments_and_meshes():
    with pytest.raises(ValueError, match=r"channels .* got 0"):
        HeatKernelSignature(0)
    with pytest.raises(ValueError, match=r"relative_radius .* got -1"):
        SHOT(-1)
    for transform in SHOT, *SIGNATURES:
        with pytest.raises(ValueError, match="surface"):
            transform()(Data(pos=torch.ones(3, 3), face=torch.arange(3)[:, None]))


def test_repr_holds_the_arguments_by_which_pyg_tells_processed_data_apart():
    assert repr(SHOT(0.2)) == "SHOT(relative_radius=0.2, cat=True)"
    assert repr(WaveKernelSignature(8, False)) == "WaveKernelSignature(channels=8, cat=False)"
