import io
from zipfile import ZipFile

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

from tgx.datasets import read_graph

EDGES = np.array([[0, 1, 2], [1, 2, 3]])
GRAPH = {"x": np.arange(8.0).reshape(4, 2), "edge_index": EDGES, "y": [0, 2, -1, 10]}


def csr(name, dense):
    matrix = csr_array(dense)
    return {f"{name}_{part}": getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")}


@pytest.fixture
def read(tmp_path):
    def save_and_read(**changes):
        np.savez(tmp_path / "g.npz", **{k: v for k, v in (GRAPH | changes).items() if v is not None})
        return read_graph(tmp_path / "g.npz")

    return save_and_read


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"x": None, "edge_index": None, **csr("attr", GRAPH["x"]), **csr("adj", np.eye(4, k=1))},
        {"edge_index": None, "edges": EDGES.T.astype(">u2")},
        {"edge_index": EDGES.T.astype(float), "y": [[0.0], [2.0], [np.nan], [10.0]]},
        {"x": None, "node_features": GRAPH["x"].astype(int), "y": None, "labels": ["0", "2", "", "10"]},
    ],
)
def test_spellings_and_layouts_read_alike(read, changes):
    data = read(**changes)
    torch.testing.assert_close(data.x, torch.arange(8.0).view(4, 2))
    torch.testing.assert_close(data.edge_index, torch.from_numpy(EDGES))
    torch.testing.assert_close(data.y, torch.tensor([0, 1, -1, 2]))
    assert (data.class_names, data.node_names) == (["0", "2", "10"], ["0", "1", "2", "3"])


def test_optional_arrays(read):
    masks = np.array([[1, 0, 0, 1], [0, 1, 0, 0]])
    data = read(
        y=np.eye(4, 3), weights=[1, 0, 2], train_masks=masks, val_mask=masks.T, test_mask=masks[0],
        class_names=["b", "a", "NA"], node_names=["007", "7", "c", "d"],
    )  # fmt: skip
    assert data.y.tolist() == [0, 1, 2, -1]
    assert data.edge_weight.tolist() == [1, 0, 2]
    assert data.train_mask.tolist() == data.val_mask.tolist() == masks.T.tolist()
    assert data.test_mask.tolist() == [True, False, False, True]
    assert (data.class_names, data.node_names) == (["b", "a", "NA"], ["007", "7", "c", "d"])
    assert read(y=None).y.tolist() == [-1] * 4


def test_weights_come_from_an_adjacency_and_never_in_silence_from_edge_attr(read):
    assert read(edge_index=None, **csr("adj", np.diag([1, 2, 3], 1))).edge_weight.tolist() == [1, 2, 3]
    with pytest.warns(UserWarning, match="'edge_attr' are unused"):
        assert read(edge_attr=[1, 2, 3]).edge_weight is None


def test_two_edges_follow_the_key(read):
    assert read(edge_index=[[0, 1], [2, 3]]).edge_index.tolist() == [[0, 1], [2, 3]]
    assert read(edge_index=None, edges=[[0, 1], [2, 3]]).edge_index.tolist() == [[0, 2], [1, 3]]


def test_a_published_file(real_data):
    data = read_graph(real_data("heterophilous/filtered") / "chameleon_filtered.npz")
    assert (data.x.shape, data.num_edges, data.train_mask.shape) == ((890, 2325), 8854, (890, 10))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edge_index": None}, "no array named edge_index"),
        ({"x": None, **csr("attr", np.eye(4)), "attr_indices": [0, 1, 2, 9]}, "not a CSR matrix"),
        ({"x": None, **csr("attr", np.eye(4)), "attr_shape": [4, 10**12]}, "too large"),
        ({"x": None, "attr_data": [1]}, "lack 'attr_indices'"),
        ({"edge_index": None, **csr("adj", np.eye(3))}, "there are 4 nodes"),
        ({"edges": EDGES}, "both 'edge_index' and 'edges'"),
        ({"x": [[1], [np.nan], [1], [1]]}, r"feature at \[1, 0\] is nan"),
        ({"x": np.full((4, 1), 1e300)}, "finite in float32"),
        ({"x": ["a"] * 4}, "real numbers"),
        ({"y": np.array([{}] * 4)}, "pickled"),
        ({"y": [0, 1]}, "expected 4 labels"),
        ({"y": [0, 1, 0.5, 1]}, "is 0.5"),
        ({"y": [1, -1, 1, -1]}, "write 0 and 1"),
        ({"y": np.ones((4, 2))}, "at most one class"),
        ({"edge_index": [[0], [10**12]]}, "1000000000000; the features have nodes 0 to 3"),
        ({"edge_index": [[0], [-1]]}, "is -1"),
        ({"edge_index": [[0], [1.5]]}, "whole number"),
        ({"edge_index": np.zeros((3, 3))}, r"not \[3, 3\]"),
        ({"edge_weight": [1, -2, 1]}, "is -2"),
        ({"train_mask": [0, 1, 2, 3]}, "not node numbers"),
        ({"train_mask": [0, 1]}, "there are 4 nodes"),
        ({"node_names": ["a", "b", "a", "c"]}, "'a' is listed more than once"),
    ],
)
def test_refusals(read, changes, message):
    with pytest.raises(ValueError, match=rf"g\.npz.*{message}"):
        read(**changes)


@pytest.mark.parametrize(
    ("shape", "message"), [((10**12, 2), "too large"), ((10**7, 500), "holds less data")]
)
def test_a_header_that_claims_too_much(tmp_path, shape, message):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    np.savez(tmp_path / "g.npz", edges=EDGES)
    with ZipFile(tmp_path / "g.npz", "a") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(ValueError, match=message):
        read_graph(tmp_path / "g.npz")


def test_damage(tmp_path):
    path = tmp_path / "g.npz"
    np.savez_compressed(path, **GRAPH)
    whole = path.read_bytes()
    for damaged in (b"", whole[:200], whole[:70] + bytes(20) + whole[90:]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="is damaged"):
            read_graph(path)
