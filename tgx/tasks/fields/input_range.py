"""What a model's training inputs were like, and the refusal of inputs that are far from them.

The limits widen with the spread among the training samples themselves, so that heavy tails pass.
"""

from typing import Any

import torch
from torch import Tensor

MARGIN = 4.0  # times the farthest training sample, where all of them were alike
TAIL_POWER = 3  # of the ratio of the farthest to the median, which widens the margin
FEW_SAMPLES = 32  # fewer show little of their tails, and widen it too
BATCH = 8  # samples whose median is no longer a matter of luck
FLATTER = 30.0  # times less variation than any training sample had
CONSTANT_TOLERANCE = 1e-3
BEYOND_LEVELS = 0.25  # of the gap between a mask's two levels, which has no tails
FORCE = "To predict all the same, pass --force, or force=True in Python"
ADVICE = f"Check its units. {FORCE}"


def describe_inputs(x: Tensor) -> list[dict[str, Any]]:
    """For each channel its values, and the least, median and greatest of each measure of its samples."""
    described = []
    for channel in x.flatten(2).unbind(1):
        values = _summarize(channel.flatten())
        measures = {name: _summarize(each[each > 0]) for name, each in _measure(channel, values[1]).items()}
        low, high = channel.aminmax()
        is_mask = bool(low < high and ((channel == low) | (channel == high)).all())
        described.append({"samples": len(x), "values": values, "is_mask": is_mask, **measures})
    return described


def check_inputs(x: Tensor, described: list[dict[str, Any]]) -> None:
    for number, (channel, seen) in enumerate(zip(x.flatten(2).unbind(1), described, strict=True)):
        name = "x" if len(described) == 1 else f"channel {number} of x"
        low, centre, high = seen["values"]
        measures = _measure(channel, centre)
        trained = f"the model was trained on values from {low:.6g} to {high:.6g}"
        is_far = _is_far(measures, seen)
        if seen["is_mask"]:
            is_far |= ((channel - channel.clamp(low, high)).abs() > BEYOND_LEVELS * (high - low)).any(1)
        if len(far := is_far.nonzero()):
            sample = channel[int(far[0])]
            more = f" So are {len(far) - 1} more samples." * (len(far) > 1)
            raise ValueError(
                f"{name} runs from {sample.min():.6g} to {sample.max():.6g} in sample {int(far[0])}, "
                f"which is far out of range: {trained}.{more} {ADVICE}"
            )
        least, median, _ = seen["variation"]
        most = float(measures["variation"].max())  # an input that is exactly flat is the same in any unit
        if 0 < most < least and most < least / max(FLATTER, _widening(median / least, seen)):
            raise ValueError(
                f"{name} varies by at most {most:.3g} within a sample, but by at least {least:.3g} in "
                f"training: {trained}. {ADVICE}"
            )


def _measure(channel: Tensor, centre: float) -> dict[str, Tensor]:
    """Each sample's farthest and median distance from the centre, without a background that lies on it."""
    distances = (channel - centre).abs_()
    peak = distances.amax(1)
    bulk = distances.masked_fill_(distances == 0, torch.nan).nanmedian(1).values.nan_to_num(0)
    measures = {"peak": peak, "bulk": bulk, "variation": channel.amax(1) - channel.amin(1)}
    return {name: each.double().clamp(max=torch.finfo(channel.dtype).max) for name, each in measures.items()}


def _summarize(values: Tensor) -> list[float]:
    return [float(values.min()), float(values.median()), float(values.max())] if len(values) else [0.0] * 3


def _is_far(measures: dict[str, Tensor], seen: dict[str, Any]) -> Tensor:
    (_, usual_peak, most_peak), (_, usual_bulk, most_bulk) = seen["peak"], seen["bulk"]
    if not most_peak:
        return measures["peak"] > CONSTANT_TOLERANCE * (abs(seen["values"][1]) or 1)
    far = measures["peak"] > MARGIN * most_peak * _widening(most_peak / usual_peak, seen)
    # A field of two levels has its bulk at either, so the bulk may always reach a usual peak.
    limit = MARGIN * max(most_bulk, usual_peak)
    far |= measures["bulk"] > max(
        MARGIN * most_bulk * _widening(most_bulk / usual_bulk, seen), 2 * usual_peak
    )
    if len(far) >= BATCH and measures["bulk"].median() > limit * _widening(1, seen):
        far |= measures["bulk"] > limit
    return far


def _widening(ratio: float, seen: dict[str, Any]) -> float:
    return min(ratio, 1e30) ** TAIL_POWER * max(1, FEW_SAMPLES / seen["samples"])
