"""Which axes of a user's arrays are the samples, the times, the channels and the grid."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tgx._checks import check_count
from tgx.datasets.fields.files import Array

SHORTEST_GRID_AXIS = 8  # a shorter axis is taken for channels, unless ``dim`` says otherwise
LAST = "the channels seem to be last: give --channels-last"


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What the user says about a file. The fields are named as the arguments of ``train_operator``."""

    x: str | None = None
    y: str | None = None
    dim: int | None = None
    channels_last: bool = False
    subsample: int = 1
    trajectories: bool = False
    time_last: bool = False

    def __post_init__(self) -> None:
        if self.dim not in (None, 1, 2, 3):
            raise ValueError(f"dim must be 1, 2 or 3, not {self.dim}")
        check_count("subsample", self.subsample, 1, 10**6)
        if self.time_last and not self.trajectories:
            raise ValueError("time_last is for trajectories")

    @property
    def channel_axis(self) -> int:
        if self.channels_last:
            return -1 - self.time_last
        return 1 + (self.trajectories and not self.time_last)


class Axes(NamedTuple):
    """An array with the role of each of its axes: s, t, c, or g for one of the grid's."""

    array: Array
    roles: str

    @property
    def grid(self) -> tuple[int, ...]:
        return self.sizes("g")

    def sizes(self, role: str) -> tuple[int, ...]:
        return tuple(size for size, own in zip(self.array.shape, self.roles, strict=True) if own == role)

    def read(self, subsample: int) -> np.ndarray:
        """``[samples, channels, *grid]``, with the times after the samples if there are any."""
        values = self.array.read(
            tuple(slice(None, None, subsample if role == "g" else 1) for role in self.roles)
        )
        values = values.transpose(sorted(range(values.ndim), key=lambda axis: "stcg".index(self.roles[axis])))
        return np.expand_dims(values, [i for i, role in enumerate(self._wanted) if role not in self.roles])

    @property
    def _wanted(self) -> str:
        return "stc" if "t" in self.roles else "sc"

    def describe(self, scattered: bool) -> str:
        words = {"s": "samples", "t": "times", "c": "channels"}
        counts = [
            f"{size} {word[:-1] if size == 1 else word}"
            for role, word in words.items()
            for size in self.sizes(role)
        ]
        sides = " × ".join(map(str, self.grid))
        field = f"{sides} scattered points" if scattered else f"a {len(self.grid)}D grid of {sides}"
        return f"{self.array.name} {list(self.array.shape)} as {', '.join(counts)} and {field}"


def find_axes(arrays: list[Array], layout: Layout, points: int | None = None) -> list[Axes]:
    """Of arrays on one grid, or on so many scattered ``points``."""
    timed = int(layout.trajectories)
    shapes = " and ".join(f"{array.name} has the shape {list(array.shape)}" for array in arrays)
    wanted = "[samples, time, " if timed else "[samples, "
    wanted = (
        f"{wanted}*field] or {wanted}{'*field, channels' if layout.channels_last else 'channels, *field'}]"
    )
    frames = [array.shape[1:-1] if layout.time_last else array.shape[1 + timed :] for array in arrays]
    if not all(1 <= len(frame) <= 4 for frame in frames):
        raise ValueError(f"{shapes}, but must be {wanted}, with a field of one to three axes")
    dim = 1 if points else layout.dim or _guess_dim(frames, layout, shapes)
    if not _fits(frames, dim, layout.channels_last, points):
        could_be_last = not layout.channels_last and any(_fits(frames, d, True, points) for d in (1, 2, 3))
        where = f"on the {points} points, as pos has {points} points" if points else f"on one {dim}D grid"
        raise ValueError(f"{shapes}, but must be {wanted} {where}" + f"; {LAST}" * could_be_last)
    is_guess = not (points or layout.dim or layout.channels_last)
    sizes = arrays[0].shape[1:]
    if is_guess and timed and not layout.time_last and len(sizes) == 3 and sizes[0] == sizes[1] != sizes[2]:
        raise ValueError(
            f"{shapes}: the time seems to be last. Give --time-last, or --dim if the time is the second axis"
        )
    if is_guess and len(frames[0]) > 1 and frames[0][-1] < SHORTEST_GRID_AXIS <= frames[0][-2]:
        raise ValueError(f"{shapes}: {LAST}, or --dim if that axis is the grid's")
    return [Axes(a, _roles(len(f), dim, layout)) for a, f in zip(arrays, frames, strict=True)]


def _guess_dim(frames: list[tuple[int, ...]], layout: Layout, shapes: str) -> int:
    most = max(map(len, frames))
    if layout.channels_last:
        return max(1, most - 1)
    if most == 3 and any(len(frame) == 3 and frame[0] >= SHORTEST_GRID_AXIS for frame in frames):
        time = ", or --time-last" if layout.trajectories and not layout.time_last else ""
        raise ValueError(
            f"{shapes}, which can be read in several ways. Give --dim 3 for a 3D grid, --dim 2 for channels "
            f"and then a 2D grid, or --channels-last if the channels seem to be last{time}"
        )
    is_square = all(len(frame) == 2 and frame[0] == frames[0][0] >= SHORTEST_GRID_AXIS for frame in frames)
    return 2 if is_square else max(1, most - 1)


def _fits(frames: list[tuple[int, ...]], dim: int, channels_last: bool, points: int | None) -> bool:
    grids = {frame[:dim] if channels_last else frame[-dim:] for frame in frames}
    is_alike = len(grids) == 1 and (points is None or grids == {(points,)})
    return is_alike and all(len(frame) - dim in (0, 1) for frame in frames)


def _roles(axes: int, dim: int, layout: Layout) -> str:
    frame = ("g" * dim).ljust(axes, "c") if layout.channels_last else ("g" * dim).rjust(axes, "c")
    return f"s{frame}t" if layout.time_last else f"s{'t' * layout.trajectories}{frame}"
