"""Figures. They need no display, and leave pyplot's state alone."""

from tgx.plot.comparison import fields
from tgx.plot.gaussians import kernels
from tgx.plot.matches import correspondence, princeton_curve
from tgx.plot.response import polynomials, responses
from tgx.plot.signal import signals

__all__ = ["correspondence", "fields", "kernels", "polynomials", "princeton_curve", "responses", "signals"]
