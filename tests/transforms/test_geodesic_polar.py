import math

import pytest
import torch

from tests.surfaces import sheet, sphere
from tgx.transforms.geodesic_polar import GeodesicPolar


def check_against_truth(out, radius, distance, direction):
    """``distance`` is [V, V], and ``direction`` complex for each edge, in any frame at its target."""
    source, target = out.edge_index
    rho, theta = out.edge_attr.double().T
    assert ((radius * rho / distance[target, source] - 1).abs() < 0.02).all()
    joined = torch.eye(len(distance), dtype=torch.bool).index_put_((target, source), torch.tensor(True))
    assert joined[distance < 0.99 * radius].all()
    offset = torch.polar(rho, theta) / direction
    # Within 1% of a radian of the nearest neighbour's, so any angle between two is within 2% of one.
    assert (offset / offset[torch.searchsorted(target, target)]).angle().abs().max() < 0.01


def test_sphere():
    mesh = sphere(3000)
    out = GeodesicPolar(0.2)(mesh)
    there, here = mesh.pos[out.edge_index]
    east = torch.linalg.cross(here, here.new_tensor([[0, 0, 1]]))
    direction = torch.complex((there * east).sum(1), (there * torch.linalg.cross(here, east)).sum(1))
    check_against_truth(out, 0.2, (mesh.pos @ mesh.pos.T).clamp(max=1).acos(), direction)


@pytest.mark.parametrize("jitter", [0, 0.4])
def test_no_patch_crosses_the_layers_of_a_roll(jitter):
    mesh = sheet(160, 8, jitter)
    flat = torch.complex(mesh.pos[:, 0], mesh.pos[:, 1])
    # A spiral by arc length, whose layers are 0.5 apart.
    pitch = 0.5 / math.tau
    r = (10**2 + 2 * pitch * flat.real).sqrt()
    mesh.pos = torch.stack([r * (r / pitch).cos(), r * (r / pitch).sin(), flat.imag], 1).float()
    out = GeodesicPolar(3.3)(mesh)
    source, target = out.edge_index
    check_against_truth(out, 3.3, (flat - flat[:, None]).abs(), flat[source] - flat[target])


@pytest.mark.parametrize("mesh", [sphere(200, bumps=0.3), sheet(9, 9)], ids=["bumpy", "grid"])
def test_default_origin_ignores_pose_and_vertex_order(mesh):
    torch.manual_seed(0)
    order, moved = torch.randperm(mesh.num_nodes), mesh.clone()
    moved.pos = (mesh.pos @ torch.linalg.qr(torch.randn(3, 3, dtype=torch.float64)).Q + 3)[order]
    moved.face = order.argsort()[mesh.face]
    tables = []
    for out in map(GeodesicPolar(1.5, max_neighbors=12), (mesh, moved)):
        table = torch.zeros(len(order), len(order), dtype=torch.complex128)
        tables.append(table.index_put_(tuple(out.edge_index), torch.polar(*out.edge_attr.T)))
    torch.testing.assert_close(tables[1], tables[0][order][:, order], atol=1e-4, rtol=0)


def test_named_origin_and_range_in_float32():
    mesh = sheet(6, 6)
    mesh.pos, mesh.height = mesh.pos.float(), mesh.pos[:, :1] + 1e-8 * mesh.pos[:, 1:2]
    out = GeodesicPolar(2, origin="height")(mesh)
    rho, theta = out.edge_attr.T
    assert 0 <= float(theta.min()) < float(theta.max()) < math.tau
    offset = mesh.pos[out.edge_index[0]] - mesh.pos[out.edge_index[1]]
    torch.testing.assert_close(torch.view_as_real(torch.polar(2 * rho, theta)), offset[:, :2])


def test_old_edge_attributes_go_and_the_rest_stays():
    mesh = sheet(3, 3)
    mesh.update({"edge_index": mesh.face[:2, :5], "edge_weight": torch.ones(5), "cost": torch.ones(5)})
    mesh.x = torch.ones(9, 2)
    assert set(GeodesicPolar(1.1)(mesh).keys()) == {"pos", "face", "x", "edge_index", "edge_attr"}
    assert "cost" in mesh


def test_bad_arguments_are_named():
    for radius in (0, math.inf):
        with pytest.raises(ValueError, match=f"got {radius}"):
            GeodesicPolar(radius)
    with pytest.raises(ValueError, match="origin='height'"):
        GeodesicPolar(1, origin="height")(sheet(3, 3))
