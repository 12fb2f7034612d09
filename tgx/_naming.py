"""Errors that name their file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        named = str(error).startswith(f"{Path(path)} is too large")
        raise ValueError(str(error) if named else f"{path}: {error}") from None
    except MemoryError:
        raise ValueError(f"{path} does not fit in memory") from None
