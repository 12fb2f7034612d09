"""Tell from pairs of fields whether their map wraps around the grid or ends at walls.

A map that is nearly linear shows it in the kind of convolution that fits it. For any other, join the two ends
of an axis in a seam. Under a periodic map that is a cut like those beside it. At walls the targets are held
fixed there, or their two sides vary apart, or the local law that they follow elsewhere breaks down.
"""

from collections.abc import Callable

import torch
from scipy.fft import dctn, dstn, rfftn
from scipy.special import stdtrit
from torch import Tensor

from tgx.tasks.fields.settings import Boundary

MOST_SAMPLES, MOST_VALUES, MOST_CHANNELS, MOST_LINES = 512, 2**20, 8, 2048  # that are looked at
ROUNDING = 1e-4  # differences below this share of a channel's spread count as none
CLEARLY_BETTER = 3.0  # the ratio of two convolutions' misfits that settles the question
SHORTEST = 16  # noise can hide a wall, so an axis is also tested on coarser grids, down to this size
PARTING, BREAKING = 0.7, 0.4  # how far the logarithm of a mean square must stand out at the seam
GROUPS, CHANCE = 24, 3e-4  # of samples for a t-test, and its level


def choose_boundary(x: Tensor, y: Tensor, trial: Callable[[], Boundary | None] = lambda: None) -> Boundary:
    """``"zero"`` if any axis shows walls. The fields are ``[samples, channels, *grid]``, in random order.

    The ``trial`` is run where the convolutions leave the question open, and overrules the seams.
    """
    count = min(MOST_SAMPLES, max(GROUPS, MOST_VALUES // x[0, 0].numel()))
    x, y = _fluctuations(x[:count]), _fluctuations(y[:count])
    if len(y) < 3 or not y.size(1):
        return "periodic"
    if boundary := _by_convolutions(x, y) or trial():
        return boundary
    walls = any(_has_walls(_lines(x, axis), _lines(y, axis)) for axis in range(2, x.dim()))
    return "zero" if walls else "periodic"


def _fluctuations(fields: Tensor) -> Tensor:
    """What differs between the samples, at unit size. That drops fixed sources and coordinate channels."""
    varying = (fields != fields[:1]).flatten(2).any(2).any(0).nonzero()[:, 0]
    fields = fields[:, varying[:: len(varying) // (MOST_CHANNELS + 1) + 1]].double()
    fields = fields - fields.mean(0)
    return fields / fields.square().mean([0, *range(2, fields.dim())], keepdim=True).sqrt()


def _by_convolutions(x: Tensor, y: Tensor) -> Boundary | None:
    if not 0 < x.size(1) <= len(x) // 4:  # a few samples would fit any convolution
        return None
    waves = [_spectrum(each, rfftn) for each in (x, y)]
    wrapped = _misfit(*waves)
    if wrapped.max() < ROUNDING**2:
        return "periodic"
    # Sines are the modes between walls of fixed value, and cosines between walls of no flux.
    walled = torch.minimum(*(_misfit(_spectrum(x, modes), _spectrum(y, modes)) for modes in (dstn, dctn)))
    if (CLEARLY_BETTER * walled + ROUNDING**2 < wrapped).any():
        return "zero"
    # Those modes allow no drift, so a fair rival has real factors only.
    symmetric = _misfit(*(torch.cat([each.real, each.imag], 1) for each in waves))
    return "periodic" if (CLEARLY_BETTER * symmetric < walled).all() else None


def _spectrum(fields: Tensor, transform: Callable[..., object]) -> Tensor:
    """``[modes, samples, channels]``."""
    modes = torch.as_tensor(transform(fields.numpy(), axes=range(2, fields.dim()), norm="ortho"))
    return modes.flatten(2).permute(2, 0, 1).contiguous()


def _misfit(x: Tensor, y: Tensor) -> Tensor:
    """The share of each channel's variance that remains when each mode is fitted on its own."""
    gram = x.mH @ x
    ridge = 1e-14 * gram.abs().max() * torch.eye(x.size(2))
    misfit = y - x @ torch.linalg.solve(gram + ridge, x.mH @ y)
    return (misfit.norm(dim=(0, 1)) / y.norm(dim=(0, 1))).square()


def _lines(fields: Tensor, axis: int) -> Tensor:
    """``[samples, lines, points, channels]``, with the points along ``axis``."""
    lines = fields.movedim(axis, -1)[..., None, :].flatten(2, -2).movedim(1, -1)
    return lines[:, :: lines.size(0) * lines.size(1) // MOST_LINES + 1]


def _has_walls(x: Tensor, y: Tensor) -> bool:
    if y.size(2) < SHORTEST // 2:  # too few points lie off the seam
        return False
    if _is_odd(y):  # it passes through zero at the seam under either boundary
        return _law_breaks(x, y)
    if _is_held(y):
        return True
    if (y[:, :, 0] - y[:, :, -1]).square().mean() < ROUNDING**2:  # a periodic grid with both its end points
        return False
    # Inputs that do not join up would disturb the local law of a periodic map too.
    inputs_join = not (x.size(3) and _sides_part(x))
    while not (_sides_part(y) or (inputs_join and _law_breaks(x, y))):
        if y.size(2) < 2 * SHORTEST or y.size(2) % 2:
            return False
        x, y = ((each[:, :, ::2] + each[:, :, 1::2]) / 2 for each in (x, y))
    return True


def _is_odd(y: Tensor) -> bool:
    """About the seam, or about the first point."""
    return any((y + y.flip(2).roll(step, 2)).square().mean() < ROUNDING**2 for step in (0, 1))


def _is_held(y: Tensor) -> bool:
    """Whether a channel is the same in all samples at an end of the axis, and nowhere near its middle."""
    fixed, quarter = y.square().mean((0, 1)) < ROUNDING**2, y.size(2) // 4
    return bool(((fixed[0] | fixed[-1]) & ~fixed[quarter:-quarter].any(0)).any())


def _sides_part(fields: Tensor) -> bool:
    """Whether the two points at the seam are less correlated than other neighbours."""
    fields = fields / (fields.square().mean((0, 1)) + ROUNDING**2).sqrt()
    steps = _levels((fields - fields.roll(1, 2)).square())
    rise = (steps[:, [-1, 1]] - steps[:, [-2, 2]]).mean(0).clamp(min=0)  # would go on under a periodic map
    return _stands_out(steps, 0, 1, PARTING + rise)


def _law_breaks(x: Tensor, y: Tensor) -> bool:
    """Predict each target from the points around it, by one linear rule that is fitted off the seam."""
    reach = 2 if y.size(2) >= SHORTEST else 1
    steps = range(-reach, reach + 1)
    around = torch.cat([x.roll(step, 2) for step in steps] + [y.roll(step, 2) for step in steps if step], 3)
    a, b = (each[:, :, reach:-reach].flatten(0, 2) for each in (around, y))
    if len(a) < 10 * a.size(1):  # a rule that is overfitted fails on any new point
        return False
    law = torch.linalg.solve(a.T @ a + ROUNDING**2 * len(a) * torch.eye(a.size(1)), a.T @ b)
    misfits = _levels((y - around @ law).square())
    # Where the misfit swells and falls along the axis anyway, one of its crests may lie on the seam.
    inner = misfits[:, reach:-reach]
    swell = (inner.mean(0).var(0) - inner.var(0).mean(0) / len(inner)).clamp(min=0).sqrt()
    return any(_stands_out(misfits, end, reach + 1, BREAKING + 3 * swell) for end in (0, -1))


def _levels(squares: Tensor) -> Tensor:
    """The logarithms of mean squares, as ``[groups, points, channels]``."""
    groups = squares.tensor_split(min(GROUPS, len(squares)))
    return (torch.stack([group.mean((0, 1)) for group in groups]) + ROUNDING**2).log()


def _stands_out(levels: Tensor, point: int, distance: int, margin: Tensor | float) -> bool:
    """Whether a channel is higher at ``point`` than on both sides of it, by ``margin`` and beyond chance."""
    excess = levels[:, [point]] - levels[:, [point - distance, point + distance]]
    chance = stdtrit(len(excess) - 1, 1 - CHANCE) * excess.std(0) / len(excess) ** 0.5
    return bool(((excess.mean(0) > margin) & (excess.mean(0) > chance)).all(0).any())
