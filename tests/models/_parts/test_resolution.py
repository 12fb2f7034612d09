import pytest
import torch
from torch.testing import assert_close

from tgx.graph import periodic_grid
from tgx.models import MultiscaleOperator
from tgx.models._parts.field_network import FieldNetwork
from tgx.models._parts.resolution import at_resolution

PLACES = {
    "ends": lambda n: torch.arange(n).double() / (n - 1),
    "start": lambda n: torch.arange(n).double() / n,
    "centres": lambda n: (torch.arange(n).double() + 0.5) / n,
}


class TimesPlace(FieldNetwork):
    """u(s) = w(s) v(s), which shows where each node was taken to lie."""

    def __init__(self, weight, boundary="zero", notes=None):
        super().__init__(periodic_grid(weight.shape, 1, boundary=boundary), 1, 1, None, False, depth=1)
        self.weight, self.trained_on = weight.flatten()[:, None], notes

    def _map(self, x):
        return self.weight * x


@pytest.mark.parametrize(
    ("own", "given", "nodes", "notes", "told"),
    [
        (9, 33, "ends", {"nodes": "start"}, None),
        (33, 9, "ends", None, None),
        (9, 20, "ends", {"nodes": "ends"}, None),
        (8, 32, "start", {"nodes": "start"}, None),
        (8, 20, "centres", None, None),
        (8, 15, "centres", None, "centres"),
    ],
)
def test_low_powers_are_exact(own, given, nodes, notes, told):
    s = PLACES[nodes](given)
    v = (1 + s[:, None] - 2 * s)[None, None]
    weight = PLACES[nodes](own)[:, None].square().expand(own, own)
    assert_close(at_resolution(TimesPlace(weight, notes=notes), v, told), s[:, None] ** 2 * v)


def test_the_grid_that_training_subsampled_is_met_exactly():
    s, notes = PLACES["ends"](23), {"full_grid": [23], "subsample": 3, "nodes": "start"}
    assert_close(at_resolution(TimesPlace(s[::3], notes=notes), s[None, None])[0, 0], s * s)


@pytest.mark.parametrize("given", [24, 50, 96])
def test_a_periodic_axis_wraps(given):
    own, wave = ((2 * torch.pi * PLACES["start"](n)).cos() for n in (32, given))
    assert_close(
        at_resolution(TimesPlace(own, "periodic"), wave[None, None])[0, 0], wave**2, atol=1e-3, rtol=0
    )


def test_a_mask_stays_one():
    network, seen = TimesPlace(torch.ones(16), notes={"inputs": [{"is_mask": True}]}), []
    network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    at_resolution(network, 3 + 9 * torch.rand(4, 1, 41).round())
    assert seen[0].unique().tolist() == [3, 12]


def test_the_deep_network_takes_another_grid_itself():
    net, v = (
        MultiscaleOperator(periodic_grid((9, 5), 1, boundary="zero"), 2, 3, width=4),
        torch.randn(2, 2, 17, 9),
    )
    assert_close(net(v)[..., ::2, ::2], net(v[..., ::2, ::2]))
    with pytest.raises(ValueError, match=r"\[batch, 2, \*grid\]"):
        net(v[:, :1])
    with pytest.raises(ValueError, match="9 × 17 is not a finer or coarser copy"):
        net(v.mT)
