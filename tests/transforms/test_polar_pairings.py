"""Wherever tgx pairs polar coordinates with Gaussians, these reach every edge from the start."""

import math
import re
from pathlib import Path

import pytest
import torch

from examples.patch_operators import anisotropic_cnn, geodesic_cnn
from tgx.datasets import creatures
from tgx.models import ShapeMatcher
from tgx.nn import GMMConv
from tgx.transforms import GeodesicPolar

MESH = creatures(2)[1]
POLAR = GeodesicPolar(2.5)(MESH).edge_attr.float()
SIZEABLE = 0.05


def best_weights(conv, u):
    """Each edge's weight in the Gaussian that it is nearest to."""
    offset = u[:, None] - conv.mu.detach()
    for axis, period in enumerate(conv.period):
        if period:
            offset[..., axis] = (offset[..., axis] + period / 2) % period - period / 2
    return (-0.5 * (offset / conv.sigma.detach()).square().sum(2)).exp().amax(1)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("page", ["surfaces", "patches"])
def test_the_manual(page, seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a snippet saves a picture
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text(encoding="utf-8")
    torch.manual_seed(seed)
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names := {})
    assert names["conv"].period == (None, math.tau)
    assert best_weights(names["conv"], names.get("u", POLAR)).min() > SIZEABLE


@pytest.mark.parametrize("kernels", [3, 5, 9, 25])
def test_a_period_is_all_that_a_layer_needs(kernels):
    assert best_weights(GMMConv(1, 1, 2, kernels, period=(None, math.tau)), POLAR).min() > SIZEABLE


@pytest.mark.parametrize("layer", [geodesic_cnn(1, 1), anisotropic_cnn(1, 1)])
def test_the_examples(layer):
    weights = layer.weights(POLAR)
    assert weights.amax(1).min() > SIZEABLE
    torch.testing.assert_close(layer.weights(POLAR - torch.tensor([0, math.tau])), weights)


@pytest.mark.parametrize("design", ["diffusion", "paper", "extrinsic"])
def test_the_matchers(design):
    model = ShapeMatcher(MESH, design)
    u, convs = model.prepare(MESH)["edge_attr"], [m for m in model.modules() if isinstance(m, GMMConv)]
    assert min(best_weights(conv, u).min() for conv in convs) > SIZEABLE
    assert all(
        (conv.period[1] == math.tau) == (design == "paper") for conv in convs
    )  # the others take no angle
