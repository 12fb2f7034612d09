import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from tests.stored.files import MODELS_1
from tests.surfaces import cut_away, sphere
from tgx.mesh import read, write
from tgx.models import GCN, ShapeMatcher, load, save

TRAIN = "match train --width 8 --depth 1 --steps 3 --out new"


@pytest.fixture
def tgx(tmp_path, monkeypatch, run):
    """Run a command line in a folder of small meshes and models."""

    monkeypatch.chdir(tmp_path)
    mesh = sphere(60, 0.3)
    for folder in "shapes", "uneven", "nan", "empty":
        Path(folder).mkdir()
    for number in range(5):
        write(f"shapes/{number}.ply", Data(pos=mesh.pos * (1 + torch.rand(3) / 9), face=mesh.face))
    write("uneven/a.off", mesh)
    write("uneven/b.off", sphere(50))
    write("nan/a.obj", mesh)
    Path("nan/b.obj").write_text("v nan 0 0\n" + Path("nan/a.obj").read_text())
    save(ShapeMatcher(mesh, width=8, depth=1), "matcher")
    save(GCN(in_channels=16, out_channels=2), "gcn")
    return run


def test_train_evaluate_predict(tgx):
    status, out, _ = tgx(f"{TRAIN} shapes --holdout 2 --plot curve.png --json")
    trained = json.loads(out)
    assert (status, trained["holdout"], trained["steps"]) == (0, 2, 3)
    assert len(list(Path("data/matching").iterdir())) == 3
    scored = json.loads(tgx("match evaluate new shapes --last 2 --json")[1])
    assert (scored["exact"], scored["mean_error"]) == (trained["exact"], trained["mean_error"])
    assert scored["pairwise_error"] == trained["pairwise_error"] > 0
    text = tgx("match evaluate new shapes")[1]
    assert ("On 2 shape(s)" in text, "Left out 3 shape(s)" in text, text.isascii()) == (True, True, True)
    assert "On 5 shape(s)" in tgx("match evaluate new shapes --include-trained")[1]
    plain = json.loads(tgx("match evaluate new shapes --last 2 --no-refine --json")[1])
    assert plain["mean_error"] != scored["mean_error"]

    assert tgx("match predict new uneven/b.off --out map.txt --plot map.png --ply map.ply")[0] == 0
    assert np.loadtxt("map.txt", dtype=int).tolist() == load("new").match(sphere(50)).tolist()
    assert torch.equal(read("map.ply", dtype=torch.float64).pos, sphere(50).pos)
    assert b"property uchar red" in Path("map.ply").read_bytes()
    assert all(Path(name).read_bytes().startswith(b"\x89PNG") for name in ("curve.png", "map.png"))


def test_pair_and_unlabelled(tgx):
    Path("marks.txt").write_text("4 7\n")
    files = "uneven/a.off uneven/b.off --out map.txt"
    status, out, _ = tgx(f"match pair {files} --landmarks marks.txt --plot map.png --ply map.ply --json")
    assert (status, json.loads(out)) == (0, {"out": "map.txt", "vertices": 60})
    assert np.loadtxt("map.txt", dtype=int)[4] == 7
    assert (len(read("map.ply").pos), Path("map.png").read_bytes()[:4]) == (60, b"\x89PNG")
    assert tgx("match pair uneven/a.off uneven/b.off --landmarks marks.txt --out marks.txt")[0] == 1

    for command in f"{TRAIN} uneven --unlabelled", "match evaluate new uneven --include-trained":
        scores = json.loads(tgx(f"{command} --json")[1])
        assert (scores["exact"], scores["mean_error"], scores["pairwise_error"]) == (None, None, None)
    scores = json.loads(tgx("match evaluate new shapes --last 2 --json")[1])
    assert (scores["mean_error"], scores["pairwise_error"] > 0) == (None, True)
    assert tgx(f"match pair {files} --model new")[0] == 0
    assert np.loadtxt("map.txt", dtype=int).shape == (60,)


@pytest.mark.filterwarnings("ignore:this model does not record")
def test_a_version_1_file_scores_everything_and_refuses_a_part(tgx):
    shutil.copy(MODELS_1 / "matcher.safetensors", "old")
    write("empty/whole.ply", load("old").template)
    assert "does not record its training shapes" in tgx("match evaluate old empty")[1]
    assert json.loads(tgx("match evaluate old empty --json")[1])["left_out"] is None
    write("part.obj", cut_away(load("old").template, 0.45, (0, 0, 1)))
    status, _, err = tgx("match predict old part.obj --out map.txt")
    assert (status, "part.obj is too unlike" in err, Path("map.txt").exists()) == (1, True, False)
    assert tgx("match predict old part.obj --out map.txt --force")[0] == 0


def test_a_failed_score_names_the_model_that_was_written(tgx, monkeypatch):
    monkeypatch.setattr(ShapeMatcher, "match", None)
    status, _, err = tgx(f"{TRAIN} shapes")
    assert (status, "wrote the model to new, but scoring failed" in err) == (1, True)
    assert isinstance(load("new"), ShapeMatcher)


def test_point_files_are_never_overwritten(tgx):
    for name in "ab":
        Path(f"uneven/{name}.vts").write_text("1\n2\n")
    assert "one of the inputs" in tgx(f"{TRAIN} uneven --out uneven/b.vts")[2]


def test_no_holdout_and_no_cache(tgx):
    assert json.loads(tgx(f"{TRAIN} shapes --holdout 0 --no-cache --json")[1])["exact"] is None
    assert not Path("data").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{TRAIN} uneven", "uneven/b.off has 50 vertices, but uneven/a.off has 60"),
        (f"{TRAIN} empty", "empty"),
        (f"{TRAIN} nan", "nan/b.obj"),
        (f"{TRAIN} shapes --holdout 5", "with 5 shapes, holdout must be a whole number from 0 to 4, got 5"),
        (f"{TRAIN} shapes --holdout 0 --plot c.png", "no shape is held out"),
        (f"{TRAIN} shapes --minutes 1", "minutes or steps"),
        (f"{TRAIN} shapes --out shapes/1.ply", "one of the inputs"),
        ("match evaluate gcn shapes", "gcn holds a GCN, not a ShapeMatcher"),
        ("match evaluate matcher shapes --last 6", "last must be"),
        ("match predict matcher nan/b.obj --out new", "nan/b.obj"),
        ("match predict matcher shapes/0.ply --out new --ply shapes/0.ply", "one of the inputs"),
        ("match predict matcher shapes/0.ply --out new --ply a.obj", "ends in .ply"),
        ("operator predict matcher x.npy --out y.npy", "holds a ShapeMatcher"),
    ],
)
def test_errors_name_their_cause_and_write_nothing(tgx, line, message):
    status, out, err = tgx(line)
    assert (status, out) == (1, "")
    assert message in err
    assert not Path("new").exists()


def test_a_missing_extra_is_named(tgx, monkeypatch):
    monkeypatch.setitem(sys.modules, "robust_laplacian", None)
    status, _, err = tgx(f"{TRAIN} shapes")
    assert status == 1
    assert "needs robust_laplacian, of tgx's extra 'mesh'" in err
