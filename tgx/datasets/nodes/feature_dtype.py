"""The precision in which a user's features are kept."""

import numpy as np

# Of a column's spread, the most that rounding may move a value.
TOLERATED_ERROR = 1e-3
# Of a column's values, the spread that is only float64's own rounding, as in 0.3 and 0.1 + 0.2.
NOISE = 1e-14


def narrowed(x: np.ndarray) -> np.ndarray:
    """``x`` as float32, or as float64 if rounding would blur a column that lies far from 0."""
    single = x.astype(np.float32, copy=False)
    if np.can_cast(x.dtype, np.float32):
        return single
    inexact = np.flatnonzero((single != x).any(0))
    return (
        x.astype(np.float64, copy=False) if any(_is_blurred(x[:, column]) for column in inexact) else single
    )


def _is_blurred(column: np.ndarray) -> bool:
    distinct = np.unique(column.astype(np.float64))
    quarter = len(distinct) // 4
    middle = distinct[quarter : len(distinct) - quarter]  # a stray value does not count as spread
    spread, error = middle[-1] - middle[0], np.abs(middle.astype(np.float32) - middle).max()
    return spread > NOISE * abs(middle[0]) and error > TOLERATED_ERROR * spread
