"""A maximal matching, found in a few vectorised rounds."""

import torch
from torch import Tensor

GREEDY_ROUNDS = 16


def match(pairs: Tensor, score: Tensor, label: Tensor) -> Tensor:
    """Each node's mate, or the node itself if it has none.

    A round takes every pair that comes first at both its ends, which is what a sequential greedy pass would
    take. Scores that fall along a path would need a round for each pair, so those left after
    ``GREEDY_ROUNDS`` go in a pseudo-random order, which ends in O(log n) rounds.

    Args:
        pairs: ``[2, pairs]``, distinct and without loops.
        score: ``[pairs]``, the higher the better.
        label: ``[nodes]`` integers below 2³², whose hash breaks ties.
    """
    shuffle = _hash(_hash(label)[pairs[0]] ^ label[pairs[1]]).argsort(stable=True)
    pairs, score = pairs[:, shuffle], score[shuffle]
    mate = torch.arange(len(label), device=label.device)
    taken = torch.zeros_like(mate, dtype=torch.bool)
    best_first = pairs[:, score.argsort(descending=True, stable=True)]
    for _ in range(GREEDY_ROUNDS):
        if best_first.numel():
            best_first = _take_leading(best_first, mate, taken)
    pairs = _free(pairs, taken)
    while pairs.numel():
        pairs = _take_leading(pairs, mate, taken)
    return mate


def _take_leading(pairs: Tensor, mate: Tensor, taken: Tensor) -> Tensor:
    """Match the pairs that come first at both their ends, and return those that are still free."""
    place = torch.arange(pairs.size(1), device=pairs.device)
    first = torch.full_like(mate, len(place)).scatter_reduce_(0, pairs.flatten(), place.repeat(2), "amin")
    leading = pairs[:, (first[pairs[0]] == place) & (first[pairs[1]] == place)]
    mate[leading] = leading.flip(0)
    taken[leading] = True
    return _free(pairs, taken)


def _free(pairs: Tensor, taken: Tensor) -> Tensor:
    return pairs[:, ~(taken[pairs[0]] | taken[pairs[1]])]


def _hash(value: Tensor) -> Tensor:
    """Scramble 32 bits. The products stay below 2⁶³, so every device agrees."""
    for factor in 0x3C6EF373, 0x5851F42D, 0x2545F491:
        value = ((value ^ (value >> 16)) + 1) * factor & 0xFFFFFFFF
    return value ^ (value >> 16)
