"""What every command has."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import tyro


class Report(NamedTuple):
    """A job's result, for people and for ``--json``."""

    lines: list[str]
    values: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Command:
    device: str | None = None
    """cpu, cuda or cuda:N. By default CUDA, where present."""
    seed: int = 0
    """Fixes everything that is random."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print one JSON object instead of text."""

    def run(self) -> Report:
        raise NotImplementedError
