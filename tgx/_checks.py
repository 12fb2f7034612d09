"""Checks of arguments and files that every package needs. The command line runs them before torch loads."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from numbers import Integral
from typing import Any, get_args

LIMITS = {
    "nodes": 100_000_000,
    "edges": 2_000_000_000,
    "columns": 1_000_000,
    "values in one array": 10_000_000_000,
    "bytes": 100_000_000_000,
    "characters in one line": 50_000_000,
    "vertices": 100_000_000,
    "faces": 200_000_000,
    "mesh bytes": 10_000_000_000,
    "pairs of corners within concave faces": 200_000_000,  # cutting a face takes quadratic time
}


def check_count(
    name: str, value: object, low: int = 1, high: float = math.inf, why: str = "", *, optional: bool = False
) -> None:
    if optional and value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ValueError(f"{name} must be a whole number, got {value!r}")
    if not low <= int(value) <= high:
        wanted = f"at least {low}" if high == math.inf else f"a whole number from {low} to {high:,}"
        raise ValueError(f"{name} must be {wanted}{why}, got {value!r}")


def check_sizes(**sizes: object) -> None:
    for name, size in sizes.items():
        check_count(name, size)


def check_amount(name: str, value: float, below: float = math.inf) -> None:
    if not 0 < value < below:
        raise ValueError(f"{name} must be positive and finite, got {value}")


def check_choice(name: str, value: object, literal: Any) -> None:
    if value is not None and value not in get_args(literal):
        raise ValueError(f"unknown {name} {value!r}: choose from {', '.join(get_args(literal))}")


def check_limit(source: object, count: int, what: str) -> None:
    """Refuse a file with more of something than is read. Inside ``naming``, the source is "it"."""
    if count > LIMITS[what]:
        raise ValueError(f"{source} is too large: {count:,} {what}, and the limit is {LIMITS[what]:,}")


def require(module: str, extra: str = "mesh", otherwise: str = "") -> Any:
    """Load a library that comes with one of tgx's extras."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        advice = f"in a clone, run pip install '.[{extra}]'{otherwise}"
        message = f"this needs {error.name}, of tgx's extra '{extra}': {advice}"
        raise ModuleNotFoundError(message, name=error.name) from None


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Put a file's name before the errors of reading it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    except MemoryError:
        raise ValueError(f"{path} does not fit in memory") from None
