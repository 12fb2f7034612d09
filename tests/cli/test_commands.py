import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch_geometric.io.fs

from tgx.datasets.nodes.generated import block_graph
from tgx.models import load
from tgx.tasks.nodes import classification, demonstration


@pytest.fixture
def tgx(tmp_path, monkeypatch, run):
    """Run a command line in a folder that holds the graph ``g``, with downloads failing."""

    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr(torch_geometric.io.fs, "cp", offline)
    monkeypatch.chdir(tmp_path)
    data = block_graph(60, 0.95, num_features=2)
    Path("g").mkdir()
    tables = {
        "edges": ["source,target", *(f"n{a},n{b}" for a, b in data.edge_index.T.tolist() if a < b)],
        "features": ["id,f1,f2", *(f"n{i},{a},{b}" for i, (a, b) in enumerate(data.x.tolist()))],
        "labels": ["id,label", *(f"n{i},{['cat', 'dog'][k]}" for i, k in enumerate(data.y[:50]))],
        "ragged": ["id,f1,f2", "n0,1,2", "n1,1"],
    }
    for name, lines in tables.items():
        Path("g", f"{name}.csv").write_text("\n".join(lines))
    return run


def test_train_then_apply(tgx):
    status, out, err = tgx("classify --graph g --runs 2 --epochs 5 --K 3 --save m --predictions a.csv --json")
    report = json.loads(out)
    assert (status, err.splitlines()[0]) == (0, f"Read 60 nodes and {report['read']['edges']} edges")
    assert (report["runs"], report["ranks"], report["settings"]["K"]) == (2, 1, 3)
    assert all(0 <= report[key] <= 1 for key in ("accuracy", "ci95", "roc_auc"))

    unlabelled = "--edges g/edges.csv --features g/features.csv"
    status, out, _ = tgx(f"classify {unlabelled} --load m --predictions b.csv --plot h.svg --json")
    assert (status, json.loads(out)["accuracy"]) == (0, None)
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    assert Path("a.csv").read_text().splitlines()[-1].startswith(("n59,cat,", "n59,dog,"))
    assert "<svg" in Path("h.svg").read_text()
    assert "10 of the 50 labelled nodes; left out 40" in tgx("classify --graph g --load m")[1]


def test_monet_takes_its_flags_and_draws_its_kernels(tgx):
    flags = "--model monet --kernel-size 2 --dim 3 --epochs 2"
    assert tgx(f"classify --graph g {flags} --save m --plot a.svg")[0] == 0
    assert load("m").conv2.mu.shape == (2, 3)
    assert tgx("classify --graph g --load m --plot b.svg")[0] == 0
    for figure in "a.svg", "b.svg":
        assert Path(figure).read_text().count("kernel 1") == 2


def test_text_report(tgx):
    status, out, _ = tgx("classify --graph g --model gcn --runs 2 --epochs 2")
    assert status == 0
    assert all(word in out for word in ("GCN", "random split", "±", "ROC AUC"))


def test_demo(tgx, monkeypatch):
    monkeypatch.setattr(demonstration, "EPOCHS", 2)
    status, out, _ = tgx("demo --json --seed 1 --device cpu")
    assert (status, Path(json.loads(out)["figure"])) == (0, Path("tgx-demo/filters.png"))
    assert Path("tgx-demo/filters.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "demo"),
        ("classify --bogus", "--bogus"),
        ("classify --graph g --runs many", "many"),
        ("classify --dataset Cora --runs 1000000000", "10,000"),
        ("classify --graph g --split half", "half"),
        ("classify --graph g --dropout 1.5", "1.5"),
        ("classify --graph g --K 5000", "5000"),
        ("classify --graph g --hidden-channels 1000000000000000", "out of memory"),
        ("classify --graph g --lr 1e30", "diverged"),
        ("classify --graph g --device cuda:99", "CUDA"),
        ("classify", "--dataset"),
        ("classify --graph g --dataset Cora", "one graph"),
        ("classify --edges g/edges.csv", "--features"),
        ("classify --dataset Cora --label topic", "your own tables"),
        ("classify --graph g --label topic", "no column 'topic'"),
        ("classify --graph g --ignore f3", "no column 'f3'"),
        ("classify --edges g/edges.csv --features g/features.csv", "--label"),
        ("classify --dataset Korra", "Korra"),
        ("classify --dataset Cora", "ind.cora.x"),
        ("classify --graph absent", "absent"),
        ("classify --edges g/edges.csv --features g/ragged.csv --labels g/labels.csv", "line 3"),
        ("classify --graph g --load g/ragged.csv", "damaged"),
        ("classify --graph g --load absent", "absent"),
        ("classify --graph g --load m --filter-lr 1", "--filter-lr"),
        ("classify --graph g --predictions g/../g/labels.csv", "one of the inputs"),
        ("classify --graph g --load g/ragged.csv --predictions g/ragged.csv", "one of the inputs"),
        ("demo --out g/edges.csv", "g/edges.csv"),
    ],
)
def test_a_mistake_gets_a_short_message(tgx, line, cause):
    status, out, err = tgx(line)
    assert status != 0
    assert out == ""
    assert cause in err
    assert len(err.splitlines()) < 20


def test_a_data_sets_files_are_not_overwritten(tgx):
    Path("data/Cora/raw").mkdir(parents=True)
    Path("data/Cora/raw/ind.cora.x").touch()
    assert "one of the inputs" in tgx("classify --dataset Cora --save data/Cora/raw/ind.cora.x")[2]


def test_interrupt(tgx, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(classification, "train_runs", interrupt)
    status, out, err = tgx("classify --graph g")
    assert (status, out, err.splitlines()[-1]) == (130, "", "tgx: interrupted")


def test_progress_shows_on_a_terminal(tgx, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "run 1/1" in tgx("classify --graph g --epochs 2")[2]


@pytest.mark.parametrize(("line", "status"), [("--help", 0), ("classify --dataset Cora --lr -1", 1)])
def test_help_and_bad_values_need_no_torch(line, status):
    command = [sys.executable, "-X", "importtime", "-m", "tgx", *line.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == status
    assert " torch\n" not in result.stderr
    assert " pyarrow\n" not in result.stderr


def test_the_example_runs(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "classify_nodes.py"))
    assert "Accuracy" in capsys.readouterr().out
