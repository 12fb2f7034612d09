import io
import os
import pickle
import time
import urllib.request
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse
from torch_geometric import datasets
from torch_geometric.io import fs

from tgx.datasets import load_dataset


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr(urllib.request, "urlopen", refuse)
    monkeypatch.setattr(fs, "cp", refuse)


@pytest.fixture
def archive():
    """A path of three nodes, in the format of HeterophilousGraphDataset."""
    buffer = io.BytesIO()
    masks = {f"{part}_masks": np.eye(3, dtype=bool)[[i]] for i, part in enumerate(["train", "val", "test"])}
    np.savez(buffer, node_features=np.eye(3), node_labels=[0, 1, 0], edges=[[0, 1], [1, 2]], **masks)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("spelling", "folder", "name", "shape", "edges"),
    [
        ("cora", "planetoid", "Cora", (2708, 1433), 10556),
        ("TEXAS", "webkb", "Texas", (183, 1703), 325),
        ("actor", "actor", "Actor", (7600, 932), 30019),
    ],
)
def test_real_sets_load_in_any_case_and_print_nothing(
    real_data, capsys, spelling, folder, name, shape, edges
):
    data = load_dataset(spelling, real_data(folder))
    assert (data.name, data.x.shape, data.num_edges, data.x.max()) == (name, shape, edges, 1)
    assert capsys.readouterr().out == ""


def test_an_unknown_name_lists_the_names(tmp_path):
    with pytest.raises(ValueError, match=r"'Kora'.*Cora, CiteSeer.*Questions"):
        load_dataset("Kora", tmp_path)


@pytest.mark.parametrize(
    ("name", "folder", "file", "source"),
    [
        ("pubmed", "PubMed/raw", "ind.pubmed.test.index", "kimiyoung/planetoid"),
        ("wisconsin", "wisconsin/raw", "wisconsin_split_0.6_0.2_9.npz", "new_data/wisconsin"),
        ("squirrel", "squirrel/geom_gcn/raw", "out1_graph_edges.txt", "new_data/squirrel"),
        ("crocodile", "crocodile/raw", "crocodile.npz", "graphmining.ai"),
        ("actor", "raw", "film_split_0.6_0.2_0.npz", "new_data/film"),
        ("photo", "Photo/raw", "amazon_electronics_photo.npz", "gnn-benchmark"),
        ("Roman_Empire", "roman_empire/raw", "roman_empire.npz", "heterophilous-graphs"),
    ],
)
def test_a_failed_download_says_what_to_put_where(tmp_path, name, folder, file, source):
    with pytest.raises(OSError, match="no route") as caught:
        load_dataset(name, tmp_path)
    for part in (f"in {tmp_path / folder};", file, source):
        assert part in str(caught.value)


def test_a_download_that_is_cut_short_does_not_break_the_next(tmp_path, monkeypatch, archive):
    class Cut(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise ConnectionResetError("reset")
            return super().read(20)

    monkeypatch.setattr(urllib.request, "urlopen", lambda *args, **kwargs: Cut(archive))
    with pytest.raises(OSError, match="reset"):
        load_dataset("tolokers", tmp_path)
    assert not any(map(Path.is_file, tmp_path.rglob("*")))
    monkeypatch.setattr(urllib.request, "urlopen", lambda *args, **kwargs: io.BytesIO(archive))
    assert load_dataset("tolokers", tmp_path).edge_index.tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]]


def test_damaged_files_are_named(tmp_path, archive):
    raw = tmp_path / "tolokers/raw/tolokers.npz"
    raw.parent.mkdir(parents=True)
    raw.write_bytes(archive[:100])
    with pytest.raises(ValueError, match="raw are damaged"):
        load_dataset("tolokers", tmp_path)
    raw.write_bytes(archive)
    assert load_dataset("tolokers", tmp_path).y.tolist() == [0, 1, 0]


def test_a_shortened_text_file_is_refused(real_data):
    root = real_data("webkb")
    raw = root / "texas/raw/out1_node_feature_label.txt"
    whole = raw.read_bytes()
    raw.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ValueError, match="damaged"):
        load_dataset("texas", root)
    raw.write_bytes(whole)
    assert load_dataset("texas", root).num_nodes == 183


def test_an_unwritable_root_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"cannot keep Cora in .*file.*use another root"):
        load_dataset("cora", tmp_path / "file")


class MakesFolder:
    """Unpickling it leaves a trace."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def write_planetoid(raw, matrix=sparse.csr_matrix, protocol=2):
    random = np.random.default_rng(0)
    x, y = (random.random((520, 5)) < 0.3).astype("f4"), np.eye(3, dtype="i4")[random.integers(3, size=520)]
    parts = {"x": matrix(x[:6]), "allx": matrix(x[:510]), "tx": matrix(x[510:])}
    parts |= {"y": y[:6], "ally": np.asfortranarray(y[:510]), "ty": y[510:]}
    parts["graph"] = defaultdict(list, {i: [i, (i + 1) % 520, random.integers(520)] for i in range(520)})
    for key, value in parts.items():
        (raw / f"ind.pubmed.{key}").write_bytes(pickle.dumps(value, protocol))
    np.savetxt(raw / "ind.pubmed.test.index", random.permutation(np.arange(510, 520)), "%d")


def write_geom_gcn(raw, name, lines=("0\t1,0\t1", "1\t0,2\t0", "2\t3,1\t1")):
    (raw / "out1_node_feature_label.txt").write_text("\n".join(["node_id\tfeature\tlabel", *lines, ""]))
    (raw / "out1_graph_edges.txt").write_text("node_id\tnode_id\n2\t1\n0\t1\n2\t1\n1\t0\n")
    for split in range(10):
        masks = np.roll(np.eye(3, dtype="u1"), split, 0)
        parts = dict(zip(["train_mask", "val_mask", "test_mask"], masks, strict=True))
        np.savez(raw / f"{name}_split_0.6_0.2_{split}.npz", **parts)


def write_amazon(raw, **changes):
    matrices = {"attr": sparse.csr_matrix(3 * np.eye(3, 4)), "adj": sparse.csr_matrix(np.tri(3))}
    parts = ("data", "indices", "indptr", "shape")
    arrays = {f"{name}_{part}": getattr(each, part) for name, each in matrices.items() for part in parts}
    np.savez(raw / "amazon_electronics_photo.npz", labels=[0, 1, 0], **arrays | changes)


def write_crocodile(raw):
    np.savez(raw / "crocodile.npz", features=np.eye(3), edges=[[2, 1], [0, 1]], target=[0.5, 2, 3])


def write_tolokers(raw):
    masks = {
        f"{part}_masks": np.eye(3, dtype=bool)[[i, i - 1]] for i, part in enumerate(["train", "val", "test"])
    }
    np.savez(raw / "tolokers.npz", node_features=np.eye(3), node_labels=[0, 1, 0], edges=[[2, 1]], **masks)


# For each reader: the raw folder, how to fill it, and PyG's class.
SETS = {
    "pubmed": ("PubMed/raw", write_planetoid, lambda root: datasets.Planetoid(root, "PubMed")),
    "texas": (
        "texas/raw",
        lambda raw: write_geom_gcn(raw, "texas"),
        lambda root: datasets.WebKB(root, "texas"),
    ),
    "squirrel": (
        "squirrel/geom_gcn/raw",
        lambda raw: write_geom_gcn(raw, "squirrel", ["0\t10,0\t1", "1\t0,25\t0", "2\t-3,1\t1"]),
        lambda root: datasets.WikipediaNetwork(root, "squirrel"),
    ),
    "crocodile": (
        "crocodile/raw",
        write_crocodile,
        lambda root: datasets.WikipediaNetwork(root, "crocodile", False),
    ),
    "actor": (
        "raw",
        lambda raw: write_geom_gcn(raw, "film", ["2\t4,0\t1", "0\t1\t0", "1\t1,2\t2"]),
        datasets.Actor,
    ),
    "photo": ("Photo/raw", write_amazon, lambda root: datasets.Amazon(root, "photo")),
    "tolokers": (
        "tolokers/raw",
        write_tolokers,
        lambda root: datasets.HeterophilousGraphDataset(root, "tolokers"),
    ),
}


def fill(root, name, **options):
    (raw := root / SETS[name][0]).mkdir(parents=True)
    SETS[name][1](raw, **options)
    return raw


def assert_same_graph(data, expected):
    torch.testing.assert_close(
        {key: value for key, value in data if key != "name"}, dict(iter(expected)), atol=0, rtol=0
    )


@pytest.mark.parametrize("name", SETS)
def test_each_reader_gives_pygs_graph_and_writes_nothing(name, tmp_path):
    fill(tmp_path, name)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    data = load_dataset(name, tmp_path)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before
    assert_same_graph(data, SETS[name][2](str(tmp_path))[0])


@pytest.mark.parametrize(
    ("folder", "cls", "name"),
    [
        ("planetoid", datasets.Planetoid, "Cora"),
        ("planetoid", datasets.Planetoid, "CiteSeer"),
        ("webkb", datasets.WebKB, "Cornell"),
        ("actor", lambda root, _: datasets.Actor(root), "Actor"),
        ("heterophilous", datasets.HeterophilousGraphDataset, "Tolokers"),
    ],
)
def test_real_sets_are_pygs(real_data, folder, cls, name):
    root = real_data(folder)
    assert_same_graph(load_dataset(name, root), cls(str(root), name)[0])


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("matrix", [sparse.csr_matrix, sparse.csc_matrix, sparse.coo_matrix, np.array])
def test_planetoid_files_may_be_saved_again(matrix, protocol, tmp_path):
    fill(tmp_path, "pubmed", matrix=matrix, protocol=protocol)
    assert_same_graph(load_dataset("pubmed", tmp_path), datasets.Planetoid(str(tmp_path), "PubMed")[0])


def test_corrected_raw_files_decide(tmp_path):
    raw = fill(tmp_path, "texas")
    datasets.WebKB(str(tmp_path), "texas")
    assert load_dataset("texas", tmp_path).num_edges == 3
    (raw / "out1_graph_edges.txt").write_bytes(
        b"node_id\tnode_id\r\n0\t2\r\n1\t2"
    )  # PyG drops this last line
    assert load_dataset("texas", tmp_path).edge_index.tolist() == [[0, 1], [2, 2]]


@pytest.mark.parametrize("name", SETS)
def test_no_file_runs_code(name, tmp_path):
    raw, foreign = fill(tmp_path, name), MakesFolder(tmp_path / "trace")
    expected = load_dataset(name, tmp_path)
    raw.with_name("processed").mkdir()
    for file in "data.pt", "pre_filter.pt", "pre_transform.pt":
        torch.save(foreign, raw.with_name("processed") / file)
    assert torch.equal(load_dataset(name, tmp_path).x, expected.x)
    for file in sorted(raw.iterdir()):
        whole, contents = file.read_bytes(), [pickle.dumps(foreign)]
        if file.suffix == ".npz":
            with np.load(file) as arrays:
                np.savez(archive := io.BytesIO(), **dict.fromkeys(arrays, np.array([foreign])))
            contents.append(archive.getvalue())
        for content in contents:
            file.write_bytes(content)
            with pytest.raises(ValueError, match=rf"damaged \({file.name}"):
                load_dataset(name, tmp_path)
        file.write_bytes(whole)
    assert not foreign.path.exists()


def test_a_sparse_index_out_of_range_is_refused(tmp_path):
    fill(tmp_path, "photo", attr_indices=[0, 1, 10**6])
    matrix = sparse.csr_matrix(np.eye(10, 5))
    matrix.indices[-1] = 10**6
    (fill(tmp_path, "pubmed") / "ind.pubmed.tx").write_bytes(pickle.dumps(matrix))
    for name in "photo", "pubmed":
        with pytest.raises(ValueError, match=r"damaged.*indices must be <"):
            load_dataset(name, tmp_path)


def test_jobs_on_a_fresh_root_share_one_download(tmp_path, monkeypatch, archive):
    downloads = []

    def slowly(*args, **kwargs):
        downloads.append(args)
        time.sleep(0.2)
        return io.BytesIO(archive)

    monkeypatch.setattr(urllib.request, "urlopen", slowly)
    (tmp_path / "tolokers/.tgx-download-killed").mkdir(parents=True)
    with ThreadPoolExecutor(3) as pool:
        graphs = list(pool.map(load_dataset, ["tolokers"] * 3, [tmp_path] * 3))
    assert ([data.y.tolist() for data in graphs], len(downloads)) == ([[0, 1, 0]] * 3, 1)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["raw", "tolokers", "tolokers.npz"]
