"""Checked values: of a response, and of the numbers that define one."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Response = Callable[[Tensor], Tensor]


def on_cpu(values: Any) -> Tensor:
    """In float64, which a tensor's own device may not have even for the conversion."""
    values = values.cpu() if isinstance(values, Tensor) else values
    return torch.as_tensor(values, dtype=torch.float64, device="cpu")


def values_of(h: Response, lam: Tensor) -> Tensor:
    """``h`` at each λ of a CPU vector, as finite float64 numbers."""
    if not callable(h):
        raise ValueError(f"h must be a function of λ, got {h!r}")
    try:
        given = h(lam.clone())
    except (TypeError, ValueError, RuntimeError) as error:
        error.add_note("h is called with a tensor of λ: write it with torch.exp, torch.where and the like")
        raise
    if torch.as_tensor(given, device="cpu").is_complex():
        raise ValueError("h must be real, got complex values")
    values = on_cpu(given)
    if values.shape not in ((), lam.shape):
        raise ValueError(f"h must give one value for each of {len(lam)} λ, got shape {list(values.shape)}")
    values = values.expand_as(lam)
    if len(bad := (~values.isfinite()).nonzero()):
        raise ValueError(f"h must be finite, got {values[bad[0]].item()} at λ = {lam[bad[0]].item():.6g}")
    return values


def number(name: str, value: float, allowed: str, is_allowed: Callable[[float], bool]) -> float:
    """``value`` as a float, if it passes the test that ``allowed`` puts in words."""
    try:
        result = float(value)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a number, got {value!r}") from None
    if not is_allowed(result):
        raise ValueError(f"{name} must be {allowed}, got {result}")
    return result


def positive(name: str, value: float) -> float:
    return number(name, value, "finite and positive", lambda value: 0 < value < math.inf)
