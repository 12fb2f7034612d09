"""Files that are written whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

StrPath = str | os.PathLike[str]


def check_writable(path: StrPath) -> None:
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is {'a folder' if target.is_dir() else 'not a regular file'}")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if not os.access(target.parent, os.W_OK | os.X_OK) or (
        target.exists() and not os.access(target, os.W_OK)
    ):
        raise PermissionError(f"cannot write {path}: permission denied")


@contextmanager
def drafted(path: StrPath) -> Iterator[Path]:
    """A new file's name. Once the block ends well, that file replaces ``path``."""
    check_writable(path)
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".tgx-{uuid4().hex}.tmp")  # tempfile's files ignore the umask
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: StrPath, content: bytes) -> None:
    with drafted(path) as draft:
        draft.write_bytes(content)
