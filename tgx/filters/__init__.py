"""Polynomial bases: functions of λ in [0, 2], with no graph and no module."""

from tgx.filters.bernstein import Bernstein
from tgx.filters.chebyshev import Chebyshev

__all__ = ["Bernstein", "Chebyshev"]
