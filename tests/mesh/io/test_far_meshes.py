"""A mesh of 2 m in map coordinates, where float32 moves in steps of 0.5 m."""

import numpy as np
import pytest
import torch
import trimesh
from torch_geometric.data import Data

from tests.surfaces import blob, sheet
from tgx.datasets import read_shapes
from tgx.mesh import read, write
from tgx.models import ShapeMatcher, load, save
from tgx.tasks import predict_matches
from tgx.transforms import SHOT, GeodesicPolar, HeatKernelSignature, IntrinsicLaplacian, WaveKernelSignature

NEAR = Data(pos=blob(600).pos / 2, face=blob(600).face)
FAR = Data(pos=NEAR.pos + torch.tensor([500_000, 5_400_000, 100]), face=NEAR.face)


@pytest.mark.parametrize("suffix", ["off", "obj", "ply", "stl"])
def test_files_keep_it(tmp_path, suffix):
    write(path := tmp_path / f"far.{suffix}", FAR)
    mesh = read(path)
    assert torch.equal(mesh.pos[mesh.face], FAR.pos[FAR.face])
    assert (trimesh.load(path, process=False).triangles == FAR.pos[FAR.face.T].numpy()).all()
    assert read(path, dtype=torch.float32).pos.dtype == torch.float32


def test_an_npz_keeps_it(tmp_path):
    np.savez(tmp_path / "set.npz", pos=FAR.pos[None], face=FAR.face.T)
    assert torch.equal(read_shapes(tmp_path / "set.npz")[0].pos, FAR.pos)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 100), (1e-9, 0), (1e7, 5e6)])
def test_float32_stays_where_it_serves(tmp_path, scale, shift):
    write(tmp_path / "near.obj", Data(pos=NEAR.pos * scale + shift, face=NEAR.face))
    assert read(tmp_path / "near.obj").pos.dtype == torch.float32


def test_fine_detail_counts_however_wide_the_mesh(tmp_path):
    flat = sheet(5, 5, 0.3)
    pos, face = torch.cat([flat.pos, flat.pos + 5.4e6]), torch.cat([flat.face, flat.face + 25], 1)
    write(tmp_path / "two.ply", Data(pos=pos, face=face))
    assert torch.equal(read(tmp_path / "two.ply").pos, pos)


@pytest.mark.parametrize(
    "transform",
    [HeatKernelSignature(), WaveKernelSignature(), SHOT(0.3), GeodesicPolar(0.6), IntrinsicLaplacian()],
)
def test_transforms_see_the_mesh_as_at_the_origin(tmp_path, transform):
    write(tmp_path / "far.obj", FAR)
    found, expected = (transform(mesh).to_dict() for mesh in (read(tmp_path / "far.obj"), NEAR))
    torch.testing.assert_close(found | {"pos": NEAR.pos}, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("design", ["diffusion", "paper", "extrinsic"])
def test_matching_does_too(tmp_path, design):
    write(tmp_path / "far.obj", FAR)
    save(ShapeMatcher(read(tmp_path / "far.obj"), design), tmp_path / "model")
    assert torch.equal(load(tmp_path / "model").template.pos, FAR.pos)
    matches = predict_matches(tmp_path / "model", tmp_path / "far.obj", ply=tmp_path / "out.ply")
    assert torch.equal(matches, predict_matches(tmp_path / "model", NEAR))
    assert torch.equal(read(tmp_path / "out.ply").pos, FAR.pos)
