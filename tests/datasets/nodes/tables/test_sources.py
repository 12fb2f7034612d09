import json
import subprocess
import sys

import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from tgx.datasets import read_graph

TABLES = {
    "edges": {"source": [30, 2, 0], "target": [2.0, 5.0, 30.0]},
    "features": {
        "id": [30, 2, 5, 0],
        "a": [1.5, None, 2.5, 4],
        "c": ["x", "y", "x", "x"],
        "b": [True, False] * 2,
    },
    "labels": {"node": ["5", "30", "2"], "label": ["007", "b", None]},
}


def check(data):
    assert data.x.tolist() == [[1.5, 1, 0, 1, 0], [2.5, 0, 1, 0, 1], [2.5, 1, 0, 1, 0], [4, 1, 0, 0, 0]]
    assert data.edge_index.tolist() == [[0, 1, 3], [1, 2, 0]]
    assert (data.y.tolist(), data.class_names) == ([1, -1, 0, -1], ["007", "b"])
    assert data.node_names == ["30", "2", "5", "0"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_polars_frames_and_their_files(suffix, tmp_path):
    frames = {name: pl.DataFrame(columns) for name, columns in TABLES.items()}
    frames["features"] = frames["features"].cast({"c": pl.Categorical})
    check(read_graph(**frames))
    for name, frame in frames.items():
        getattr(frame, f"write_{suffix}")(tmp_path / f"{name}.{suffix}")
    check(read_graph(tmp_path))


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_pandas_frames_and_their_files(suffix, indexed, tmp_path):
    pandas = pytest.importorskip("pandas")
    frames = {name: pandas.DataFrame(columns) for name, columns in TABLES.items()}
    if indexed:
        frames["features"] = frames["features"].astype({"c": "category"}).set_index("id").rename_axis(None)
        frames["labels"] = frames["labels"].set_index("node")["label"].to_frame()
    check(read_graph(**frames | {"labels": frames["labels"].squeeze()}))
    for name, frame in frames.items():
        getattr(frame, f"to_{suffix}")(tmp_path / f"{name}.{suffix}")
    check(read_graph(tmp_path))


@pytest.mark.parametrize("level", ["__index_level_0__", {"name": None, "start": 1, "stop": 4, "step": 1}])
def test_the_index_that_pandas_stores_holds_the_ids(level):
    columns = {"a": [0.5, 1, 2]} | ({level: [1, 2, 3]} if isinstance(level, str) else {})
    features = pa.table(columns, metadata={"pandas": json.dumps({"index_columns": [level]})})
    data = read_graph(edges=pa.table({"0": [1], "1": [2]}), features=features)
    assert (data.x.flatten().tolist(), data.edge_index.tolist()) == ([0.5, 1, 2], [[0], [1]])


def test_vectors_give_a_channel_for_each_entry():
    edges = pl.DataFrame({"source": [], "target": []})
    assert read_graph(edges=edges, features=pl.DataFrame({"v": [[1, 2], [3, 4]]})).x.tolist() == [
        [1, 2],
        [3, 4],
    ]


def test_paths_and_names_are_only_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "a'); DROP TABLE t; --"
    (tmp_path / "e1.csv").write_text("source,target\n1,1\n")
    (tmp_path / "e[1]*.csv").write_text("source,target\n0,1\n")
    (tmp_path / "s3:").mkdir()
    parquet.write_table(pa.table({name: ["^x$", "*"], "^.*$": [1.5, 2]}), tmp_path / "s3:" / "f.parquet")
    data = read_graph(edges="e[1]*.csv", features="s3://f.parquet", label=name)
    assert (data.edge_index.tolist(), data.class_names) == ([[0], [1]], ["*", "^x$"])
    with pytest.raises(FileNotFoundError):
        read_graph(edges="e*.csv")


def test_what_is_no_table_is_named(tmp_path):
    (tmp_path / "edges.parquet").write_text("source,target\n")
    with pytest.raises(ValueError, match=r"edges\.parquet cannot be read as a table"):
        read_graph(tmp_path)
    with pytest.raises(TypeError, match="not a list"):
        read_graph(edges=[[0, 1]])


def test_arrow_is_loaded_on_first_use():
    # PyG loads pandas where it is installed, and pandas loads Arrow.
    script = (
        "import sys; sys.modules['pandas'] = None; import tgx.nn; from tgx.tasks import classify, predict"
    )
    subprocess.run([sys.executable, "-c", f"{script}; assert 'pyarrow' not in sys.modules"], check=True)
