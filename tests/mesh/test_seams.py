"""A mesh whose file doubles vertices gives what the mesh without them gives."""

import math

import pytest
import torch
from torch_geometric.data import Batch, Data

from tests.surfaces import as_mesh, blob, sheet, with_seam
from tgx.graph import Laplacian
from tgx.mesh import geodesic_distance, match_scores
from tgx.mesh.seams import weld
from tgx.nn import BernConv, GMMConv
from tgx.transforms import SHOT, GeodesicPolar, HeatKernelSignature, IntrinsicLaplacian, WaveKernelSignature

WHOLE = blob()
CORNERS = WHOLE.face.T.flatten()
SPLIT = {
    "seam": with_seam(WHOLE),
    "rounded seam": with_seam(WHOLE, 1e-7),
    "loose triangles": (as_mesh(WHOLE.pos[CORNERS], torch.arange(len(CORNERS))), CORNERS),
}
each_split = pytest.mark.parametrize(("mesh", "original"), SPLIT.values(), ids=SPLIT)


@each_split
@pytest.mark.parametrize("transform", [HeatKernelSignature(), WaveKernelSignature(), SHOT(0.3)])
def test_descriptors(transform, mesh, original):
    torch.testing.assert_close(transform(mesh).x, transform(WHOLE).x[original])


def filtered(layer, x, mesh):
    mesh = IntrinsicLaplacian()(mesh)
    return layer(x, Laplacian(mesh.edge_index, mesh.edge_weight, mass=mesh.mass))


@each_split
def test_a_filter_on_the_intrinsic_laplacian(mesh, original):
    layer, x = BernConv(3, 2, K=4, init=[1, 0, 2, 0, 0.5]), torch.randn(150, 3)
    torch.testing.assert_close(filtered(layer, x[original], mesh), filtered(layer, x, WHOLE)[original])
    assert IntrinsicLaplacian()(mesh).is_undirected()
    torch.testing.assert_close(IntrinsicLaplacian()(mesh).mass.sum(), IntrinsicLaplacian()(WHOLE).mass.sum())


def test_a_collapsed_triangle_leaves_the_spectrum_alone():
    first, second, third = WHOLE.face[:, 0].tolist()
    face = [*WHOLE.face.T[1:].tolist(), [150, second, third], [first, second, 150], [third, first, 150]]
    mesh = as_mesh(torch.cat([WHOLE.pos, WHOLE.pos[first, None]]), face)
    layer, x = BernConv(3, 2, K=4, init=[1, 0, 2, 0, 0.5]), torch.randn(150, 3)
    torch.testing.assert_close(
        filtered(layer, x[[*range(150), first]], mesh)[:150], filtered(layer, x, WHOLE)
    )


@each_split
def test_a_convolution_on_geodesic_patches(mesh, original):
    layer, x = GMMConv(3, 2, 2, 9, aggr="add", period=(None, math.tau)), torch.randn(150, 3)
    found, expected = map(GeodesicPolar(1.5), (mesh, WHOLE))
    torch.testing.assert_close(
        layer(x[original], found.edge_index, found.edge_attr),
        layer(x, expected.edge_index, expected.edge_attr)[original],
        atol=1e-4,
        rtol=1e-4,
    )


@each_split
def test_distances_and_scores(mesh, original):
    one, other = torch.randint(len(original), (2, 3000))
    expected = geodesic_distance(WHOLE, original[one], original[other])
    torch.testing.assert_close(geodesic_distance(mesh, one, other), expected, atol=1e-6, rtol=1e-6)
    found, scores = match_scores(mesh, one, other), match_scores(WHOLE, original[one], original[other])
    assert (found.exact, found.unreachable) == (scores.exact, 0)
    assert found.mean_error == pytest.approx(scores.mean_error)


def test_what_is_no_seam_stays_apart():
    flat = sheet(9, 9)
    mirrored = WHOLE.pos * torch.tensor([1, 1, -1]) + torch.tensor([0, 0, 2]) * WHOLE.pos[:, 2].max()
    graded = Data(pos=flat.pos * 10 ** flat.pos.amax(1, keepdim=True), face=flat.face)
    for mesh in (
        as_mesh(torch.cat([WHOLE.pos, mirrored]), torch.cat([WHOLE.face, WHOLE.face + 150], 1).T),  # touching
        Batch.from_data_list([flat, flat]),
        graded,
    ):
        assert torch.equal(weld(mesh).face, mesh.face)
