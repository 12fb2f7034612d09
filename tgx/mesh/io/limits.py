"""The largest mesh files that are read."""

LIMITS = {
    "vertices": 100_000_000,
    "faces": 200_000_000,
    "bytes": 10_000_000_000,
    "pairs of corners within concave faces": 200_000_000,  # cutting a face takes quadratic time
}


def check_limit(count: int, what: str) -> None:
    if count > LIMITS[what]:
        raise ValueError(f"it is too large: {count:,} {what}, and the limit is {LIMITS[what]:,}")
