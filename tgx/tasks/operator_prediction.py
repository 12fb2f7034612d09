"""Apply a trained multiscale network to raw fields."""

import os
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tgx._storage import StrPath
from tgx.datasets.fields import read_inputs
from tgx.models import MNN, load
from tgx.tasks import outputs
from tgx.tasks.field_training import apply_in_chunks
from tgx.tasks.runtime import Device, choose_device


def predict_operator(
    model: MNN | StrPath, x: Any, *, out: StrPath | None = None, device: Device = None, progress: bool = True
) -> Tensor:
    """Map raw input fields to raw output fields, which are returned on the CPU.

    Args:
        model: A model, which is left as it is, or the path of its file.
        x: A batch or a single field: an array, a tensor, an ``.npy``, or an ``.npz`` or ``.pt`` with ``x``.
        out: An ``.npy`` file to write the result to.
        device: By default CUDA, where present.
        progress: Whether to show a progress bar, if stderr is a terminal.
    """
    device = choose_device(device)
    files = [os.path.expanduser(each) for each in (model, x) if isinstance(each, str | os.PathLike)]
    outputs.check_outputs([out], files)
    if out is not None and Path(out).suffix.lower() != ".npy":
        raise ValueError(f"cannot write {out}: the output's name ends in .npy")
    network = load(model) if isinstance(model, str | os.PathLike) else deepcopy(model)
    if not isinstance(network, MNN):
        source = f"{model} holds" if isinstance(model, str | os.PathLike) else "the model is"
        raise ValueError(f"{source} a {type(network).__name__}, not an MNN from tgx operator train")
    dtype = next(network.parameters()).dtype
    batch, single = read_inputs(x, network.in_channels, network.tree.field_shape, dtype == torch.float64)
    y = apply_in_chunks(network.eval().to(device), batch.to(dtype), progress).to(batch.dtype)
    if len(bad := (~y.flatten(1).isfinite().all(1)).nonzero()):
        raise FloatingPointError(f"the model's output for sample {int(bad[0])} is not finite")
    y = y[0] if single else y
    if out is not None:
        outputs.write_array(out, y)
    return y
