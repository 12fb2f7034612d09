import io

import pytest
import torch

from tgx.plot import fields


def test_curves_follow_the_positions():
    pos = torch.rand(20, 1)
    left, right = fields(3 * pos[:, 0], pos[:, 0], pos=pos).axes
    where = pos[:, 0].sort().values.numpy()
    for line, slope in zip([*left.lines, *right.lines], [1, 3, 2], strict=True):
        assert line.get_xdata() == pytest.approx(where)
        assert line.get_ydata() == pytest.approx(slope * where)


@pytest.mark.parametrize("pos", [None, torch.rand(32, 2), torch.rand(32, 3)])
def test_maps_share_their_colours(pos):
    truth = torch.rand(8, 4) if pos is None else torch.rand(32)
    figure = fields(truth + 1, truth, pos=pos)
    figure.savefig(io.BytesIO(), dpi=20)
    true, predicted, error = ([*ax.images, *ax.collections][0] for ax in figure.axes if ax.get_title())
    assert true.get_clim() == predicted.get_clim()
    assert error.get_clim() == pytest.approx((-1, 1))


def test_shapes_must_agree():
    with pytest.raises(ValueError, match=r"\[4\] and \[5\]"):
        fields(torch.ones(4), torch.ones(5))
    with pytest.raises(ValueError, match="pos"):
        fields(torch.ones(4), torch.ones(4), pos=torch.ones(5, 2))
