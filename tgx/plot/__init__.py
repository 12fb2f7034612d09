"""Figures. They need no display, and leave pyplot's state alone."""

from tgx.plot.comparison import fields
from tgx.plot.gaussians import kernels
from tgx.plot.matches import correspondence, princeton_curve
from tgx.plot.response import responses

__all__ = ["correspondence", "fields", "kernels", "princeton_curve", "responses"]
