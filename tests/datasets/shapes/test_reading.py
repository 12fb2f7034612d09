import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from tgx.datasets.shapes.reading import read_shapes
from tgx.mesh.io.files import write

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

POS = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 1.0]])
FACE = np.array([[0, 1, 2], [2, 1, 3]])
OTHER_FACE = np.array([[0, 1, 3], [0, 3, 2]])
LARGER = np.vstack([POS, [2, 2, 2]])


def save(path, pos=POS, face=FACE):
    path.parent.mkdir(parents=True, exist_ok=True)
    write(path, Data(pos=torch.tensor(pos), face=torch.tensor(face).T))


def test_a_folder_is_read_in_name_order(tmp_path):
    names = ["a.obj", "Mesh_1.PLY", "mesh_2.off", "mesh_010.ply", "mesh_11.stl"]
    for number, name in enumerate(names):
        save(tmp_path / name, POS + number)
    for litter in "._a.obj", ".hidden.off", "a.mtl", "notes.txt":
        (tmp_path / litter).write_bytes(b"\0\5")
    (tmp_path / "old.ply").mkdir()
    shapes = read_shapes(str(tmp_path))
    assert [shape.name for shape in shapes] == [str(tmp_path / name) for name in names]
    for number, shape in enumerate(shapes):
        assert torch.equal(shape.pos, torch.tensor(POS + number))
        assert (shape.pos.dtype, shape.face.T.tolist()) == (torch.float64, FACE.tolist())
        assert shape.point_index.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("name", "pos", "face", "message"),
    [
        ("b.off", LARGER, FACE, r"b\.off has 5 vertices, but .*a\.off has 4.*\.vts"),
        ("b.off", POS * [1, 0, 0], FACE, r"b\.off has no area"),
        ("b.stl", POS, OTHER_FACE, r"b\.stl has other triangles .* STL keeps no vertex order"),
    ],
)
def test_a_mesh_that_does_not_fit_is_named(tmp_path, name, pos, face, message):
    save(tmp_path / "a.off")
    save(tmp_path / name, pos, face)
    with pytest.raises(ValueError, match=message):
        read_shapes(tmp_path)


def test_paths_without_shapes(tmp_path):
    with pytest.raises(ValueError, match=f"{tmp_path} holds no meshes"):
        read_shapes(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent"):
        read_shapes(tmp_path / "absent")
    (tmp_path / "a.obj").write_text("v 0 0 nan\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    with pytest.raises(ValueError, match=r"a\.obj: line 1 .* not a finite number"):
        read_shapes(tmp_path)
    with pytest.raises(ValueError, match=r"a\.obj is not a folder"):
        read_shapes(tmp_path / "a.obj")
    for name in "a.npz", "a.zip":
        (tmp_path / name).write_text("PK")
        with pytest.raises(ValueError, match=f"{name}: it is damaged"):
            read_shapes(tmp_path / name)


def test_other_triangles_warn_once(tmp_path):
    for name, face in zip("abcd", [FACE, FACE[::-1, ::-1].copy(), OTHER_FACE, OTHER_FACE], strict=True):
        save(tmp_path / f"{name}.off", face=face)
    with pytest.warns(UserWarning, match=r"c\.off has other triangles than .*a\.off") as caught:
        assert read_shapes(tmp_path)[3].face.T.tolist() == OTHER_FACE.tolist()
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("extra", "names"),
    [({}, "01"), ({"name": ["z", "a"]}, "za"), ({"name": [b"z", b"a"], "face": FACE.T}, "za")],
)
def test_npz(tmp_path, extra, names):
    path, pos = tmp_path / "set.npz", np.stack([POS, 2 * POS]).astype(np.float32)
    np.savez(path, **{"pos": pos, "face": FACE.astype(np.uint16)} | extra)
    shapes = read_shapes(path)
    assert [shape.name for shape in shapes] == [f"{path}[{name}]" for name in names]
    assert [shape.pos.tolist() for shape in shapes] == pos.tolist()
    assert (shapes[1].pos.dtype, shapes[1].face.dtype) == (torch.float64, torch.int64)
    assert (shapes[1].face.T.tolist(), shapes[1].point_index.tolist()) == (FACE.tolist(), [0, 1, 2, 3])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"pos": [POS, POS * np.nan]}, r"\[1\] has a position that is not finite"),
        ({"pos": [POS, POS * 0], "name": ["a", "b"]}, r"\[b\] has no area"),
        ({"pos": POS}, r"pos must be \[meshes, vertices, 3\]"),
        ({"pos": np.array([POS, LARGER], dtype=object)}, "never loaded"),
        ({"name": np.array(["a", "b"], dtype=object)}, "pickle"),
        ({"name": ["a"]}, "pos holds 2 meshes"),
        ({"face": FACE + 1}, "has 4 vertices"),
        ({"face": FACE / 2}, "of integers"),
        ({"face": FACE[:0]}, "no triangles"),
    ],
)
def test_faulty_npz(tmp_path, change, cause):
    np.savez(tmp_path / "set.npz", **{"pos": [POS, POS], "face": FACE} | change)
    with pytest.raises(ValueError, match=rf"set\.npz.*{cause}"):
        read_shapes(tmp_path / "set.npz")


@pytest.fixture
def faust(tmp_path):
    root = tmp_path / "copy/MPI-FAUST"
    for number in range(3):
        save(root / f"training/registrations/tr_reg_00{number}.ply", POS + number)
        (root / f"training/registrations/tr_reg_00{number}.png").write_bytes(b"")
        save(root / f"training/scans/tr_scan_00{number}.ply", LARGER)
    save(root / "test/scans/test_scan_000.ply", LARGER)
    save(root / "result.ply", LARGER)
    (root / "training/registrations/._tr_reg_000.ply").write_bytes(b"\0")
    shutil.make_archive(tmp_path / "MPI-FAUST", "zip", root.parent)
    return root


@pytest.mark.parametrize("level", ["../../MPI-FAUST.zip", "..", ".", "training", "training/registrations"])
def test_faust(tmp_path, faust, level):
    before = set(tmp_path.rglob("*"))
    shapes = read_shapes(faust / level)
    assert [Path(shape.name).name for shape in shapes] == [f"tr_reg_00{number}.ply" for number in range(3)]
    assert [shape.pos.tolist() for shape in shapes] == [(POS + number).tolist() for number in range(3)]
    assert set(tmp_path.rglob("*")) == before


def test_faulty_faust(tmp_path, faust):
    with pytest.raises(ValueError, match="scans holds FAUST's raw scans"):
        read_shapes(faust / "training/scans")
    with pytest.raises(ValueError, match=r"test\.zip: it lacks FAUST's folder"):
        read_shapes(shutil.make_archive(tmp_path / "test", "zip", faust / "test"))
    (faust / "training/registrations/tr_reg_001.ply").write_text("ply\n")
    with pytest.raises(ValueError, match=r"cut\.zip/training/registrations/tr_reg_001\.ply: it is truncated"):
        read_shapes(shutil.make_archive(tmp_path / "cut", "zip", faust))


def remeshed(root, meshes="off_2", points="corres"):
    save(root / meshes / "a.off")
    save(root / meshes / "b.off", LARGER, OTHER_FACE)
    (root / points).mkdir(exist_ok=True)
    (root / points / "a.vts").write_text("4\n1\n1\n")
    (root / points / "a.sym.vts").write_text("2\n2\n2\n")
    (root / points / "b.vts").write_bytes(b"\xef\xbb\xbf2\r\n5.000000e+00\r\n 3")


@pytest.mark.parametrize(
    ("meshes", "points", "given"),
    [
        ("off_2", "corres", "."),
        ("off", "corres", "."),
        ("off_2", "corres", "off_2"),
        (".", ".", "."),
        (".", "corres", "."),
    ],
)
def test_remeshed(tmp_path, monkeypatch, meshes, points, given):
    remeshed(tmp_path, meshes, points)
    monkeypatch.chdir(tmp_path / given)
    for path in tmp_path / given, ".":
        assert [shape.point_index.tolist() for shape in read_shapes(path)] == [[3, 0, 0], [1, 4, 2]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, " is missing"),
        ("", ": it is empty"),
        ("1\n2\n", r" lists 2 points, but .*b\.vts lists 3"),
        ("1\n0\n2\n", ": line 2 is out of range"),
        ("1\n2\n5\n", r": line 3 is out of range, for .*a\.off has vertices 1 to 4"),
        ("1\n2.5\n3\n", ": line 2 .* whole number"),
        ("1 1\n2 2\n3 3\n", ": line 1 must hold one"),
    ],
)
def test_faulty_point_files(tmp_path, content, cause):
    remeshed(tmp_path)
    (tmp_path / "corres/a.vts").unlink()
    if content is not None:
        (tmp_path / "corres/a.vts").write_text(content)
    with pytest.raises(ValueError, match=rf"corres/a\.vts{cause}"):
        read_shapes(tmp_path)
