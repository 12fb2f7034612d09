"""Checks of arguments that every package needs. The command line runs them before torch has loaded."""

import math
from numbers import Integral


def check_count(name: str, value: object, low: int = 1, high: float = math.inf, why: str = "") -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ValueError(f"{name} must be an integer, got {value!r}")
    if not low <= int(value) <= high:
        wanted = f"at least {low}" if high == math.inf else f"an integer from {low} to {high:,}"
        raise ValueError(f"{name} must be {wanted}{why}, got {value!r}")


def check_sizes(**sizes: object) -> None:
    for name, size in sizes.items():
        check_count(name, size)
