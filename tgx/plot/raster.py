"""Shaded pictures of triangles, from a depth buffer in NumPy: no display and no OpenGL."""

import numpy as np
import torch
from torch import Tensor

from tgx.mesh.surface import face_normals, vertex_normals, wind_consistently

PIXELS_AT_ONCE = 2**21
LIGHT = np.array([-0.35, 0.5, 0.8]) / np.linalg.norm([-0.35, 0.5, 0.8])
AMBIENT, DIFFUSE, GLOSS = 0.42, 0.62, 0.14
CREASE = 0.6  # a triangle whose normal has a smaller cosine with a corner's is shaded flat there


def render(pos: Tensor, face: Tensor, colors: Tensor, height: int, width: int) -> np.ndarray:
    """``[height, width, 4]`` RGBA, bottom row first, of clean faces in pixel units, seen from +z."""
    face = wind_consistently(pos, face)
    flat = torch.nn.functional.normalize(face_normals(pos, face), dim=1)[:, None]
    smooth = vertex_normals(pos, face)[face.T]
    normals = smooth.where((smooth * flat).sum(2, keepdim=True) > CREASE, flat)
    normals = normals * flat[..., 2:].sign()  # both sides of a sheet are lit
    pixel, triangle, weights = _visible(pos[face.T].numpy(), height, width)

    color = np.einsum("pc,pcd->pd", weights, colors[face.T].numpy()[triangle])
    normal = np.einsum("pc,pcd->pd", weights, normals.numpy()[triangle])
    light = (normal @ LIGHT / np.linalg.norm(normal, axis=1).clip(1e-12)).clip(0)[:, None]
    image = np.zeros((height * width, 4), dtype=np.float32)
    image[pixel, :3] = (color * (AMBIENT + DIFFUSE * light) + GLOSS * light**24).clip(0, 1)
    image[pixel, 3] = 1
    return image.reshape(height, width, 4)


def _visible(corners: np.ndarray, height: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The covered pixels, each with its nearest triangle and its barycentric weights in that."""
    x, y, z = corners.transpose(2, 0, 1)
    x1, x2, y1, y2 = (np.roll(values, -shift, 1) for values in (x, y) for shift in (1, 2))
    twice_area = (x1 - x)[:, 0] * (y2 - y)[:, 0] - (x2 - x)[:, 0] * (y1 - y)[:, 0]
    drawn = np.flatnonzero(abs(twice_area) > 1e-9)
    # A corner's weight at (x, y) is a x + b y + c.
    a, b, c = np.stack([y1 - y2, x2 - x1, x1 * y2 - x2 * y1])[:, drawn] / twice_area[drawn, None]
    x, y, z = x[drawn], y[drawn], z[drawn]

    depth, nearest = np.full(height * width, -np.inf), np.full(height * width, -1)
    group = ((np.ptp(x, axis=1) + 4) * (np.ptp(y, axis=1) + 1)).cumsum() // PIXELS_AT_ONCE
    for chunk in np.split(np.arange(len(drawn)), np.flatnonzero(np.diff(group)) + 1):
        owner, row = _integers_between(y[chunk].min(1), y[chunk].max(1), height)
        triangle = chunk[owner]
        slope, offset = a[triangle], b[triangle] * row[:, None] + c[triangle]
        crossing = -offset / np.where(slope == 0, 1, slope)
        left = np.where(slope > 0, crossing, -np.inf).max(1)
        span, column = _integers_between(left, np.where(slope < 0, crossing, np.inf).min(1), width)
        level = (slope * z[triangle]).sum(1)[span] * column + (offset * z[triangle]).sum(1)[span]
        pixel = row[span] * width + column
        np.maximum.at(depth, pixel, level)
        wins = level == depth[pixel]
        nearest[pixel[wins]] = triangle[span[wins]]
    pixel = np.flatnonzero(nearest >= 0)
    triangle, (row, column) = nearest[pixel], np.divmod(pixel[:, None], width)
    return pixel, drawn[triangle], a[triangle] * column + b[triangle] * row + c[triangle]


def _integers_between(low: np.ndarray, high: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The integers of 0 to ``size`` - 1 in each interval, each after the number of its interval."""
    first = np.ceil(low - 1e-6).clip(0, size).astype(int)  # the slack closes cracks between triangles
    counts = (np.floor(high + 1e-6).clip(-1, size - 1).astype(int) + 1 - first).clip(0)
    interval = np.repeat(np.arange(len(first)), counts)
    return interval, np.arange(len(interval)) + (first + counts - counts.cumsum())[interval]
