"""Samples that are copies of each other, and a split that keeps them together."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from torch import Tensor

from tgx.tasks.fields.samples import moments, split_samples

SKETCH_SIZE = 16  # random projections of a sample, which keep its distances to the others roughly
CLOSE = 0.02  # of a sample's size. A copy that was rounded or jittered is no farther from its original
SAME_OUTLINE = 1e-5  # of its size. Unrelated samples have similar outlines, so this allows only for rounding
FEWEST_OUTLINES = 30  # with fewer, the data is a family of shifts or amplitudes, and those are to be learned
BLOCK_VALUES = 2**22


def find_originals(x: Tensor, y: Tensor) -> Tensor:
    """For each sample, the index of the one that it is a copy of, or else its own.

    Equal inputs make a copy, even if noise sets the targets apart. Only where there are too few different
    inputs to split do the targets count too. A pair that is another one shifted, mirrored or scaled is a copy
    as well.
    """
    if not moments(y)[1].any():  # a constant target gives nothing away
        return torch.arange(len(x))
    originals = _group(sketches := _sketch(x), _close)
    if len(originals.unique()) < 3:
        originals = _group(np.hstack([sketches, _sketch(y)]), _close)
    different, place = originals.unique(return_inverse=True)
    outlines = np.hstack([_sketch(_outlines(fields[different])) for fields in (x, y)])
    alike = _group(outlines, lambda points: SAME_OUTLINE * np.linalg.norm(points, axis=1))
    return different[alike][place] if len(alike.unique()) >= FEWEST_OUTLINES else originals


def split_originals(originals: Tensor, seed: int, tests: bool = True) -> list[Tensor]:
    """The training samples with their copies, then the validation and the test samples without theirs.

    Without ``tests``, those samples train too.
    """
    different = originals.unique()
    if len(different) < 3 <= len(originals):
        raise ValueError(
            f"training needs at least 3 different samples, to validate and test as well, but these "
            f"{len(originals)} are copies of {len(different)}"
        )
    train, validation, test = (different[part] for part in split_samples(len(different), seed))
    if not tests:
        train, test = torch.cat([train, test]), test[:0]
    is_copy = originals != torch.arange(len(originals))
    return [torch.cat([train, (is_copy & torch.isin(originals, train)).nonzero()[:, 0]]), validation, test]


def _outlines(fields: Tensor) -> Tensor:
    """What no shift, reflection, transposition or scale changes: the sorted sizes of the blurred values."""
    outlines = torch.empty(fields.flatten(2).shape)
    for block in torch.arange(len(fields)).split(max(1, BLOCK_VALUES // fields[0].numel())):
        values = fields[block].double().numpy()
        # Without the blur, all masks of one area would be alike.
        values = gaussian_filter(values, 1.5, mode="wrap", axes=range(2, fields.dim()))
        values = values.reshape(*values.shape[:2], -1)
        sizes = np.sort(abs(values - values.mean(2, keepdims=True)))
        outlines[block] = torch.from_numpy(sizes / sizes.sum((1, 2), keepdims=True).clip(1e-300)).float()
    return outlines


def _sketch(fields: Tensor) -> np.ndarray:
    generator, sketches = np.random.default_rng(0), np.zeros((len(fields), SKETCH_SIZE))
    for channel, spread in zip(fields.flatten(2).unbind(1), moments(fields)[1], strict=True):
        if not spread:
            continue
        centre = float(channel[:, :: channel.size(1) // 64 + 1].median())  # no wild value moves this one
        for block in channel.split(max(1, BLOCK_VALUES // max(len(fields), SKETCH_SIZE)), 1):
            directions = generator.standard_normal((block.size(1), SKETCH_SIZE)) / float(spread)
            sketches += (block.double().numpy() - centre) @ directions
    return sketches.astype(np.float32).astype(np.float64)  # a product may round equal rows differently


def _close(points: np.ndarray) -> np.ndarray:
    typical = np.median(np.linalg.norm(points - np.median(points, 0), axis=1))
    return CLOSE * np.minimum(np.linalg.norm(points, axis=1), typical)


def _group(sketches: np.ndarray, radii_of: Callable[[np.ndarray], np.ndarray]) -> Tensor:
    """An original takes the samples close to it. They take no more, or a dense family would be one."""
    points, firsts, point_of = np.unique(sketches, axis=0, return_index=True, return_inverse=True)
    radii, tree, originals = radii_of(points), KDTree(points), np.full(len(points), -1)
    nearest = tree.query(points, [2], distance_upper_bound=radii.max())[0][:, 0]
    crowded = np.flatnonzero(nearest <= radii)
    for point in crowded[firsts[crowded].argsort()]:
        if originals[point] < 0:
            close = np.array(tree.query_ball_point(points[point], radii[point]))
            originals[close[originals[close] < 0]] = firsts[point]
    return torch.from_numpy(np.where(originals < 0, firsts, originals)[point_of.ravel()])
