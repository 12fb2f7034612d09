"""The named data sets' raw files as the graphs that PyG makes of them.

PyG's own readers unpickle some of these files, and are too slow on others to do without a cache.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.io import parse_npz
from torch_geometric.io.planetoid import edge_index_from_dict
from torch_geometric.utils import coalesce, index_to_mask, to_undirected

from tgx.datasets.array_files import read_arrays
from tgx.datasets.nodes.pickled_arrays import read_pickled_arrays
from tgx.datasets.nodes.splits import MASKS
from tgx.graph.edges import check_indices

PLANETOID_VALIDATION_NODES = 500


def read_planetoid(files: list[Path]) -> Data:
    """The test nodes' rows are stored apart. CiteSeer lacks some, which stay zero."""
    parts: list[Any] = []
    for file in files:
        with _naming(file):
            is_text = file.suffix == ".index"
            parts.append(np.loadtxt(file, np.int64, ndmin=1) if is_text else read_pickled_arrays(file))
    _, test_x, other_x, train_y, test_y, other_y, neighbours, test = parts
    count = max(len(other_x), test.max() + 1)

    def all_rows(others: np.ndarray, tested: np.ndarray) -> Tensor:
        rows = np.zeros((count, others.shape[1]), np.float32)
        rows[: len(other_x)], rows[test] = others, tested
        return torch.from_numpy(rows)

    first = torch.arange(len(train_y) + PLANETOID_VALIDATION_NODES)
    split = first[: len(train_y)], first[len(train_y) :], torch.from_numpy(test)
    check_indices(torch.tensor([end for ends in neighbours.values() for end in ends]), count, "the graph")
    return Data(
        x=all_rows(other_x, test_x),
        edge_index=edge_index_from_dict(neighbours, count),
        y=all_rows(other_y, test_y).argmax(1),
        **{key: index_to_mask(nodes, count) for key, nodes in zip(MASKS, split, strict=True)},
    )


def read_geom_gcn(files: list[Path], *, lists_words: bool = False) -> Data:
    """A node's line holds its features, or if ``lists_words`` the columns in which it has a 1."""
    nodes, edges, *splits = files
    with _naming(nodes):
        rows = [line.split("\t") for line in nodes.read_text("utf-8").splitlines()[1:] if line.strip()]
        ids, features, labels = zip(*sorted(rows, key=lambda row: int(row[0])), strict=True)
        if list(map(int, ids)) != list(range(len(ids))):
            raise ValueError(f"its nodes are not numbered from 0 to {len(ids) - 1}")
        x = _ones_at(features) if lists_words else _numbers(features)
        y = torch.tensor(list(map(int, labels)))
    with _naming(edges):
        edge_index = _edge_index(np.loadtxt(edges, np.int64, skiprows=1, ndmin=2), len(x))
    masks = [_arrays(file, *MASKS) for file in splits]
    return Data(
        x=torch.from_numpy(x),
        edge_index=coalesce(edge_index, num_nodes=len(x)),
        y=y,
        **{key: torch.from_numpy(np.stack([each[key] for each in masks], 1)).bool() for key in MASKS},
    )


def read_crocodile(files: list[Path]) -> Data:
    x, edges, y = _arrays(files[0], "features", "edges", "target").values()
    edge_index = coalesce(_edge_index(edges, len(x)), num_nodes=len(x))
    return Data(x=torch.from_numpy(x).float(), edge_index=edge_index, y=torch.from_numpy(y).float())


def read_amazon(files: list[Path]) -> Data:
    matrices = [
        [f"{name}_{part}" for part in ("data", "indices", "indptr", "shape")] for name in ("attr", "adj")
    ]
    arrays = _arrays(files[0], "labels", *matrices[0], *matrices[1])
    for *parts, shape in matrices:  # SciPy writes wherever an index points
        csr_array(tuple(arrays[key] for key in parts), arrays[shape]).check_format()
    return parse_npz(arrays)


def read_heterophilous(files: list[Path]) -> Data:
    keys = "node_features", "node_labels", "edges", *(f"{key}s" for key in MASKS)
    x, y, edges, *masks = _arrays(files[0], *keys).values()
    return Data(
        x=torch.from_numpy(x),
        y=torch.from_numpy(y),
        edge_index=to_undirected(_edge_index(edges, len(x)), num_nodes=len(x)),
        **{key: torch.from_numpy(mask).T.contiguous() for key, mask in zip(MASKS, masks, strict=True)},
    )


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # pickle, zipfile and NumPy each raise kinds of their own
        if isinstance(error, OSError) and error.filename:
            raise
        raise ValueError(f"{file.name}: {error}") from None


def _arrays(file: Path, *keys: str) -> dict[str, np.ndarray]:
    with _naming(file):
        return read_arrays(file, list(keys))


def _edge_index(pairs: np.ndarray, num_nodes: int) -> Tensor:
    edge_index = torch.from_numpy(pairs).long().T.contiguous()
    check_indices(edge_index, num_nodes, "the edge list")  # merging edges could hide this fault
    return edge_index


def _numbers(lines: tuple[str, ...]) -> np.ndarray:
    """The published files hold single digits, which are read many times faster as bytes."""
    text = np.frombuffer(",".join([*lines, ""]).encode(), np.uint8)
    digits = text[::2] - ord("0")
    if len(set(map(len, lines))) == 1 and digits.max() <= 9 and (text[1::2] == ord(",")).all():
        return digits.reshape(len(lines), -1).astype(np.float32)
    return np.loadtxt(lines, np.float32, delimiter=",", ndmin=2)


def _ones_at(lines: tuple[str, ...]) -> np.ndarray:
    places = np.array([(row, int(column)) for row, line in enumerate(lines) for column in line.split(",")])
    x = np.zeros(places.max(0) + 1, np.float32)
    x[tuple(places.T)] = 1
    return x
