import pytest
import torch
from torch_geometric.data import Data

from tests.surfaces import blob, sheet
from tgx.mesh import read, write

CLOSED, OPEN = blob(400), sheet(20, 20, 0.3)


def vertices(pos):
    return "".join(f"v {x} {y} {z}\n" for x, y, z in pos.tolist())


def faces(face, corner="{}"):
    return "".join(f"f {' '.join(map(corner.format, row))}\n" for row in (face.T + 1).tolist())


@pytest.fixture
def load(tmp_path):
    def save_and_read(text):
        (tmp_path / "shape.obj").write_text(text)
        return read(tmp_path / "shape.obj")

    return save_and_read


@pytest.mark.parametrize("mesh", [CLOSED, OPEN], ids=["closed", "open"])
@pytest.mark.parametrize("kept", [0.01, 0.5, 0.85])
def test_a_cut_between_faces_is_refused_unless_the_file_says_that_it_is_whole(load, mesh, kept):
    text = vertices(mesh.pos) + faces(mesh.face[:, : int(kept * mesh.face.size(1))])
    with pytest.raises(ValueError, match=r"shape\.obj: it is truncated: .* of 400 vertices in no face"):
        load(text)
    assert len(load(text + "# end\n").pos) == 400


def test_a_cut_in_the_last_few_faces_of_a_closed_surface(load):
    face = CLOSED.face[:, CLOSED.pos[CLOSED.face, 2].sum(0).argsort()][:, :-22]
    assert 3 <= 400 - len(face.unique()) <= 8
    with pytest.raises(ValueError, match="truncated"):
        load(vertices(CLOSED.pos) + faces(face))


def test_a_cut_in_faces_of_no_order(load):
    with pytest.raises(ValueError, match="truncated"):
        load(vertices(CLOSED.pos) + faces(CLOSED.face[:, torch.randperm(796)[:450]]))


def test_a_cut_in_the_vertices_of_a_second_object(load):
    with pytest.raises(ValueError, match="ends with 100 vertices that no faces follow"):
        load(vertices(CLOSED.pos) + faces(CLOSED.face) + vertices(OPEN.pos[:100] + 9))


def test_a_cut_that_the_header_shows(load):
    header = "####\n# Vertices: 400\n# Faces: 796\n####\n" + vertices(CLOSED.pos)
    assert load(header + faces(CLOSED.face)).face.size(1) == 796
    with pytest.raises(ValueError, match="claim 796 faces, but it has 795"):
        load(header + faces(CLOSED.face[:, 1:]))


def test_a_cut_in_the_last_corner(load):
    text = vertices(CLOSED.pos) + "vn 0 0 1\n" + faces(CLOSED.face, "{}//1")
    assert torch.equal(load(text[:-1]).face, CLOSED.face)
    with pytest.raises(ValueError, match="stops inside a corner"):
        load(text[:-2])


@pytest.mark.parametrize("suffix", ["obj", "off"])
def test_a_cut_in_the_last_number(tmp_path, suffix):
    face = CLOSED.face[:, CLOSED.face[2].argsort()]
    write(path := tmp_path / f"shape.{suffix}", Data(pos=CLOSED.pos, face=face))
    path.write_bytes(path.read_bytes()[:-1])
    assert torch.equal(read(path).face, face)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="truncated inside its last number"):
        read(path)


@pytest.mark.parametrize("ending", ["\n", ""])
@pytest.mark.parametrize(
    ("mesh", "unused", "more"),
    [
        (OPEN, OPEN.pos[:6] - 0.5, ""),
        (OPEN, OPEN.pos.view(20, 20, 3)[5:12, 5:12].flatten(0, 1) + 0.1, ""),
        (OPEN, OPEN.pos, ""),
        (CLOSED, CLOSED.pos * 1.01, ""),
        (OPEN, OPEN.pos - 0.5, f"l {' '.join(map(str, range(401, 801)))}\n"),
    ],
    ids=["a few by the boundary", "many within the surface", "twins", "many by a closed surface", "a line's"],
)
def test_whole_files_keep_their_unused_vertices(load, mesh, unused, more, ending):
    text = vertices(mesh.pos) + vertices(unused) + more + faces(mesh.face)
    found = load(text.rstrip() + ending)
    assert (len(found.pos), found.face.tolist()) == (400 + len(unused), mesh.face.tolist())


def test_whatever_is_written_reads_again(tmp_path):
    write(tmp_path / "part.obj", Data(pos=OPEN.pos, face=OPEN.face[:, :300]))
    assert torch.equal(read(tmp_path / "part.obj").face, OPEN.face[:, :300])


def test_a_real_scan_with_holes_and_unused_vertices(load, real_data):
    bunny = read(real_data("mesh_files") / "trimesh_bunny.ply")
    assert torch.equal(load(vertices(bunny.pos) + faces(bunny.face).rstrip()).face, bunny.face)
