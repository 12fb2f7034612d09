"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

import os
import sys
from collections.abc import Iterable
from time import monotonic
from typing import Any

from tqdm import tqdm

SHORTEST_GAP, LONGEST_GAP = 10.0, 300.0  # seconds between two lines, which grow with a job's age
COUNT = "{desc} {n_fmt}/{total_fmt} {unit} {elapsed}<{remaining}{postfix}"
SHARE = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"  # for a total of 1


def tell(message: str) -> None:
    """Print a line on stderr. A job outlives its log: Ctrl-C ends ``tee`` too, and ``head`` stops reading."""
    if sys.stderr is None:
        return
    try:
        print(f"tgx: {message}", file=sys.stderr, flush=True)
    except OSError:
        with open(os.devnull, "w") as nowhere:  # or the line would stay in the buffer, and fail again
            os.dup2(nowhere.fileno(), sys.stderr.fileno())


def progress_bar(items: Iterable[Any] | None = None, *, shown: bool, **options: Any) -> tqdm:
    """``options`` are tqdm's."""
    kind = tqdm if sys.stderr is not None and sys.stderr.isatty() else _Lines
    return kind(items, leave=False, disable=not shown or sys.stderr is None, **options)


class _Lines(tqdm):
    def __init__(self, items: Iterable[Any] | None, **options: Any) -> None:
        self._begun = self._printed = monotonic()
        line = options.pop("bar_format", COUNT)
        super().__init__(items, bar_format=line.replace("|{bar}|", ""), position=0, **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        gap = min(max((self._printed - self._begun) / 5, SHORTEST_GAP), LONGEST_GAP)
        if msg is None and monotonic() - self._printed >= gap:
            self._printed = monotonic()
            tell(str(self).strip())
        return False
