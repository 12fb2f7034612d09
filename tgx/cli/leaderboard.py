"""What a search has tried, with the flags that repeat each trial."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from tgx.cli.command import Report

if TYPE_CHECKING:
    from tgx.tasks.nodes.results import Trial

SHOWN = 5


def leaderboard(trials: list["Trial"], given: dict[str, Any], score: str) -> Report:
    """The best trial of each of the leading models. ``given`` holds the user's own settings."""
    flags = [_flags({"model": trial.model} | given | trial.settings) for trial in trials]
    best: dict[str, str] = {}
    for trial, own in zip(trials, flags, strict=True):
        if trial.validation is not None:
            note = "" if trial.state == "complete" else f"  ({trial.state})"
            best.setdefault(trial.model, f"  {trial.validation:7.2%}  {own}{note}")
    lines = [
        f"Each model's best validation {score}, from {len(trials)} trial{'s' * (len(trials) > 1)}:",
        *list(best.values())[:SHOWN],
        f"The winner's flags: {flags[0]}",
    ]
    listed = [asdict(trial) | {"flags": own} for trial, own in zip(trials, flags, strict=True)]
    return Report(lines, {"flags": flags[0], "trials": listed})


def _flags(settings: dict[str, Any]) -> str:
    return " ".join(
        f"--{name.replace('_', '-')}{'' if value is True else f' {value}'}"
        for name, value in settings.items()
    )
