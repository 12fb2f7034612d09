"""The largest graph files that are read."""

from pathlib import Path

LIMITS = {
    "nodes": 100_000_000,
    "edges": 2_000_000_000,
    "columns": 1_000_000,
    "values in one array": 10_000_000_000,
    "bytes": 100_000_000_000,
    "characters in one line": 50_000_000,
}


def check_limit(path: str | Path, count: int, what: str) -> None:
    if count > LIMITS[what]:
        raise ValueError(f"{path} is too large: {count:,} {what}, and the limit is {LIMITS[what]:,}")
