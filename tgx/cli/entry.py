"""Parse the arguments, run a command, and print its report or what went wrong."""

import io
import json
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

import tyro

from tgx import __version__
from tgx._progress import tell
from tgx.cli import launch
from tgx.cli.classify import Classify
from tgx.cli.command import Command
from tgx.cli.demo import Demo
from tgx.cli.info import Info
from tgx.cli.match import Match
from tgx.cli.operator import Operator

COMMANDS: dict[str, Any] = {
    "demo": Demo,
    "classify": Classify,
    "match": Match,
    "operator": Operator,
    "info": Info,
}
OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "size calculation overflowed")  # torch's words
LOST_RANK = ("Connection closed by peer", "Connection reset by peer", "Broken pipe")  # Gloo's


def main(args: Sequence[str] | None = None) -> int:
    """Run ``tgx`` with these arguments, by default the process's own, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a redirected one may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _unwinding_on_sigterm(), launch.deferring_to_rank_0():
            command = _parse(args)
            if not (command.trains or launch.leads()):
                return 0
            with redirect_stdout(sys.stderr), warnings.catch_warnings():  # stdout is for the report alone
                warnings.filterwarnings("ignore", "Sparse (CS. tensor support|invariant checks)")
                warnings.showwarning = _show_warning
                report = launch.run(command)
    except KeyboardInterrupt as interruption:
        if launch.leads():
            tell("interrupted")
        return 128 + (signal.SIGTERM if isinstance(interruption, _Terminated) else signal.SIGINT)
    except (ValueError, FloatingPointError, ModuleNotFoundError) as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or any(sign in str(error) for sign in OUT_OF_MEMORY):
            return _fail("out of memory: the data or the model is too large for this device")
        if any(sign in str(error) for sign in LOST_RANK):
            return _fail("another rank has ended, so this one stops too")
        raise
    if launch.leads():
        print(json.dumps(report.values, allow_nan=False) if command.json else "\n".join(report.lines))
    return 0


class _Terminated(KeyboardInterrupt):
    pass


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Python's default ends the process at once, and would leave drafts and locks behind."""

    def terminate(*_: Any) -> None:
        raise _Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _parse(args: Sequence[str] | None) -> Command:
    if list(sys.argv[1:] if args is None else args) == ["--version"]:
        print(f"tgx {__version__}")
        sys.exit(0)
    chosen: Any = tyro.extras.subcommand_cli_from_dict(
        COMMANDS,
        prog="tgx",
        description="Fast, exact graph convolutions for PyTorch Geometric.",
        args=args,
        config=(tyro.conf.DisallowNone,),
    )
    return chosen if isinstance(chosen, Command) else chosen.command


def _fail(message: str) -> int:
    tell(f"error: {message}")
    return 1


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    tell(f"warning: {message}")
