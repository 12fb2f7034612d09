import numpy as np
import torch
from matplotlib.figure import Figure

from tgx import plot
from tgx.filters import Bernstein
from tgx.nn import PolyFilter


def test_curves_are_the_responses():
    layer = PolyFilter(Bernstein(1), channels=2, init=[1.0, 0.0])
    (ax,) = plot.responses({"heat": lambda lam: torch.exp(-lam), "layer": layer.response}).axes
    (lam, heat), (_, first), (_, second) = (line.get_data() for line in ax.lines[:3])
    assert (lam[0], lam[-1]) == (0, 2)
    np.testing.assert_allclose([heat, first, second], [np.exp(-lam), 1 - lam / 2, 1 - lam / 2], atol=1e-6)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["heat", "layer"]


def test_draws_on_given_axes():
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert plot.responses({"cos": torch.cos}, ax=right) is figure
    assert right.lines
    assert not left.lines
