from unittest.mock import patch

import pytest
import torch

from tgx.tasks import train_operator
from tgx.tasks.fields import symmetries
from tgx.tasks.fields.augmentation import name_of
from tgx.tasks.fields.samples import fit_normalization
from tgx.tasks.fields.symmetries import confirm_symmetries

SHIFTS, MIRRORS = ["shifting axis 0", "shifting axis 1"], ["mirroring axis 0", "mirroring axis 1"]
SWAP, FIXED = ["swapping axes 0 and 1"], torch.arange(8.0)


def slope(x, axis):
    return x.roll(1, axis) - x.roll(-1, axis)


@pytest.mark.parametrize(
    ("law", "wanted"),
    [
        (lambda x: x.exp(), MIRRORS + SWAP + SHIFTS),
        (lambda x: x.exp() + x.roll(1, 2), MIRRORS[1:] + SHIFTS),
        (lambda x: x.exp() * FIXED, MIRRORS[:1] + SHIFTS[:1]),
        (lambda x: x + x * slope(x, 2), ["mirroring axis 0 with a change of sign", MIRRORS[1], *SHIFTS]),
    ],
)
def test_only_true_symmetries_are_confirmed(law, wanted):
    x = torch.randn(40, 1, 8, 8)
    scales = fit_normalization(x, y := law(x) + 0.02 * torch.randn_like(x))

    def error_on(samples):
        raw = law(scales.x_mean + scales.x_std * samples.x)
        return float((scales.y_mean + scales.y_std * samples.y - raw).norm())

    assert list(map(name_of, confirm_symmetries(error_on, scales.apply(x, y), True, scales))) == wanted


def test_training_takes_them_and_a_checkpoint_keeps_them(tmp_path):
    x = torch.randn(40, 8, 8)
    y = (x + x.roll(1, 1)).sub(1).tanh() + 0.1 * torch.randn_like(x)
    options = {"data": (x, y), "boundary": "periodic", "steps": 120, "width": 8, "depth": 1, "lr": 0.03}
    options |= {"batch_size": 8, "checkpoint": tmp_path / "state", "device": "cpu"}
    assert (
        train_operator(**options).symmetries == train_operator(**options).symmetries == MIRRORS[1:] + SHIFTS
    )
    assert train_operator(**options | {"checkpoint": None, "augment": False}).symmetries == []


def heat(x, drift=0.0):
    k = torch.fft.rfftfreq(32, 1 / 32)
    return torch.fft.irfft(torch.fft.rfft(x) * torch.exp(-0.02 * k**2 - 2j * torch.pi * k * drift / 32))


def test_a_slight_breach_is_found_once_the_error_is_low():
    x, found = heat(torch.randn(60, 32)), []

    def spy(*arguments):
        found.append(list(map(name_of, moves := confirm_symmetries(*arguments))))
        return moves

    with patch.multiple(symmetries, confirm_symmetries=spy, OVERFITTED=0, FEWEST_EPOCHS=0):
        result = train_operator(
            data=(x, heat(x, 0.1)), boundary="periodic", width=8, depth=1, steps=250, lr=0.02, batch_size=16
        )
    assert found[0][0].startswith(MIRRORS[0])
    assert result.symmetries == SHIFTS[:1]


def test_a_change_of_sign_reaches_every_time_of_a_rollout():
    states = [heat(torch.randn(200, 32))]
    for _ in range(4):
        states.append(heat(states[-1] + 0.3 * states[-1] * slope(states[-1], 1)))
    options = {"boundary": "periodic", "width": 8, "depth": 1, "steps": 200, "lr": 0.03, "batch_size": 8}
    with patch.multiple(symmetries, OVERFITTED=0, FEWEST_EPOCHS=0, AS_WELL=1.5):
        result = train_operator(data=torch.stack(states, 1), trajectories=True, **options)
    assert "mirroring axis 0 with a change of sign" in result.symmetries
    assert result.relative_error < 0.05
