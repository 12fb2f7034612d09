"""What every job does about the files that it writes."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tgx._storage import StrPath, check_writable, write_atomically
from tgx.distributed.ranks import ALONE, Ranks


def check_outputs(
    outputs: Iterable[StrPath | None], inputs: Iterable[object] = (), ranks: Ranks = ALONE
) -> None:
    """Refuse, before any work is done, an output that cannot be written or would replace another file.

    Of the ``inputs``, only the paths count.
    """
    with ranks.failing_together():
        if not ranks.leads:  # the others write nothing, and may not see these folders
            return
        named = (os.path.expanduser(each) for each in inputs if isinstance(each, str | os.PathLike))
        sources, taken = list(filter(os.path.exists, named)), set()
        for path in (path for path in outputs if path is not None):
            check_writable(path)
            if os.path.exists(path) and any(os.path.samefile(path, source) for source in sources):
                raise ValueError(f"cannot write {path}: it is one of the inputs")
            if os.path.realpath(path) in taken:
                raise ValueError(f"cannot write two outputs to {path}")
            taken.add(os.path.realpath(path))


def check_suffix(path: StrPath | None, what: str, *suffixes: str) -> None:
    if path is not None and Path(path).suffix.lower() not in suffixes:
        raise ValueError(f"cannot write {path}: {what}'s name ends in {' or '.join(suffixes)}")


def check_figure(path: StrPath | None) -> None:
    check_suffix(path, "a figure", ".png", ".pdf", ".svg")


def write_figure(path: StrPath, figure: Any) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=Path(path).suffix[1:].lower())
    write_atomically(path, content.getvalue())
