"""The nodes that each run trains, validates and tests on."""

from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx.datasets import split_masks
from tgx.tasks.arguments import check_choice
from tgx.tasks.settings import Split


def default_split(data: Data) -> Split:
    if "train_mask" not in data:
        return "random"  # not "dense", which never tests a small class
    return "public" if data.train_mask.dim() == 1 else "fixed"


def split_nodes(data: Data, y: Tensor, split: Any, run: int, seed: int) -> list[Tensor]:
    """The indices of the labelled training, validation and test nodes."""
    check_choice("split", split, Split)
    if split == "random":
        return _stratified(y.numpy(), np.random.default_rng([seed, run]))
    masks = split_masks(copy(data).update({"y": y}), split, run, seed)
    return [mask.nonzero().flatten() for mask in masks]


def _stratified(y: np.ndarray, random: np.random.Generator) -> list[Tensor]:
    """60/20/20 within each class; one of fewer than 3 nodes is only trained on."""
    part = np.where(y >= 0, 0, -1)
    for label in np.unique(y[y >= 0]):
        members = random.permutation(np.flatnonzero(y == label))
        held = round(0.2 * len(members))
        part[members[:held]], part[members[held : 2 * held]] = 1, 2
    if not (part == 2).any():
        raise ValueError("the random split needs a class with at least 3 labelled nodes")
    return [torch.from_numpy(np.flatnonzero(part == index)) for index in range(3)]
