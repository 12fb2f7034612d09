"""Find a model's scattered points among the same points in another order."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

TOLERANCE = 1e-3  # of the cloud's extent, for coordinates that went through a text file


def match_positions(points: Tensor, pos: Tensor, x: Tensor) -> Tensor | None:
    """For each of the model's ``points`` its row in ``pos``, or None if the order is the model's own.

    Points at one place cannot be told apart. They keep their order, and must have equal values in ``x``.
    """
    advice = "To take x in the order of the model's points, leave out pos"
    if pos.shape != points.shape:
        raise ValueError(
            f"pos has the shape {list(pos.shape)}, but the model's is {list(points.shape)}. {advice}"
        )
    places, place_of_point = np.unique(points.numpy(), axis=0, return_inverse=True)
    distance, place_of_row = KDTree(places).query(pos.numpy())
    rounding = 2 * np.finfo(np.float32).eps * np.abs(places).max()
    if len(stray := np.flatnonzero(distance > max(TOLERANCE * np.ptp(places, axis=0).max(), rounding))):
        raise ValueError(
            f"point {stray[0]} of pos, {pos[stray[0]].tolist()}, is none of the points that the model was "
            f"trained on: the nearest is {distance[stray[0]]:.3g} away. {advice}"
        )
    place_of_point = place_of_point.ravel()
    if np.array_equal(place_of_row, place_of_point):
        return None
    rows, own = place_of_row.argsort(kind="stable"), place_of_point.argsort(kind="stable")
    if not np.array_equal(place_of_row[rows], place_of_point[own]):
        if torch.equal(pos.float(), points.float()):  # too coarse to find the points, but it fits their order
            return None
        raise ValueError(
            f"pos repeats some of the model's points and lacks others, or has too few digits. {advice}"
        )
    for tie in np.flatnonzero(np.diff(place_of_row[rows]) == 0):
        first, second = rows[tie : tie + 2]
        if not torch.allclose(x[..., first], x[..., second], atol=0):
            raise ValueError(
                f"pos is in another order than the model's points, and points {first} and {second} cannot be "
                "told apart: they lie at one place, but differ in x. Keep the order of the training data"
            )
    return torch.from_numpy(rows[own.argsort()])
