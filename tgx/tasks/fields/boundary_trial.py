"""Train a small network briefly under each boundary, and see which does better at the grid's ends."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import Module

from tgx.tasks.budget import Budget
from tgx.tasks.fields.fitting import apply_in_chunks, fit_fields
from tgx.tasks.fields.samples import fit_normalization
from tgx.tasks.fields.settings import Boundary, OperatorSettings, resolve
from tgx.tasks.runtime import seeded

STEPS = 150
SMALL = OperatorSettings(rank=6, depth=2, batch_size=16)
FEWEST_SAMPLES, MOST_SAMPLES = 48, 512
CLEARLY_BETTER = 1.25  # the ratio of the two errors
SHORTEST_RUN_STEPS, SHORTEST_RUN_SECONDS, SECONDS_PER_POINT = 1000, 30.0, 0.05


def is_worth_a_trial(points: int, budget: Budget) -> bool:
    """Whether a run is so long that the trial adds little to it."""
    least_seconds = SHORTEST_RUN_SECONDS + SECONDS_PER_POINT * points
    return budget.steps >= SHORTEST_RUN_STEPS and budget.seconds >= least_seconds


def try_boundaries(
    x: Tensor, y: Tensor, build: Callable[[OperatorSettings, Boundary], Module], device: torch.device
) -> Boundary | None:
    """None if neither is clearly better. The fields are ``[samples, channels, *grid]``, in random order."""
    if len(x) < FEWEST_SAMPLES:
        return None
    x, y = x[:MOST_SAMPLES], y[:MOST_SAMPLES]
    normalization, held = fit_normalization(x, y), len(x) // 4
    train, validation = (
        normalization.apply(x[part], y[part]).to(device) for part in (slice(held, None), slice(held))
    )
    settings = resolve("tuned", f"{x.dim() - 2}d", SMALL, symmetric=False)

    def error_at_the_ends(boundary: Boundary) -> float:
        with seeded(0, 0, device):
            model = build(settings, boundary).to(device)
            fit_fields(model, train, validation, settings, Budget(steps=STEPS), progress=False)
        errors = apply_in_chunks(model, validation.x) - validation.y
        errors[(slice(None),) * 2 + (slice(1, -1),) * (x.dim() - 2)] = 0
        return float(errors.norm())

    try:
        wrapped, walled = error_at_the_ends("periodic"), error_at_the_ends("zero")
    except FloatingPointError:  # the user's own settings may still train
        return None
    if CLEARLY_BETTER * wrapped < walled:
        return "periodic"
    return "zero" if CLEARLY_BETTER * walled < wrapped else None
