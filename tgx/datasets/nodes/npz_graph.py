"""A graph from the arrays of an ``.npz`` file."""

import math
from pathlib import Path

import numpy as np
import torch
from scipy.sparse import csr_array
from torch_geometric.data import Data

from tgx._checks import check_limit, naming
from tgx.datasets.array_files import open_npz
from tgx.datasets.nodes.classes import number_classes
from tgx.datasets.nodes.feature_dtype import narrowed
from tgx.datasets.nodes.splits import MASKS
from tgx.datasets.nodes.structure import STRUCTURE, structural_features
from tgx.datasets.nodes.words import plain_name, some

_CSR = ("data", "indices", "indptr", "shape")
_SPELLINGS = {
    "x": ("x", "features", "node_features", "feat", "feats", "node_feat", "attr_matrix"),
    "edge_index": ("edge_index", "edges", "edge_list"),
    "edge_weight": ("edge_weight", "edge_weights", "weight", "weights"),
    "y": ("y", "labels", "node_labels", "label", "node_label", "target"),
    "train_mask": ("train_mask", "train_masks"),
    "val_mask": ("val_mask", "val_masks", "valid_mask", "valid_masks"),
    "test_mask": ("test_mask", "test_masks"),
    "node_names": ("node_names", "node_ids"),
    "class_names": ("class_names",),
    **{f"{name}_{part}": (f"{name}_{part}",) for name in ("adj", "attr") for part in _CSR},
}


def read_npz_graph(path: Path) -> Data:
    with naming(path):
        arrays, keys, unused = _load_arrays(path)
        notes = [f"the arrays {some(unused, 12)} are unused"] if unused else []
        _expand_matrices(arrays)
        x = _features(arrays.pop("x")) if "x" in arrays else None
        count = _count_nodes(arrays) if x is None else len(x)
        if "adj_shape" in arrays and arrays["adj_shape"].tolist() != [count, count]:
            raise ValueError(f"adj_shape is {arrays['adj_shape'].tolist()}, but there are {count} nodes")
        edge_index = _edges(arrays.pop("edge_index"), keys.get("edge_index", "edge_index"), count)
        y, class_names = _labels(arrays.get("y"), arrays.get("class_names"), count, notes)
        graph = {"edge_index": edge_index, "y": y}
        if "edge_weight" in arrays:
            graph["edge_weight"] = _weights(arrays["edge_weight"], edge_index.shape[1])
        graph |= {role: _mask(arrays[role], keys[role], count) for role in MASKS if role in arrays}
        node_names = _node_names(arrays.get("node_names"), count)
    graph["x"] = structural_features(edge_index, list(map(plain_name, node_names))) if x is None else x
    how_read = {"columns": [STRUCTURE] * (x is None), "texts": [], "notes": [f"{path}: {n}" for n in notes]}
    tensors = {key: torch.from_numpy(np.ascontiguousarray(value)) for key, value in graph.items()}
    return Data(**tensors, class_names=class_names, node_names=node_names, how_read=how_read)


def _expand_matrices(arrays: dict[str, np.ndarray]) -> None:
    """Turn CSR arrays into the edges and the features."""
    if "edge_index" not in arrays:
        entries = _matrix(arrays, "adj").tocoo()
        linked = entries.data != 0
        arrays["edge_index"] = np.stack([entries.row[linked], entries.col[linked]])
        if (entries.data[linked] != 1).any():
            arrays["edge_weight"] = entries.data[linked]
    if any(f"attr_{part}" in arrays for part in _CSR):
        arrays["x"] = _matrix(arrays, "attr").toarray()


def _matrix(arrays: dict[str, np.ndarray], name: str) -> csr_array:
    keys = [f"{name}_{part}" for part in _CSR]
    if missing := [key for key in keys if key not in arrays]:
        raise ValueError(f"the CSR arrays lack {some(missing)}")
    values, indices, starts, shape = (arrays[key] for key in keys)
    if any(each.dtype.kind not in "iu" for each in (indices, starts, shape)) or shape.shape != (2,):
        raise ValueError(f"{some(keys[1:])} must hold whole numbers, and the last of them two")
    if name == "attr":
        check_limit("attr_shape", int(shape[1]), "columns")
        check_limit("attr_shape", math.prod(shape.tolist()), "values in one array")
    try:
        values = values.astype(np.result_type(values, np.float32))
        matrix = csr_array((values, indices.astype(np.int64), starts.astype(np.int64)), tuple(shape.tolist()))
        matrix.check_format()  # SciPy writes wherever an index points
    except (ValueError, OverflowError) as error:
        raise ValueError(f"the arrays {name}_* are not a CSR matrix ({error})") from None
    return matrix


def _count_nodes(arrays: dict[str, np.ndarray]) -> int:
    """Of a graph with no features."""
    if "adj_shape" in arrays:
        count = int(arrays["adj_shape"].flat[0])
    elif listed := [arrays[key] for key in ("node_names", "y") if key in arrays]:
        count = listed[0].size if 1 in listed[0].shape else len(listed[0])
    else:
        count = int(_finite(arrays["edge_index"], "edge end").max(initial=0)) + 1
    check_limit("the graph", count, "nodes")
    return count


def _load_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str], list[str]]:
    """The array and the key for each role, and the other keys. Nothing loads until all headers pass."""
    with open_npz(path) as stored:
        keys = _find_keys(list(stored))
        for role, key in keys.items():
            _check_header(role, key, *stored[key].header())
        arrays = {role: stored[key].read() for role, key in keys.items()}
    return arrays, keys, [key for key in stored if key not in keys.values()]


def _find_keys(stored: list[str]) -> dict[str, str]:
    keys = {}
    for role, spellings in _SPELLINGS.items():
        found = [key for key in stored if key.lower() in spellings]
        if len(found) > 1:
            raise ValueError(f"it has both {found[0]!r} and {found[1]!r}; keep one")
        if found:
            keys[role] = found[0]
    if "edge_index" not in keys and "adj_indices" not in keys:
        held = ", ".join(stored[:12]) or "no arrays"
        raise ValueError(f"it has no array named edge_index, edges or adj_indices; it holds {held}")
    spare = tuple(prefix for role, prefix in (("edge_index", "adj_"), ("x", "attr_")) if role in keys)
    return {role: key for role, key in keys.items() if not role.startswith(spare)}


def _check_header(role: str, key: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in ("biufUS" if role in ("y", "node_names", "class_names") else "biuf"):
        raise ValueError(f"{key!r} must hold real numbers, not {dtype}")
    if len(shape) not in (1, 2):
        raise ValueError(f"{key!r} must have one or two dimensions, not the shape {list(shape)}")
    size = math.prod(shape)
    if role.startswith(("edge", "adj_")):
        check_limit("it", size // 2 if role == "edge_index" else size, "edges")
    elif not role.startswith("attr_"):
        check_limit("it", shape[0], "nodes")


def _require(valid: np.ndarray, values: np.ndarray, what: str, rule: str) -> None:
    if not valid.all():
        index = [int(i) for i in np.unravel_index(valid.argmin(), valid.shape)]
        raise ValueError(f"the {what} at {index} is {values[tuple(index)]}; {rule}")


def _vector(values: np.ndarray, length: int, what: str) -> np.ndarray:
    if values.shape not in ((length,), (length, 1), (1, length)):
        raise ValueError(f"expected {length} {what}, not an array of shape {list(values.shape)}")
    return values.reshape(length)


def _finite(values: np.ndarray, what: str) -> np.ndarray:
    with np.errstate(over="ignore"):
        _require(
            np.isfinite(values.astype(np.float32, copy=False)), values, what, "it must be finite in float32"
        )
    return values


def _text(values: np.ndarray) -> list[str]:
    if values.dtype.kind == "f":
        return [str(value).removesuffix(".0") for value in values.ravel().tolist()]
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values.ravel().tolist()]


def _features(x: np.ndarray) -> np.ndarray:
    if not x.size:
        raise ValueError(f"the features are empty (shape {list(x.shape)})")
    return narrowed(_finite(x.reshape(len(x), -1), "feature"))


def _edges(edges: np.ndarray, key: str, num_nodes: int) -> np.ndarray:
    if not edges.size:
        return np.empty((2, 0), dtype=np.int64)
    if edges.ndim != 2 or 2 not in edges.shape:
        raise ValueError(f"{key!r} must have the shape [2, edges] or [edges, 2], not {list(edges.shape)}")
    if edges.dtype.kind == "f":
        _require(edges == np.floor(edges), edges, "edge end", "it must be a whole number")
    rule = f"the features have nodes 0 to {num_nodes - 1}"
    _require((edges >= 0) & (edges < num_nodes), edges, "edge end", rule)
    # Two edges fit either layout, so there the key's own convention decides.
    by_column = key.lower() == "edge_index" if edges.shape == (2, 2) else len(edges) == 2
    return np.ascontiguousarray(edges if by_column else edges.T, dtype=np.int64)


def _weights(weights: np.ndarray, num_edges: int) -> np.ndarray:
    weights = _finite(_vector(weights, num_edges, "edge weights"), "weight").astype(np.float32, copy=False)
    _require(weights >= 0, weights, "weight", "weights cannot be negative")
    return weights


def _labels(
    y: np.ndarray | None, names: np.ndarray | None, num_nodes: int, notes: list[str]
) -> tuple[np.ndarray, list[str]]:
    if y is None:
        return np.full(num_nodes, -1, dtype=np.int64), []
    numeric = y.dtype.kind in "biuf"
    if numeric and y.ndim == 2 and len(y) == num_nodes and y.shape[1] > 1:
        _require((y == 0) | (y == 1), y, "label", "a matrix of labels must be one-hot")
        _require(y.sum(1) <= 1, y.sum(1), "number of labels", "a node has at most one class")
        y = np.where(y.any(1), y.argmax(1), -1)
    y = _vector(y, num_nodes, "labels")
    if y.dtype.kind == "f":
        y = np.where(np.isnan(y), -1, y)
        _require(
            np.isfinite(y) & (y == np.floor(y)),
            y,
            "label",
            "classes are whole numbers or text, not a measurement",
        )
    if numeric:
        _require(y >= -1, y, "label", "classes are 0 or more, and -1 marks an unlabelled node")
    if numeric and names is not None:
        _require(y < names.size, y, "label", f"class_names has only {names.size} names")
        return y.astype(np.int64), _text(names)
    distinct, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    numbers, class_names = number_classes(_text(distinct), counts, lambda _: "in the labels", notes.append)
    return numbers[codes], class_names


def _mask(mask: np.ndarray, key: str, num_nodes: int) -> np.ndarray:
    _require((mask == 0) | (mask == 1), mask, key, "a mask holds only true and false, not node numbers")
    if num_nodes not in mask.shape or not mask.size:
        raise ValueError(f"{key!r} has the shape {list(mask.shape)}, but there are {num_nodes} nodes")
    by_row = mask.shape[-1] == num_nodes and (len(mask) != num_nodes or key.lower().endswith("masks"))
    return (mask.T if by_row else mask).astype(bool)


def _node_names(stored: np.ndarray | None, num_nodes: int) -> list[str]:
    if stored is None:
        return list(map(str, range(num_nodes)))
    distinct, counts = np.unique(_vector(stored, num_nodes, "node names"), return_counts=True)
    if len(distinct) < num_nodes:
        raise ValueError(f"node {_text(distinct[counts > 1])[0]!r} is listed more than once")
    return _text(stored)
