import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat, savemat

from tgx.graph import periodic_grid
from tgx.models import GCN, MNN, load, save

TRAIN = "operator train --rank 2 --depth 2 --steps 3"


@pytest.fixture
def tgx(tmp_path, monkeypatch, run):
    """Run a command line in a folder of small fields and models."""

    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).random((20, 16))
    np.savez("a.npz", x=x, y=np.stack([x, x**2], 1))
    np.savez("few.npz", x=x[:2], y=x[:2])
    np.savez("points.npz", x=x, y=x, pos=x[:2].T)
    np.savez("graph.npz", x=x, edge_index=[[0, 1, 2], [1, 2, 3]])
    np.save("x.npy", x)
    save(MNN(periodic_grid((16,), 4)), "mnn")
    save(GCN(in_channels=16, out_channels=2), "gcn")
    return run


def test_train_then_predict(tgx):
    status, out, err = tgx(f"{TRAIN} --data a.npz --out m --boundary zero --nested --plot a.svg --json")
    report = json.loads(out)
    assert (status, err) == (0, f"tgx: read {report['axes']}\n")
    assert report["relative_error"] > 0
    assert report["parameters"] == sum(each.numel() for each in load("m").parameters())
    assert (report["steps"], report["settings"]["nested"], load("m").tree.boundary) == (3, True, "zero")
    assert "prediction" in Path("a.svg").read_text()

    status, out, _ = tgx("operator predict m x.npy --out y.npy --json")
    assert (status, json.loads(out)["shape"]) == (0, [20, 2, 16])
    assert tgx("operator predict m a.npz --out z.npy")[0] == 0
    assert np.array_equal(np.load("y.npy"), np.load("z.npy"))


@pytest.mark.parametrize(("flag", "augment"), [("", True), ("--no-augment", False), ("--points 50", False)])
def test_a_built_in_problem(tgx, flag, augment):
    status, out, _ = tgx(f"{TRAIN} --problem nlse1d --samples 6 --root cache {flag} --json")
    assert (status, json.loads(out)["settings"]["augment"]) == (0, augment)
    assert any(Path("cache").iterdir())


def test_minutes_with_progress_on_a_terminal(tgx, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    status, out, err = tgx("operator train --data points.npz --minutes 0.005 --rank 2 --leaf 4")
    assert status == 0
    assert "Relative error" in out
    assert "%|" in err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("operator", "train"),
        (TRAIN, "--problem"),
        (f"{TRAIN} --problem heat", "heat"),
        (f"{TRAIN} --problem ks1d --data a.npz", "either"),
        (f"{TRAIN} --problem ks1d --dim 2", "own grid"),
        (f"{TRAIN} --problem ks1d --points 9 --augment", "needs a grid"),
        (f"{TRAIN} --data absent.npz", "absent.npz"),
        (f"{TRAIN} --data mnn", ".npz or .pt"),
        (f"{TRAIN} --data few.npz", "at least 3"),
        (f"{TRAIN} --data a.npz --test x.npy", "x.npy: no array is named y"),
        (f"{TRAIN} --data a.npz --minutes 1", "not both"),
        (f"{TRAIN} --data a.npz --samples 5", "generated"),
        (f"{TRAIN} --data a.npz --points 17", "grid of 16"),
        (f"{TRAIN} --data a.npz --lr nan", "lr must"),
        (f"{TRAIN} --data a.npz --out a.npz", "one of the inputs"),
        (f"{TRAIN} --data points.npz --augment", "needs a grid"),
        (f"{TRAIN} --data points.npz --boundary zero", "needs a grid"),
        ("operator predict mnn x.npy", "--out"),
        ("operator predict mnn x.npy --out x.npy", "one of the inputs"),
        ("operator predict mnn x.npy --out y.csv", ".npy"),
        ("operator predict mnn a.npz --x y --out y.npy", "[samples, 16]"),
        ("operator predict mnn x.npy --out y.npy --plot a.gif", "give steps"),
        ("operator predict x.npy mnn --out y.npy", "not a tgx model"),
        ("operator predict gcn x.npy --out y.npy", "gcn holds a GCN"),
        ("classify --graph graph.npz --load mnn", "mnn holds an MNN"),
    ],
)
def test_a_mistake_gets_a_short_message(tgx, line, cause):
    status, out, err = tgx(line)
    assert status != 0
    assert out == ""
    assert cause in err
    assert len(err.splitlines()) < 20


@pytest.mark.parametrize(("flags", "status"), [("--help", 0), ("--problem ks1d --rank 0", 1)])
def test_help_and_bad_values_need_no_torch(flags, status):
    command = [sys.executable, "-X", "importtime", "-m", "tgx", "operator", "train", *flags.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == status
    assert " torch\n" not in result.stderr
    assert "Traceback" not in result.stderr


def test_the_report_names_the_boundary_the_copies_and_each_channel(tgx):
    x = np.random.default_rng(0).standard_normal((40, 16))
    u = x @ np.linalg.inv(2 * np.eye(16) - np.eye(16, k=1) - np.eye(16, k=-1))
    np.savez("walls.npz", x=np.tile(x, (2, 1)), y=np.tile(np.stack([101325 + u, x], 1), (2, 1, 1)))
    report = json.loads(tgx(f"{TRAIN} --data walls.npz --json")[1])
    assert (report["boundary"], report["copies"]) == ("zero", 40)
    out = tgx(f"{TRAIN} --data walls.npz")[1]
    assert "Chose the boundary zero" in out
    assert "40 samples are copies" in out
    error, baseline = report["channel_errors"][1], report["channel_baseline_errors"][1]
    assert f"channel 1: {error:.2e}; predicting the mean gives {baseline:.2e}" in out


def test_trajectories_from_a_matlab_file(tgx):
    savemat("u.mat", {"u": np.random.default_rng(0).random((9, 12, 10, 4))})
    flags = "--data u.mat --test u.mat --y u --trajectories --time-last --subsample 2"
    status, out, _ = tgx(f"operator train {flags} --steps 2 --depth 1 --out m")
    assert status == 0
    assert "Read u [9, 12, 10, 4] as 9 samples, 4 times and a 2D grid of 12 × 10, subsampled to 6 × 5" in out
    np.save("first.npy", loadmat("u.mat")["u"][..., 0])
    report = json.loads(tgx("operator predict m first.npy --steps 3 --out y.npy --plot y.gif --json")[1])
    assert (report["shape"], Path("y.gif").read_bytes()[:3]) == ([9, 3, 12, 10], b"GIF")


def test_force(tgx):
    tgx(f"{TRAIN} --data a.npz --out m")
    np.save("bytes.npy", 255 * np.load("x.npy"))
    status, _, err = tgx("operator predict m bytes.npy --out y.npy")
    assert (status, "--force" in err) == (1, True)
    assert tgx("operator predict m bytes.npy --out y.npy --force")[0] == 0
