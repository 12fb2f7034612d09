import numpy as np
import pytest
import torch
import trimesh
from torch_geometric.data import Data

from tgx.mesh.io.files import read, write

FACE = torch.tensor([[0, 1, 2], [0, 3, 1], [1, 3, 4], [4, 2, 1]]).T


@pytest.mark.parametrize("suffix", ["off", "OBJ", "Ply"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_round_trip_is_exact(tmp_path, suffix, dtype):
    pos = (torch.randn(3, 6, dtype=dtype) * torch.logspace(-20, 20, 6)).T.requires_grad_()
    write(tmp_path / f"a.{suffix}", Data(pos=pos, face=FACE), torch.rand(6, 3))
    mesh = read(tmp_path / f"a.{suffix}", dtype=torch.float64)
    assert torch.equal(mesh.pos, pos.double())
    assert torch.equal(mesh.face, FACE)


@pytest.mark.parametrize("suffix", ["off", "obj", "ply", "stl"])
def test_trimesh_reads_what_is_written(tmp_path, suffix):
    mesh, path = Data(pos=torch.randn(5, 3), face=FACE), tmp_path / f"a.{suffix}"
    write(path, mesh)
    np.testing.assert_array_equal(trimesh.load(path, process=False).triangles, mesh.pos[FACE.T])
    assert torch.equal(read(path).pos, mesh.pos)


@pytest.mark.parametrize("suffix", ["off", "obj", "ply"])
@pytest.mark.parametrize("convert", [np.asarray, lambda levels: torch.tensor(levels) / 255])
def test_colours(tmp_path, suffix, convert):
    levels = np.linspace(0, 255, 15).astype(np.uint8).reshape(5, 3)
    path = tmp_path / f"a.{suffix}"
    write(path, Data(pos=torch.randn(5, 3), face=FACE), convert(levels))
    if suffix == "off":
        stored = np.loadtxt(path, skiprows=2, max_rows=5)[:, 3:]
    else:
        stored = trimesh.load(path, process=False).visual.vertex_colors
    np.testing.assert_array_equal(stored, np.insert(levels, 3, 255, axis=1))


@pytest.mark.parametrize(
    ("name", "change", "colors", "cause"),
    [
        ("a.vtk", {}, None, "suffix"),
        ("a.ply", {"pos": torch.full((5, 3), torch.nan)}, None, "not finite"),
        ("a.ply", {"face": FACE + 1}, None, "has 5 vertices"),
        ("a.ply", {"face": FACE[:, :0]}, None, "no triangles"),
        ("a.stl", {"pos": torch.full((5, 3), 1e60, dtype=torch.float64)}, None, "float32"),
        ("a.ply", {}, torch.rand(4, 3), r"\[5, 3\]"),
        ("a.ply", {}, torch.full((5, 3), 255.0), "one is 255"),
        ("a.ply", {}, torch.full((5, 3), torch.nan), "one is nan"),
        ("a.ply", {}, torch.ones(5, 3, dtype=torch.int64), "int64"),
    ],
)
def test_a_refusal_leaves_the_old_file(tmp_path, name, change, colors, cause):
    (tmp_path / name).write_text("old")
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        write(tmp_path / name, Data(pos=torch.randn(5, 3), face=FACE).update(change), colors)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
