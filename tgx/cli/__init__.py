"""The ``tgx`` command. Jobs are imported only once their flags have been accepted: torch is slow to load."""

from tgx.cli.entry import main

__all__ = ["main"]
