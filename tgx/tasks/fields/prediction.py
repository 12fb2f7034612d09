"""Apply a trained multiscale network to raw fields."""

import io
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgx._ops.devices import cpu_by_default, float64_device
from tgx._storage import StrPath, write_atomically
from tgx.datasets.fields.reading import read_inputs, read_positions
from tgx.models import MNN
from tgx.models._parts.files import own_copy
from tgx.tasks import outputs
from tgx.tasks.fields.fitting import apply_in_chunks
from tgx.tasks.fields.input_range import FORCE, check_inputs
from tgx.tasks.fields.positions import match_positions
from tgx.tasks.runtime import Device, choose_device

COARSEST_ROUNDING = 0.01  # of an input's spread


@cpu_by_default
def predict_operator(
    model: MNN | StrPath,
    x: Any,
    *,
    pos: Any = None,
    out: StrPath | None = None,
    force: bool = False,
    device: Device = None,
    progress: bool = True,
) -> Tensor:
    """Map raw input fields to raw output fields, which are returned on the CPU.

    They are float32, or float64 if the model is or its training targets needed it.

    Args:
        model: A model, which is left as it is, or the path of its file.
        x: A batch or a single field: an array, a tensor, an ``.npy``, or an ``.npz`` or ``.pt`` with ``x``.
        pos: For a model on scattered points, the points of ``x`` in any order. The result is in that order
            too. By default the file's ``pos``, or else the order of the training data.
        out: An ``.npy`` file to write the result to.
        force: Predict even for inputs far outside those that the model was trained on.
        device: By default CUDA, where present.
        progress: Whether to show progress on stderr.
    """
    device = choose_device(device)
    outputs.check_outputs([out], [model, x])
    outputs.check_suffix(out, "the output", ".npy")
    network = own_copy(model, MNN, "an MNN from tgx operator train")
    scattered = network.tree.boundary is None
    if pos is not None and not scattered:
        raise ValueError("pos is for a model on scattered points, but this one is on a grid")
    dtype = next(network.parameters()).dtype
    wide = network.trained_on["float64"] if network.trained_on else []
    double = dtype == torch.float64 or bool(wide)
    batch, single, stored_pos = read_inputs(
        x, network.in_channels, network.tree.field_shape, double, scattered
    )
    pos = stored_pos if pos is None else read_positions(pos)
    rows = None if pos is None else match_positions(network.tree.points.cpu(), pos, batch)
    if network.trained_on and not force:
        check_inputs(batch.view(len(batch), network.in_channels, -1), network.trained_on["inputs"])
        if "x" in wide and batch.dtype == torch.float32:
            _check_digits(network)

    ordered = batch if rows is None else batch[..., rows]
    device = float64_device(device) if double else device
    y = apply_in_chunks(network.eval().to(device), ordered.to(torch.float64 if double else dtype), progress)
    y = y.to(torch.float64 if dtype == torch.float64 or "y" in wide else torch.float32)
    y = y if rows is None else y[..., rows.argsort()]
    if len(bad := (~y.flatten(1).isfinite().all(1)).nonzero()):
        raise FloatingPointError(f"the model's output for sample {int(bad[0])} is not finite")
    y = y[0] if single else y
    if out is not None:
        np.save(content := io.BytesIO(), y.numpy())
        write_atomically(out, content.getvalue())
    return y


def _check_digits(network: MNN) -> None:
    steps = torch.finfo(torch.float32).eps * network.x_mean.abs()
    if len(coarse := (steps > COARSEST_ROUNDING * network.x_std).nonzero()):
        channel = int(coarse[0])
        raise ValueError(
            f"x is float32, which is too coarse for channel {channel}: in training it varied by only "
            f"{network.x_std[channel]:.3g} around {network.x_mean[channel]:.6g}. Keep it in float64. {FORCE}"
        )
