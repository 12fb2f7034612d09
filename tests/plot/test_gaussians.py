import math

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from matplotlib.figure import Figure

from tgx import plot
from tgx.nn import GMMConv


def layer_with(mu, sigma, **options):
    layer = GMMConv(1, 1, len(mu), 1, root_weight=False, **options)
    layer.load_state_dict(
        {"g": torch.ones(1, 1), "mu": torch.tensor([mu]), "sigma": torch.tensor([sigma])}, strict=False
    )
    return layer


def weights_at(layer, u):
    """What the layer itself gives, with a separate edge for each row of u."""
    loops = torch.arange(len(u)).expand(2, -1)
    return layer(torch.ones(len(u), 1), loops, torch.tensor(u).float()).detach().flatten()


def outer_contour(ax):
    return ax.collections[1].get_paths()[0].vertices


@pytest.mark.parametrize("period", [None, 3.0])
def test_curves_are_the_layers_weights(period):
    layer = layer_with([-3.1], [-0.4], period=[period])
    u, weights = plot.kernels(layer).axes[0].lines[0].get_data()
    np.testing.assert_allclose(weights, weights_at(layer, u), atol=1e-5)
    assert weights.max() == pytest.approx(1)


def test_contours_lie_one_sigma_from_the_mean_of_the_chosen_coordinates():
    layer = layer_with([0.3, 9.0, 0.6], [0.1, 1.0, -0.2])
    figure = Figure()
    ax = figure.subplots()
    assert plot.kernels(layer, coordinates=(2, 0), ax=ax) is figure
    x, y = outer_contour(ax).T
    np.testing.assert_allclose(np.hypot((x - 0.6) / 0.2, (y - 0.3) / 0.1), 1, atol=0.01)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("u[2]", "u[0]")


@pytest.mark.parametrize("period", [1, 2 * math.pi])
def test_polar_contours_wrap_around(period):
    layer = layer_with([0.5, -0.02 * period], [0.2, 0.1 * period], period=(None, period))
    (ax,) = plot.kernels(layer, polar=True).axes
    angle, radius = outer_contour(ax).T
    assert (angle.min(), angle.max()) == pytest.approx((0, 2 * math.pi))
    u = np.stack([radius, angle * period / (2 * math.pi)], axis=1)
    np.testing.assert_allclose(weights_at(layer, u), math.exp(-0.5), atol=0.01)


@pytest.mark.parametrize(
    ("layer", "options", "message"),
    [
        (GMMConv(-1, 2, 2, 3), {}, "lazy"),
        (GMMConv(2, 2, 2, 3, separate_gaussians=True), {}, "separate_gaussians"),
        (pyg.GMMConv(2, 2, 2, 3), {}, "tgx.nn.GMMConv"),
        (layer_with([math.nan], [1.0]), {}, "NaN"),
        (GMMConv(2, 2, 1, 3), {"polar": True}, "two coordinates"),
        (GMMConv(2, 2, 2, 3), {"polar": True, "ax": Figure().subplots()}, "projection"),
        *[(GMMConv(2, 2, 3, 3), {"coordinates": bad}, "0 to 2") for bad in [(), (1, 1), (0, 3), (0, 1, 2)]],
    ],
)
def test_what_cannot_be_drawn_says_why(layer, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        plot.kernels(layer, **options)
