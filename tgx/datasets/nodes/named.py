"""PyG's node classification data sets by name, with failures that say what to do."""

import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch_geometric.data import Data

from tgx._ops.devices import cpu_by_default
from tgx._storage import locked
from tgx.datasets.nodes import raw_files

_FAMILIES = {
    "Planetoid": ("Cora", "CiteSeer", "PubMed"),
    "WebKB": ("Cornell", "Texas", "Wisconsin"),
    "WikipediaNetwork": ("Chameleon", "Squirrel", "Crocodile"),
    "Actor": ("Actor",),
    "Amazon": ("Computers", "Photo"),
    "HeterophilousGraphDataset": ("Roman-empire", "Amazon-ratings", "Minesweeper", "Tolokers", "Questions"),
}
_KNOWN = {name.lower(): (name, family) for family, names in _FAMILIES.items() for name in names}
_READERS: dict[str, Callable[[list[Path]], Data]] = {
    "Planetoid": raw_files.read_planetoid,
    "WebKB": raw_files.read_geom_gcn,
    "WikipediaNetwork": raw_files.read_geom_gcn,
    "Actor": partial(raw_files.read_geom_gcn, lists_words=True),
    "Amazon": raw_files.read_amazon,
    "HeterophilousGraphDataset": raw_files.read_heterophilous,
}
_DOWNLOAD_PREFIX = ".tgx-download-"


@cpu_by_default
def load_dataset(name: str, root: str | os.PathLike) -> Data:
    """Read a data set from its raw files, which are downloaded if they are not there.

    PyG's ``processed`` folder is neither read nor written, and no file can run code.

    The names are:

    - Cora, CiteSeer and PubMed, with one split each;
    - Cornell, Texas, Wisconsin, Chameleon, Squirrel and Actor, with ten;
    - Roman-empire, Amazon-ratings, Minesweeper, Tolokers and Questions, with ten;
    - Computers and Photo, with none;
    - Crocodile, which has a regression target in place of classes.

    A ``root`` that holds the raw files may be read-only. If several jobs need the same files, one downloads
    them while the others wait.

    Args:
        name: One of those, in any letter case.
        root: The folder that PyG's class takes.

    Returns:
        The graph as PyG gives it, with the canonical spelling of the name in ``name``.

    Raises:
        ValueError: The name is unknown, or the files are damaged.
        OSError: A file cannot be read, or is missing and cannot be downloaded into ``root``.
    """
    from torch_geometric import datasets

    key = name.strip().lower().replace("_", "-")
    if key not in _KNOWN:
        names = ", ".join(known for known, _ in _KNOWN.values())
        raise ValueError(f"unknown data set {name!r}; choose from {names}")
    name, family = _KNOWN[key]
    read, options = _READERS[family], dict[str, Any]({} if family == "Actor" else {"name": name})
    if name == "Crocodile":
        read, options["geom_gcn_preprocess"] = raw_files.read_crocodile, False  # PyG has no other form of it

    downloader = type(family, (_DownloadOnly, getattr(datasets, family)), {"title": name})
    try:
        files = list(map(Path, downloader(os.fspath(root), **options).raw_paths))
    except OSError as error:
        if error.errno is None:  # already worded by _DownloadOnly
            raise
        place = error.filename or root
        raise OSError(
            f"cannot keep {name} in {root}: {error.strerror} ({place}); use another root"
        ) from error
    try:
        _check_sizes(data := read(files))
    except (ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
        raise ValueError(
            f"the files of {name} in {files[0].parent} are damaged ({_cause(error)}); "
            "delete that folder to download them again"
        ) from error
    data.name = name
    return data


class _DownloadOnly:
    """A mixin that leaves a PyG data set one job: to fetch the raw files that are missing, whole."""

    title: str
    root: str
    has_process = False

    def load(self, path: str) -> None:
        pass

    def download(self: Any) -> None:
        folder = Path(self.raw_dir)
        with locked(folder, wait=True):
            for abandoned in folder.parent.glob(f"{_DOWNLOAD_PREFIX}*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            if missing := [Path(path).name for path in self.raw_paths if not os.path.exists(path)]:
                self._fetch(missing, folder)

    def _fetch(self: Any, missing: list[str], folder: Path) -> None:
        root = self.root
        # PyG writes in place and later trusts any file that exists, so download beside the folder.
        with TemporaryDirectory(prefix=_DOWNLOAD_PREFIX, dir=folder.parent) as self.root:
            try:
                os.makedirs(self.raw_dir)
                super().download()  # type: ignore[misc]
                for file in missing:
                    Path(self.raw_dir, file).replace(folder / file)
            except Exception as error:
                raise OSError(
                    f"could not download {self.title} ({_cause(error)}). "
                    f"Put {_list_files(missing)} in {folder}; the source is {self._source()}"
                ) from error
            finally:
                self.root = root

    def _source(self: Any) -> str:
        url = getattr(self, "url", None) or (self.processed_url if self.geom_gcn_preprocess else self.raw_url)
        if "geom-gcn" not in url:
            return f"{url.rstrip('/')}/<file>"
        folder = getattr(self, "name", "film")
        return f"{url}/new_data/{folder}/<file> for .txt and {url}/splits/<file> for .npz"


def _check_sizes(data: Data) -> None:
    """Catch a text file that was cut short at the end of a line."""
    for key in ("y", "train_mask"):
        if key in data and len(data[key]) != len(data.x):
            raise ValueError(f"{len(data.x)} nodes have features but {key} has {len(data[key])}")
    data.validate()


def _list_files(files: list[str]) -> str:
    splits = [file for file in files if "_split_" in file]
    if len(splits) == 10:
        files = [file for file in files if file not in splits] + [f"{splits[0]} to {splits[-1]}"]
    return ", ".join(files)


def _cause(error: Exception) -> str:
    while isinstance(error.__cause__, Exception):
        error = error.__cause__
    return str(error).partition("\n")[0][:160] or type(error).__name__
