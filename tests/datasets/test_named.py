import io
import urllib.request
from pathlib import Path

import numpy as np
import pytest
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
    (tmp_path / "tolokers/processed/data.pt").write_bytes(b"")
    with pytest.raises(ValueError, match=r"data\.pt; delete it"):
        load_dataset("tolokers", tmp_path)


def test_a_shortened_text_file_is_not_cached(real_data):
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
