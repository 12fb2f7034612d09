"""Checks of the arguments that the jobs share. The command line runs them before torch has loaded."""

import math
from typing import Any, get_args

MINUTES = 10.0


def check_budget(minutes: float | None, steps: int | None) -> None:
    if minutes is not None and steps is not None:
        raise ValueError("give minutes or steps, not both")
    if minutes is not None and not 0 < minutes < math.inf:
        raise ValueError(f"minutes must be positive and finite, not {minutes}")
    check_count("steps", steps, 1, 10**12)


def check_choice(name: str, value: object, choices: Any) -> None:
    if value is not None and value not in get_args(choices):
        raise ValueError(f"unknown {name} {value!r}: choose from {', '.join(get_args(choices))}")


def check_count(name: str, value: int | None, low: int, high: int) -> None:
    if value is not None and not (isinstance(value, int) and low <= value <= high):
        raise ValueError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")
