"""Polynomial bases and filter design: functions of λ in [0, 2], with no graph and no module."""

from tgx.filters.basis import Basis
from tgx.filters.bernstein import Bernstein
from tgx.filters.chebyshev import Chebyshev
from tgx.filters.chebyshev_nodes import ChebyshevNodes
from tgx.filters.degree import degree_for
from tgx.filters.jacobi import Jacobi
from tgx.filters.monomial import Monomial
from tgx.filters.standard import (
    band_pass,
    band_reject,
    comb,
    from_energy,
    heat,
    high_pass,
    low_pass,
    pagerank,
)

__all__ = [
    "Basis",
    "Bernstein",
    "Chebyshev",
    "ChebyshevNodes",
    "Jacobi",
    "Monomial",
    "band_pass",
    "band_reject",
    "comb",
    "degree_for",
    "from_energy",
    "heat",
    "high_pass",
    "low_pass",
    "pagerank",
]
