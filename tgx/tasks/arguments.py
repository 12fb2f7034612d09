"""Checks of the arguments that the jobs share. The command line runs them before torch has loaded."""

from tgx._checks import check_amount, check_count

MINUTES = 10.0


def check_budget(minutes: float | None, steps: int | None) -> None:
    if minutes is not None and steps is not None:
        raise ValueError("give minutes or steps, not both")
    if minutes is not None:
        check_amount("minutes", minutes)
    check_count("steps", steps, 1, 10**12, optional=True)
