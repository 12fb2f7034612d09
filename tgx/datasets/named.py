"""PyG's node classification data sets by name, with failures that say what to do."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch_geometric.data import Data

_FAMILIES = {
    "Planetoid": ("Cora", "CiteSeer", "PubMed"),
    "WebKB": ("Cornell", "Texas", "Wisconsin"),
    "WikipediaNetwork": ("Chameleon", "Squirrel", "Crocodile"),
    "Actor": ("Actor",),
    "Amazon": ("Computers", "Photo"),
    "HeterophilousGraphDataset": ("Roman-empire", "Amazon-ratings", "Minesweeper", "Tolokers", "Questions"),
}
_KNOWN = {name.lower(): (name, family) for family, names in _FAMILIES.items() for name in names}


def load_dataset(name: str, root: str | os.PathLike) -> Data:
    """Load a data set through PyG's own class, downloading it if it is not there.

    Args:
        name: A name of PyG's ``Planetoid``, ``WebKB``, ``WikipediaNetwork``, ``Actor``, ``Amazon`` or
            ``HeterophilousGraphDataset``, in any letter case.
        root: The folder that PyG's class takes.

    Returns:
        The graph as PyG gives it, with the canonical spelling of the name in ``name``.

    Raises:
        ValueError: The name is unknown, or the files are damaged.
        OSError: The download failed, or ``root`` cannot be written.
    """
    from torch_geometric import datasets

    key = name.strip().lower().replace("_", "-")
    if key not in _KNOWN:
        names = ", ".join(known for known, _ in _KNOWN.values())
        raise ValueError(f"unknown data set {name!r}; choose from {names}")
    name, family = _KNOWN[key]
    options: dict[str, Any] = {} if family == "Actor" else {"name": name}
    if name == "Crocodile":
        options["geom_gcn_preprocess"] = False  # the only form in which PyG has it

    guarded = type(family, (_Guard, getattr(datasets, family)), {"title": name})
    try:
        data = guarded(os.fspath(root), **options)[0]
    except OSError as error:
        if error.errno is None:  # already worded by _Guard
            raise
        place = error.filename or root
        raise OSError(
            f"cannot keep {name} in {root}: {error.strerror} ({place}); use another root"
        ) from error
    data.name = name
    return data


class _Guard:
    """A mixin that words the failures of a PyG data set and keeps partial files out of its folders."""

    title: str
    root: str

    def download(self: Any) -> None:
        root, folder = self.root, Path(self.raw_dir)
        missing = [Path(path).name for path in self.raw_paths if not os.path.exists(path)]
        # PyG writes in place and later trusts any file that exists, so download beside the folder.
        with TemporaryDirectory(dir=folder.parent) as self.root:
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

    def process(self: Any) -> None:
        cache = Path(self.processed_paths[0])
        try:
            super().process()  # type: ignore[misc]
            super().load(str(cache))  # type: ignore[misc]
            _check_sizes(self._data)
        except Exception as error:
            cache.unlink(missing_ok=True)  # or it would outlive the repair of the raw files
            if isinstance(error, OSError) and error.filename:
                raise
            raise ValueError(
                f"the files of {self.title} in {self.raw_dir} are damaged ({_cause(error)}); "
                "delete that folder to download them again"
            ) from error

    def load(self: Any, path: str) -> None:
        try:
            super().load(path)  # type: ignore[misc]
        except Exception as error:
            raise ValueError(f"cannot read the cache {path}; delete it and it will be rebuilt") from error

    def _source(self: Any) -> str:
        url = getattr(self, "url", None) or (self.processed_url if self.geom_gcn_preprocess else self.raw_url)
        if "geom-gcn" not in url:
            return f"{url.rstrip('/')}/<file>"
        folder = getattr(self, "name", "film")
        return f"{url}/new_data/{folder}/<file> for .txt and {url}/splits/<file> for .npz"


def _check_sizes(data: Data) -> None:
    """Catch text files that were cut short, which PyG parses without complaint."""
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
    return str(error).partition("\n")[0][:120] or type(error).__name__
