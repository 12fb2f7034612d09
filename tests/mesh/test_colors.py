import pytest
import torch

from tgx.datasets.shapes.creatures import creatures
from tgx.mesh.colors import position_colors


def test_colors_are_smooth_and_tell_left_from_right():
    mesh = creatures(1)[0]
    colors = position_colors(mesh.pos)
    assert 0 <= colors.min() < 0.2 < 0.9 < colors.max() <= 1
    assert (colors[mesh.face] - colors[mesh.face.roll(1, 0)]).norm(dim=2).mean() < 0.15
    assert (colors[mesh.pos[:, 0].argmax()] - colors[mesh.pos[:, 0].argmin()]).norm() > 0.7


def test_colors_ignore_position_orientation_and_scale():
    pos = creatures(1)[0].pos
    turn = torch.linalg.qr(torch.randn(3, 3, dtype=torch.float64)).Q
    torch.testing.assert_close(position_colors(pos @ turn * turn.det() * 1e-4 + 2), position_colors(pos))


def test_flat_and_bad_positions():
    assert position_colors(torch.ones(2, 3)).tolist() == [[0.5] * 3] * 2
    assert position_colors(torch.eye(3))[:, 2].std() < 1e-6
    with pytest.raises(ValueError, match=r"got \[3, 2\]"):
        position_colors(torch.ones(3, 2))
    with pytest.raises(ValueError, match="holds nan"):
        position_colors(torch.full((1, 3), torch.nan))
