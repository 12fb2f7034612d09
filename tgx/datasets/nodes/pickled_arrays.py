"""The arrays, sparse matrices and lists of a pickle, read without calling anything that it names."""

import pickle
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

_CONTAINERS = {"defaultdict": defaultdict, "list": list, "set": set}
_MATRICES = {f"{layout}_{kind}" for layout in ("csr", "csc", "coo") for kind in ("matrix", "array")}
_DESCRIBED = {"_reconstruct", "_frombuffer", "ndarray", "scalar", "dtype", "encode", *_MATRICES}


def read_pickled_arrays(path: Path) -> Any:
    """Sparse matrices come back dense."""
    with path.open("rb") as file:
        return _value(_Reader(file, encoding="latin1").load())


class _Call:
    """Stands in for one of NumPy's or SciPy's constructors, and only notes what it was given."""

    arguments: tuple[Any, ...]
    state: Any

    def __new__(cls, *arguments: Any) -> "_Call":
        call = super().__new__(cls)
        call.arguments = arguments
        return call

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in _CONTAINERS:
            return _CONTAINERS[name]
        if name in _DESCRIBED:
            return type(name, (_Call,), {})
        raise ValueError(f"it asks for {module}.{name}, but only plain arrays and lists are read")


def _value(item: Any) -> Any:
    if isinstance(item, dict):
        return {_value(key): _value(value) for key, value in item.items()}
    if isinstance(item, list | tuple | set):
        return [_value(each) for each in item]
    if not isinstance(item, _Call):
        return item
    match type(item).__name__:
        case "_reconstruct":
            _, shape, dtype, by_column, content = item.state
            return _numbers(content, dtype).reshape(shape, order="F" if by_column else "C")
        case "_frombuffer":
            content, dtype, shape, order = item.arguments
            return _numbers(content, dtype).reshape(shape, order=order)
        case "scalar":
            return _numbers(item.arguments[1], item.arguments[0]).item()
        case name:
            return _matrix(name[:3], _value(item.state))


def _numbers(content: Any, described: _Call) -> np.ndarray:
    dtype = np.dtype(described.state[1] + described.arguments[0])
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds an array of {dtype}, not of numbers")
    # Python 2 wrote bytes as text, and Python 3 writes them for it as a call of `encode`.
    content = content.arguments[0] if isinstance(content, _Call) else content
    return np.frombuffer(content.encode("latin1") if isinstance(content, str) else content, dtype)


def _matrix(layout: str, state: dict[str, Any]) -> np.ndarray:
    shape = tuple(state["_shape"])
    if layout == "coo":
        places = state.get("coords") or (state["row"], state["col"])
        return sparse.coo_array((state["data"], tuple(places)), shape).toarray()
    compressed = sparse.csr_array if layout == "csr" else sparse.csc_array
    matrix = compressed((state["data"], state["indices"], state["indptr"]), shape)
    matrix.check_format()  # SciPy writes wherever an index points
    return matrix.toarray()
