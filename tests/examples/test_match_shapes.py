from tgx.mesh import read


def test_the_whole_job_leaves_its_files(tutorial):
    out = tutorial("match_shapes", SHAPES=5, MINUTES=0.03)["out"]
    vertices = len(read(out / "scan.obj").pos)
    assert len((out / "map.txt").read_text().split()) == len(read(out / "colors.ply").pos) == vertices
