"""Find the symmetries of a map from a model that was trained without them.

Such a model does as well on moved validation pairs as on the pairs themselves only if the move is a symmetry.
The test waits until the model does better on its training samples than on new ones. Until then more samples
would not help, and it may not yet have learned what breaks a symmetry. A breach below the error of the time
can pass, so each time the error halves, the model trains a while without the moves and is tested again.
"""

from collections.abc import Callable, Iterator
from itertools import product

from torch import Tensor

from tgx.tasks.fields.augmentation import Move, all_moves, augment
from tgx.tasks.fields.samples import Normalization, Samples

FEWEST_EPOCHS = 5
OVERFITTED = 1.1  # the validation error over the training error
LEARNED = 0.5  # of the error of an untrained model
FALLEN = 0.5  # of the error at the last test
PAUSE = 0.03  # of the budget
AS_WELL = 1.15  # the error on moved pairs over that on the pairs themselves
MOST_SAMPLES = 128
MOST_ODD_CHANNELS = 4  # with more, a mirror changes the sign of all or of none
FARTHEST_ZERO = 0.5  # in spreads from the mean. A field that changes sign in a mirror has a mean near zero


def confirm_symmetries(
    error_on: Callable[[Samples], float], validation: Samples, periodic: bool, scales: Normalization | None
) -> list[Move]:
    """Of the ways to make a move, the one with the lowest error counts."""
    x, y, weight = validation.first(MOST_SAMPLES)
    allowed, confirmed = AS_WELL * error_on(Samples(x, y, weight)), []
    for plain in all_moves(tuple(x.shape[2:]), periodic):
        ways = list(_mirrors(plain, periodic, scales)) if plain["kind"] == "mirror" else [plain]
        errors = [error_on(Samples(*augment(x, y, [way], always=True), weight)) for way in ways]
        if min(errors) <= allowed:
            confirmed.append(ways[errors.index(min(errors))])
    return confirmed


def _mirrors(plain: Move, periodic: bool, scales: Normalization | None) -> Iterator[Move]:
    placings = [{"keeps_first": False}, {"keeps_first": True}]
    placings += [{"keeps_first": True, "fills_first": True}] * (not periodic)
    odd_x, odd_y = ([[]], [[]]) if scales is None else (_odd_sets(*scales[:2]), _odd_sets(*scales[2:4]))
    for placing, of_x, of_y in product(placings, odd_x, odd_y):
        yield plain | placing | {"odd": {"x": of_x, "y": of_y}}


def _odd_sets(mean: Tensor, std: Tensor) -> list[list[list]]:
    """No channel, each single one, and all of them."""
    zeros = [
        [channel, len(mean), zero]
        for channel, zero in enumerate((-mean / std).tolist())
        if abs(zero) < FARTHEST_ZERO
    ]
    singles = [[each] for each in zeros] if 1 < len(zeros) <= MOST_ODD_CHANNELS else []
    return [[], *singles, *[zeros] * bool(zeros)]
