"""What every command has."""

from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import tyro


class Report(NamedTuple):
    """A job's result, for people and for ``--json``."""

    lines: list[str]
    values: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Command:
    device: str | None = None
    """cpu, cuda, cuda:N or mps. By default CUDA, where present."""
    seed: int = 0
    """Fixes everything that is random."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print one JSON object instead of text."""

    @property
    def trains(self) -> bool:
        return False

    def run(self) -> Report:
        raise NotImplementedError

    def options(self, *without: str) -> dict[str, Any]:
        """The flags, as the job's arguments of the same names."""
        return values_of(self, "json", *without)


@dataclass(frozen=True, kw_only=True)
class Training(Command):
    """A command that can be resumed, and that torchrun can share among ranks."""

    checkpoint: Path | None = None
    """Keep the job's state in this file, and go on from it if it is there."""
    checkpoint_seconds: float | None = None
    """The time between two writes of it. By default 30."""

    @property
    def trains(self) -> bool:
        return True


def values_of(record: Any, *without: str) -> dict[str, Any]:
    """A dataclass's fields, apart from those too large for its repr, such as a model."""
    names = (field.name for field in fields(record) if field.repr)
    return {name: getattr(record, name) for name in names if name not in without}


def written(**files: Path | None) -> list[str]:
    return [f"Wrote the {what} to {path}" for what, path in files.items() if path is not None]


def new_model_name(kind: str) -> Path:
    """A name in the working folder. Its random part keeps apart jobs that start together."""
    return Path(f"{kind}-{datetime.now():%Y%m%d-%H%M%S}-{uuid4().hex[:4]}.safetensors")
