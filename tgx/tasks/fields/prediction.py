"""Apply a trained multiscale network to raw fields."""

import io
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgx._checks import check_choice, check_count, check_limit
from tgx._ops.devices import cpu_by_default, float64_device
from tgx._progress import tell
from tgx._storage import StrPath, write_atomically
from tgx.datasets.fields.axes import Layout
from tgx.datasets.fields.reading import read_inputs, read_positions
from tgx.models._parts.field_network import FieldNetwork
from tgx.models._parts.files import own_copy
from tgx.models._parts.resolution import check_domain
from tgx.tasks import outputs
from tgx.tasks.fields.evaluation import check_finite, run_network
from tgx.tasks.fields.input_range import FORCE, check_inputs
from tgx.tasks.fields.positions import match_positions
from tgx.tasks.fields.settings import Nodes
from tgx.tasks.runtime import Device, choose_device

COARSEST_ROUNDING = 0.01  # of an input's spread


@cpu_by_default
def predict_operator(
    model: FieldNetwork | StrPath,
    x: Any,
    *,
    pos: Any = None,
    out: StrPath | None = None,
    steps: int | None = None,
    plot: StrPath | None = None,
    key: str | None = None,
    channels_last: bool | None = None,
    subsample: int = 1,
    nodes: Nodes | None = None,
    force: bool = False,
    device: Device = None,
    progress: bool = True,
) -> Tensor:
    """Map raw input fields to raw output fields, which are returned on the CPU.

    They are float32, or float64 if the model is or its training targets needed it.

    Args:
        model: A model, which is left as it is, or the path of its file.
        x: A batch or a single field: an array, a tensor, an ``.npy``, or a file as for training. A grid may
            be finer or coarser than the model's, over the same domain.
        pos: For a model on scattered points, the points of ``x`` in any order. The result is in that order
            too. By default the file's ``pos``, or else the order of the training data.
        out: An ``.npy`` file to write the result to.
        steps: Feed the output back in so many times, which gives ``[samples, steps, ...]`` without ``x``.
        plot: A ``.gif`` file to animate the first sample's steps in.
        key: The name of the inputs in the file, by default x or the name in training.
        channels_last: The channels come after the grid, in ``x`` and the result. By default as in training.
        subsample: Keep every so many nodes of each axis.
        nodes: On another grid, where node i of n lies: ``"ends"`` for i / (n - 1), ``"start"`` for i / n, or
            ``"centres"`` for (i + ½) / n. By default the two grids' sizes and the training data decide.
        force: Predict even for inputs far outside those that the model was trained on.
        device: By default CUDA, where present.
        progress: Whether to show progress on stderr.
    """
    device = choose_device(device)
    check_count("steps", steps, 1, 10**6, optional=True)
    check_choice("nodes", nodes, Nodes)
    outputs.check_outputs([out, plot], [model, x])
    outputs.check_suffix(out, "the output", ".npy")
    outputs.check_suffix(plot, "an animation", ".gif")
    network = own_copy(model, FieldNetwork, "an MNN or a MultiscaleOperator from tgx operator train")
    notes, scattered = network.trained_on or {}, network.tree.boundary is None
    _check_request(network, pos, steps, plot, subsample)
    dtype, wide = next(network.parameters()).dtype, notes.get("float64", [])
    double = dtype == torch.float64 or bool(wide)
    channels_last = notes.get("channels_last", False) if channels_last is None else channels_last
    layout, field = Layout(x=key, channels_last=channels_last, subsample=subsample), network.tree.field_shape
    batch, single, came_with_axis, stored_pos = read_inputs(
        x, network.in_channels, field, double, scattered, layout, notes.get("x")
    )
    check_limit("the output", batch.numel() * (steps or 1), "values in one array")
    pos = stored_pos if pos is None else read_positions(pos)
    rows = None if pos is None else match_positions(network.tree.points.cpu(), pos, batch)
    if not force:
        check_domain(field, tuple(batch.shape[2:]), f". {FORCE}")
    if notes and not force:
        check_inputs(batch.flatten(2), notes["inputs"])
        if "x" in wide and batch.dtype == torch.float32:
            _check_digits(network)
    if progress and batch.shape[2:] != field:
        tell(f"taking the grid {list(batch.shape[2:])} to cover the same domain as the model's {list(field)}")

    ordered = (batch if rows is None else batch[..., rows]).to(torch.float64 if double else dtype)
    device = float64_device(device) if double else device
    y = run_network(network.to(device), ordered, steps, nodes, progress)
    y = y.to(torch.float64 if dtype == torch.float64 or "y" in wide else torch.float32)
    check_finite(y, steps)
    y = y.unflatten(1, (-1, network.out_channels))
    if plot is not None:
        from tgx.plot.animation import animate  # matplotlib is slow to load

        states = torch.cat([ordered[:1, 0], y[0, :, 0]])
        write_atomically(plot, animate(states, network.tree.points if scattered else None))
    y = y if rows is None else y[..., rows.argsort()]
    has_axis = came_with_axis if network.channel_axis is None else network.channel_axis
    y = (
        y.squeeze(2)
        if network.out_channels == 1 and not has_axis
        else y.movedim(2, -1 if channels_last else 2)
    )
    y = (y if steps else y[:, 0])[0 if single else slice(None)].contiguous()
    if out is not None:
        np.save(content := io.BytesIO(), y.numpy())
        write_atomically(out, content.getvalue())
    return y


def _check_request(network: FieldNetwork, pos: Any, steps: int | None, plot: Any, subsample: int) -> None:
    scattered = network.tree.boundary is None
    if pos is not None and not scattered:
        raise ValueError("pos is for a model on scattered points, but this one is on a grid")
    if subsample != 1 and scattered:
        raise ValueError("subsample is for grids, but this model is on scattered points")
    if plot is not None and steps is None:
        raise ValueError("plot animates a rollout: give steps too")
    if steps and network.in_channels != network.out_channels:
        raise ValueError(
            f"steps feeds the output back in, but the model takes {network.in_channels} channels and gives "
            f"{network.out_channels}: train it on trajectories"
        )


def _check_digits(network: FieldNetwork) -> None:
    steps = torch.finfo(torch.float32).eps * network.x_mean.abs()
    if len(coarse := (steps > COARSEST_ROUNDING * network.x_std).nonzero()):
        channel = int(coarse[0])
        raise ValueError(
            f"x is float32, which is too coarse for channel {channel}: in training it varied by only "
            f"{network.x_std[channel]:.3g} around {network.x_mean[channel]:.6g}. Keep it in float64. {FORCE}"
        )
