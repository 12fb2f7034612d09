"""The nodes that each run trains, validates and tests on."""

import warnings
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx._checks import check_choice
from tgx.datasets.nodes.splits import MASKS, split_masks, unchecked_masks
from tgx.tasks.nodes.settings import Split


@dataclass(frozen=True)
class Splits:
    """Each run's nodes, drawn when they are asked for. A split that would fail a later run fails here."""

    data: Data
    y: Tensor
    split: Split
    runs: int
    seed: int
    guarded: bool

    def __post_init__(self) -> None:
        stored = [self.data[key].numel() // len(self.y) for key in MASKS if key in self.data]
        checked = max(stored, default=0) + 1 if self.split == "fixed" else 1  # other splits' runs are alike
        for _, val, test in islice(self, checked):
            if not self.guarded and torch.isin(val, test).any():
                warnings.warn("test nodes are also validation nodes, so the score is too kind", stacklevel=1)

    def __getitem__(self, run: int) -> list[Tensor]:
        return split_nodes(self.data, self.y, self.split, run, self.seed, self.guarded)

    def __iter__(self) -> Iterator[list[Tensor]]:
        return (self[run] for run in range(self.runs))


def default_split(data: Data) -> Split:
    if not (masks := [data[key] for key in MASKS if key in data]):
        return "random"  # not "dense", which never tests a small class
    return "public" if all(mask.dim() == 1 for mask in masks) else "fixed"


def split_nodes(data: Data, y: Tensor, split: Any, run: int, seed: int, guarded: bool = True) -> list[Tensor]:
    """The indices of the labelled training, validation and test nodes. If ``guarded``, none is in two."""
    check_choice("split", split, Split)
    if split == "random":
        return _stratified(y.numpy(), np.random.default_rng([seed, run]))
    data = copy(data).update({"y": y})
    if (
        "val_mask" in data
        and "train_mask" in data
        and data.train_mask.shape == y.shape
        and not data.val_mask.any()
    ):
        # A table whose split column has only "train" and "test" lends a fifth of the first to validation.
        train = (data.train_mask.cpu().bool() & (y >= 0)).nonzero().flatten()
        held = np.random.default_rng([seed, run]).permutation(train)[: -(-len(train) // 5)]
        data.val_mask = torch.from_numpy(np.isin(np.arange(len(y)), held))
        data.train_mask = data.train_mask.cpu().bool() & ~data.val_mask
    masks = (split_masks if guarded else unchecked_masks)(data, split, run, seed)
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
