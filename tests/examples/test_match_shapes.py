from examples import match_shapes
from tgx.mesh import read


def test_the_whole_job_leaves_its_files(tmp_path):
    match_shapes.main(tmp_path, shapes=5, minutes=0.03)
    vertices = len(read(tmp_path / "new.obj").pos)
    assert (
        len((tmp_path / "map.txt").read_text().split()) == len(read(tmp_path / "colors.ply").pos) == vertices
    )
    assert all((tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in ("curve.png", "colors.png"))
