"""The entry point for a user's own graph."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch_geometric.data import Data

from tgx._ops.devices import cpu_by_default
from tgx.datasets.nodes.npz_graph import read_npz_graph
from tgx.datasets.nodes.words import some
from tgx.models._parts.columns import Column

_SUFFIXES = (".csv", ".tsv", ".parquet", ".txt")
# What each table may be called in a folder. The first that is there is read.
_FILES = {
    "edges": [*(f"edges{suffix}" for suffix in _SUFFIXES), "*.cites"],
    "features": [*(stem + suffix for stem in ("features", "nodes") for suffix in _SUFFIXES), "*.content"],
    "labels": [f"labels{suffix}" for suffix in _SUFFIXES],
}


class ReadingNote(UserWarning):
    """A choice that was made in reading a graph."""


@cpu_by_default
def read_graph(
    path: str | os.PathLike | None = None,
    *,
    edges: Any = None,
    features: Any = None,
    labels: Any = None,
    label: str | int | None = None,
    ignore: str | Sequence[str | int] = (),
    columns: list[Column] | None = None,
) -> Data:
    """Read a graph from an ``.npz`` file or from tables. ``docs/data.md`` gives the formats.

    A table is the path of a CSV or Parquet file, or a pandas, polars or Arrow data frame.

    A path names one local file, and is never taken for a URL or a pattern. Medians and categories come from
    all nodes, and never depend on the labels. A column keeps its 1000 commonest categories, or as few as 64
    on a large graph. If it has over 20, those of a single node are left out too.

    Args:
        path: An ``.npz`` file, or a folder with ``edges.csv``, ``features.csv`` and ``labels.csv``.
        edges: In place of ``path``, a table of source, target and perhaps weight.
        features: With ``edges``, a table with a row for each node. Without it, nodes get structural features.
        labels: With ``edges``, an optional table of classes.
        label: The column that holds the classes, by name or by number (from 1, or -1 for the last).
        ignore: Columns to leave out, named in the same way.
        columns: A trained model's ``columns``, to make ``x`` as that model takes it.

    Returns:
        A graph with ``x`` (float32, or float64 where float32 would lose a column's spread),
        ``edge_index`` as listed, ``y`` (int64, -1 where unlabelled), ``class_names``, ``node_names`` and
        ``how_read``, which tells what became of each column; and, where the files have them, ``edge_weight``
        and ``train_mask``, ``val_mask`` and ``test_mask`` (``[num_nodes]`` or ``[num_nodes, splits]``).

    Raises:
        ValueError: A file is damaged, ambiguous or too large.
        OSError: A file is missing or cannot be opened.
    """
    sources = {"edges": edges, "features": features, "labels": labels}
    if path is None and edges is None:
        raise ValueError("give an .npz file or a folder, or else a table of edges")
    if path is not None and any(source is not None for source in sources.values()):
        raise ValueError(f"give either {path} or separate edges, features and labels files, not both")

    place = None if path is None else _existing(path)
    if place is None or place.is_dir():
        from tgx.datasets.nodes.tables.graph import TableGraph  # loads Arrow

        sources = sources if place is None else {"edges": place / "edges.csv"} | tables_in(place)
        tables = {role: table for role, source in sources.items() if (table := _table(source)) is not None}
        data = TableGraph(tables, columns).read(label, [ignore] if isinstance(ignore, str) else ignore)
        if place is not None and "features" not in tables:
            files = {file.name for file in place.iterdir() if file.suffix.lower() in _SUFFIXES}
            if unread := sorted(files - {file.name for file in tables.values()}):
                data.how_read["notes"].append(f"{place} has no features.csv, and {some(unread)} went unread")
    elif place.suffix.lower() != ".npz":
        raise ValueError(f"{place} is neither an .npz file nor a folder; give a table as edges or features")
    elif label is not None or ignore:
        raise ValueError(f"{place} has no named columns to take as the label or to ignore")
    else:
        data = read_npz_graph(place)
    dropped = [each for each in data.how_read["columns"] if each.get("reason", "ignored") != "ignored"]
    said = [f"dropped the column {each['name']!r}: {each['reason']}" for each in dropped if columns is None]
    for note in said + data.how_read["notes"]:
        warnings.warn(note, ReadingNote, stacklevel=3)
    return data


def tables_in(folder: Path) -> dict[str, Path]:
    """A Labels.csv must not be passed over on a case-sensitive file system."""
    files = sorted(folder.iterdir(), reverse=True)
    found = {
        role: [file for name in names for file in files if Path(file.name.lower()).match(name)]
        for role, names in _FILES.items()
    }
    return {role: each[0] for role, each in found.items() if each}


def _table(source: Any) -> Any:
    if isinstance(source, str | os.PathLike):
        return _existing(source) if source else None
    if not (source is None or hasattr(source, "__arrow_c_stream__") or hasattr(source, "iloc")):
        raise TypeError(f"a table is a path or a data frame, not a {type(source).__name__}")
    return source


def _existing(name: str | os.PathLike) -> Path:
    path = Path(name).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    return path
