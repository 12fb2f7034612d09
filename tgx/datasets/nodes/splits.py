"""Training, validation and test masks for node classification."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx._ops.devices import cpu_by_default

MASKS = ("train_mask", "val_mask", "test_mask")
_PAPER_SEEDS = (
    *(1941488137, 4198936517, 983997847, 4023022221, 4019585660),
    *(2108550661, 1648766618, 629014539, 3212139042, 2424918363),
)


@cpu_by_default
def split_masks(
    data: Data, split: Literal["public", "dense", "fixed"], run: int, seed: int = 0
) -> tuple[Tensor, Tensor, Tensor]:
    """Give one run's training, validation and test masks. Only labelled nodes (``y >= 0``) take part.

    For n nodes in C classes, the dense split trains on 0.6 n / C nodes of each class, validates on 0.2 n of
    the others, and tests on the rest. A smaller class goes into training whole, so these scores do not
    compare with those on fixed splits.

    Args:
        data: A graph with a class for each node in ``y``.
        split: ``"public"`` is the graph's single split. ``"fixed"`` is its split number ``run``; a single
            split serves every run. ``"dense"`` is the 60/20/20 of BernNet (He et al. 2021).
        run: The run's number, from 0.
        seed: Seeds the dense splits from run 10 on. Runs 0 to 9 always use the paper's seeds.

    Returns:
        Three boolean tensors of shape ``[num_nodes]``, on the device of ``y``.

    Raises:
        ValueError: The split is missing, a part is empty, or two parts share a node.
    """
    train, val, test = unchecked_masks(data, split, run, seed)
    if shared := int((val & test).sum()):
        raise ValueError(
            f"{shared} test nodes of the {split} split are also validation nodes, so the model would be "
            "chosen on the nodes that score it; give each part nodes of its own, "
            "or classify with the split 'random'"
        )
    return train, val, test


def unchecked_masks(data: Data, split: str, run: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """As ``split_masks``, but the validation and test nodes may overlap."""
    if split not in ("public", "dense", "fixed"):
        raise ValueError(f"unknown split {split!r}; choose from public, dense, fixed")
    if run < 0:
        raise ValueError(f"run must be 0 or more, not {run}")
    if data.y is None or not (data.y >= 0).any():
        raise ValueError("the graph has no labelled nodes to split; give it labels")
    if data.y.dim() != 1 or (data.y.is_floating_point() and data.y.frac().any()):
        raise ValueError("a split needs one class for each node, but y holds other targets")

    if split == "dense":
        masks = _dense_masks(data.y.cpu().numpy(), _dense_seed(run, seed))
        advice = "label more nodes, or give the graph its own masks and use the split 'fixed'"
    else:
        masks = _stored_masks(data, split, run)
        advice = "mend the masks or use the split 'dense'"
    train, val, test = (mask.to(data.y.device, torch.bool) & (data.y >= 0) for mask in masks)
    for part, mask in (("training", train), ("validation", val), ("test", test)):
        if not mask.any():
            raise ValueError(f"the {split} split has no labelled {part} nodes; {advice}")
    if shared := int((train & (val | test)).sum()):
        raise ValueError(f"the {split} split also scores {shared} of its training nodes; {advice}")
    return train, val, test


def _stored_masks(data: Data, split: str, run: int) -> list[Tensor]:
    name = getattr(data, "name", "the graph")
    if missing := [key for key in MASKS if key not in data]:
        raise ValueError(f"{name} has no {split} split (no {', '.join(missing)}); use the split 'dense'")
    for key in MASKS:
        if data[key].shape[:1] != data.y.shape:
            raise ValueError(
                f"{key} needs a flag for each of {len(data.y)} nodes, got {list(data[key].shape)}"
            )
    masks = [data[key].reshape(len(data.y), -1) for key in MASKS]
    # One part may be shared by all splits, as the test nodes of WikiCS are.
    count = min((mask.size(1) for mask in masks if mask.size(1) != 1), default=1)
    if count != 1 and split == "public":
        raise ValueError(f"{name} has {count} splits and no public one; use the split 'fixed' or 'dense'")
    if count != 1 and run >= count:
        raise ValueError(f"{name} has {count} fixed splits; use at most {count} runs, or the split 'dense'")
    return [mask[:, run if mask.size(1) > 1 else 0] for mask in masks]


def _dense_seed(run: int, seed: int) -> int:
    if run < len(_PAPER_SEEDS):
        return _PAPER_SEEDS[run]
    return int(np.random.SeedSequence([seed % 2**64, run]).generate_state(1)[0])


def _dense_masks(y: np.ndarray, seed: int) -> list[Tensor]:
    """Draw in the authors' order, so that their seeds give their splits."""
    random = np.random.RandomState(seed)
    labelled = np.flatnonzero(y >= 0)
    _, sizes = np.unique(y[labelled], return_counts=True)
    per_class = round(0.6 * len(labelled) / len(sizes))
    train, val = np.zeros((2, len(y)), dtype=bool)
    for members in np.split(labelled[y[labelled].argsort(kind="stable")], sizes.cumsum()[:-1]):
        train[members if len(members) < per_class else random.choice(members, per_class, replace=False)] = (
            True
        )
    rest = labelled[~train[labelled]]
    val[random.choice(rest, min(round(0.2 * len(labelled)), len(rest)), replace=False)] = True
    return [torch.from_numpy(mask) for mask in (train, val, ~(train | val))]
