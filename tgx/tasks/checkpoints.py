"""The file that a stopped job goes on from: safetensors, with the rest of the state as JSON beside them."""

import json
import math
import os
import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from time import perf_counter
from typing import Any, Self

import torch
from torch import Tensor

from tgx._migrations import upgrade_checkpoint
from tgx._storage import StrPath, TensorFormat, locked
from tgx.distributed.ranks import ALONE, Ranks

SECONDS = 30.0
ADVICE = ": name another file, or delete this one to start again"
CHECKPOINT = TensorFormat(
    "tgx-checkpoint", 2, "tgx checkpoint", if_foreign=": name another file", if_damaged=ADVICE
)


class Checkpoint:
    """Only rank 0 touches the file. Without a path, nothing is restored and nothing is ever due.

    It is opened with ``with``, which keeps other jobs from the file. A job then takes the settings that the
    user left out from ``held``, so that no change of a default alters a resumed run, and calls ``claim``.
    """

    def __init__(
        self, path: StrPath | None = None, seconds: float | None = None, ranks: Ranks = ALONE
    ) -> None:
        if seconds is not None and path is None:
            raise ValueError("checkpoint_seconds needs a checkpoint file")
        if seconds is not None and not 0 <= seconds < math.inf:
            raise ValueError(f"checkpoint_seconds must be finite and at least 0, not {seconds}")
        self.path, self.ranks = path, ranks
        self.seconds = SECONDS if seconds is None else seconds
        self.held: dict[str, Any] = {}  # the job that wrote the file
        self.job: dict[str, Any] = {}
        self.restored: Any = None
        self._lock = ExitStack()

    def __enter__(self) -> Self:
        contents: tuple[dict[str, Any], Any] = {}, None
        with ExitStack() as lock:
            with self.ranks.failing_together():
                if self.path is not None and self.ranks.leads:
                    lock.enter_context(locked(self.path, wait=False))
                    if os.path.exists(self.path):
                        contents = _read(self.path)
            self.held, self.restored = self.ranks.gather(contents)[0]
            self._lock = lock.pop_all()
        return self

    def __exit__(self, *_: Any) -> None:
        self._lock.close()

    def claim(self, job: dict[str, Any]) -> None:
        """``job`` holds whatever decides the result. Another job's file is refused, and left as it is."""
        if difference := _difference(self.held, job):
            raise ValueError(f"{self.path} is the checkpoint of a job with {difference}{ADVICE}")
        self.job, self._written = job, perf_counter()

    def is_due(self, device: torch.device) -> bool:
        if self.path is None:
            return False
        return self.ranks.leaders(perf_counter() - self._written, device) >= self.seconds

    def save(self, state: Any) -> None:
        """``state`` is made of tensors and of what JSON holds."""
        if self.path is not None and self.ranks.leads:
            tensors: dict[str, Tensor] = {}
            text = json.dumps(
                {"job": self.job, "state": state}, default=lambda value: _set_aside(value, tensors)
            )
            CHECKPOINT.write(self.path, text, tensors)
        self._written = perf_counter()


def fingerprint(tensors: Iterable[Tensor | None]) -> str:
    """Tells one job's data from another's."""
    crc = 0
    for tensor in (tensor.detach().cpu() for tensor in tensors if tensor is not None):
        entries = None if tensor.layout == torch.strided else tensor.to_sparse_coo().coalesce()
        for part in [tensor] if entries is None else [entries.indices(), entries.values()]:
            crc = zlib.crc32(part.contiguous().flatten().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def moments_of(optimizer: torch.optim.Optimizer) -> dict[Any, Any]:
    """An optimiser's state without its settings, which the job brings itself."""
    return optimizer.state_dict()["state"]


def restore_moments(optimizer: torch.optim.Optimizer, moments: dict[Any, Any]) -> None:
    numbered = {int(number): state for number, state in moments.items()}  # JSON's keys are text
    optimizer.load_state_dict(optimizer.state_dict() | {"state": numbered})


def _set_aside(value: Any, tensors: dict[str, Tensor]) -> Any:
    if not isinstance(value, Tensor):
        return value.item()  # a NumPy number among the settings
    tensors[key := str(len(tensors))] = value.detach().to("cpu", copy=True).contiguous()
    return {"$tensor": key}


def _read(path: StrPath) -> tuple[dict[str, Any], Any]:
    metadata, tensors = CHECKPOINT.read(path)
    contents = json.loads(
        metadata["contents"], object_hook=lambda each: tensors[each["$tensor"]] if "$tensor" in each else each
    )
    upgrade_checkpoint(int(metadata["format_version"]), contents["job"], contents["state"])
    return contents["job"], contents["state"]


def _difference(stored: dict[str, Any], job: dict[str, Any]) -> str | None:
    changed = [name for name, value in stored.items() if job.get(name) != value]
    if not changed:
        return None
    if next(iter(stored)) not in job:  # each command has its own first key
        return "another command"
    name = next((name for name in changed if name != "data"), None)
    return f"{name} = {stored[name]}, not {job.get(name)}" if name else "other data"
