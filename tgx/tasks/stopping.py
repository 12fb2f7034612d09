"""Ctrl-C, SIGTERM and a closed terminal end training after the current step, so its work can be written."""

import os
import signal
import sys
import threading
from pathlib import Path
from time import monotonic
from typing import Any, Self

import torch

from tgx import models
from tgx._progress import tell
from tgx._storage import StrPath, unused_name
from tgx.distributed.ranks import ALONE, Ranks

INSISTING_SECONDS = 1.0  # a second Ctrl-C any sooner is the first one, passed on by a launcher


class Stop:
    """Holds the signals back inside its block, and delivers one that came when the block ends.

    A training loop asks ``is_asked`` after each step. Outside a block the answer is always no.
    """

    def __init__(self, ranks: Ranks = ALONE) -> None:
        self.ranks = ranks
        self.cut_short = False  # whether training ended because of a signal
        self._signal, self._came_at = 0, 0.0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other gets signals
            numbers = [signal.SIGINT, signal.SIGTERM]
            if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
                numbers.append(signal.SIGHUP)  # a program that handles it means something else by it
            for number in numbers:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._signal and kind is None:
            signal.raise_signal(self._signal)
            if self.cut_short:  # the program's own handler returned, but there is no result to give
                raise KeyboardInterrupt

    def is_asked(self, device: torch.device) -> bool:
        """Whether any rank got a signal. All ranks call it, and end their training if so."""
        number = self.ranks.largest(self._signal, device)
        if number:
            self._signal, self.cut_short = number, True
        return self.cut_short

    def save(self, model: torch.nn.Module, path: StrPath | None) -> None:
        """Write the model, if there is a path. One that was cut short never replaces a file."""
        with self.ranks.failing_together():  # no rank ends before rank 0 has written
            if path is None or not self.ranks.leads:
                return
            if self.cut_short and os.path.lexists(path):
                name = Path(path).name.removesuffix(".safetensors")
                path = unused_name(Path(path).with_name(f"{name}.partial.safetensors"))
            models.save(model, path)
            if self._signal:
                tell(f"wrote the best model so far to {path}")

    def _note(self, number: int, frame: Any) -> None:
        if not self._signal:
            self._signal, self._came_at = number, monotonic()
        elif number == signal.SIGINT and monotonic() - self._came_at > INSISTING_SECONDS:
            raise KeyboardInterrupt
