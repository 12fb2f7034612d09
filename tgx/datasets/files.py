"""The entry point for a user's own graph."""

import os
from pathlib import Path

from torch_geometric.data import Data

from tgx.datasets.csv_graph import read_csv_graph
from tgx.datasets.npz_graph import read_npz_graph


def read_graph(
    path: str | os.PathLike | None = None,
    *,
    edges: str | os.PathLike | None = None,
    features: str | os.PathLike | None = None,
    labels: str | os.PathLike | None = None,
) -> Data:
    """Read a graph from an ``.npz`` file or from CSV files. ``docs/data.md`` gives the formats.

    Args:
        path: An ``.npz`` file, or a folder with ``edges.csv``, ``features.csv`` and perhaps ``labels.csv``.
        edges: In place of ``path``, a CSV file of source, target and perhaps weight.
        features: With ``edges``, a CSV file with a row for each node.
        labels: With ``edges``, an optional CSV file of classes.

    Returns:
        A graph with ``x`` (float32, or float64 where float32 would lose a column's spread),
        ``edge_index`` as listed, ``y`` (int64, -1 where unlabelled),
        ``class_names`` and ``node_names``; and, where the files have them, ``edge_weight`` and
        ``train_mask``, ``val_mask`` and ``test_mask`` (``[num_nodes]`` or ``[num_nodes, splits]``).

    Raises:
        ValueError: A file is damaged, ambiguous or too large.
        OSError: A file is missing or cannot be opened.
    """
    if path is None:
        if edges is None or features is None:
            raise ValueError("give an .npz file or a folder, or else both an edges and a features file")
        return read_csv_graph(_existing(edges), _existing(features), _existing(labels) if labels else None)
    if edges or features or labels:
        raise ValueError(f"give either {path} or separate edges, features and labels files, not both")

    path = _existing(path)
    if path.is_dir():
        # A Labels.csv must not be passed over on a case-sensitive file system.
        found = {file.name.lower(): file for file in sorted(path.iterdir())}
        required = [_existing(found.get(name, path / name)) for name in ("edges.csv", "features.csv")]
        return read_csv_graph(required[0], required[1], found.get("labels.csv"))
    if path.suffix.lower() != ".npz":
        raise ValueError(f"{path} is neither an .npz file nor a folder with edges.csv and features.csv")
    return read_npz_graph(path)


def _existing(name: str | os.PathLike) -> Path:
    path = Path(name).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    return path
