"""Run a trained network on raw fields, on its own grid or another and for one step or many."""

import torch
from torch import Tensor
from torch.nn import Module

from tgx._storage import StrPath
from tgx.datasets.fields.reading import Pairs
from tgx.models._parts.field_network import FieldNetwork
from tgx.models._parts.resolution import at_resolution
from tgx.tasks import outputs
from tgx.tasks.fields.fitting import apply_in_chunks
from tgx.tasks.fields.scores import Scores, relative_errors, score
from tgx.tasks.fields.settings import Nodes
from tgx.tasks.fields.trajectories import Rollout


class _OnAnyGrid(Module):
    """A rollout stays on the network's own grid, so that it is interpolated only once."""

    def __init__(self, network: FieldNetwork, steps: int | None, nodes: Nodes | None) -> None:
        super().__init__()
        self.network, self.nodes = network, nodes
        self.run = Rollout(network, steps, steps) if steps else network

    def forward(self, x: Tensor) -> Tensor:
        return at_resolution(self.network, x, self.nodes, self.run).view(len(x), -1, *x.shape[2:])


def run_network(
    network: FieldNetwork, x: Tensor, steps: int | None, nodes: Nodes | None = None, progress: bool = False
) -> Tensor:
    """``[samples, channels, *field]``, with the states of a rollout along the channels."""
    return apply_in_chunks(_OnAnyGrid(network, steps, nodes).eval(), x, progress)


def evaluate(
    network: FieldNetwork, pairs: Pairs, trained_y: Tensor | None = None, plot: StrPath | None = None
) -> tuple[Scores, Scores]:
    """The network's scores, and those of the mean of the training targets.

    Where these have another grid or other times, the mean is that of the targets themselves.
    """

    def by_channel(y: Tensor) -> Tensor:
        return y.unflatten(1, (-1, network.out_channels)).transpose(1, 2)

    x, y = pairs[:2]
    steps = y.size(1) // network.out_channels if network.arguments["residual"] else None
    check_finite(prediction := run_network(network, x.to(torch.result_type(x, y)), steps), steps)
    known = trained_y if trained_y is not None and trained_y.shape[1:] == y.shape[1:] else y
    mean = known.mean(0, dtype=torch.float64).expand_as(y)
    if plot is not None:
        _draw_median_sample(plot, by_channel(prediction), by_channel(y), pairs.pos)
    # A coefficient that stands still along a trajectory would flatter the score of all channels together.
    moves = (by_channel(y) != x[:, :, None]).transpose(0, 1).flatten(1).any(1) if steps else None
    counted = moves if moves is not None and moves.any() else slice(None)
    errors, baseline = (score(by_channel(each), by_channel(y), counted) for each in (prediction, mean))
    return errors, baseline


def _draw_median_sample(path: StrPath, prediction: Tensor, y: Tensor, pos: Tensor | None) -> None:
    """Of fields ``[samples, channels, times, *field]``. The last channel and time are often the hardest."""
    from tgx.plot import fields  # matplotlib is slow to load

    errors = relative_errors(prediction, y)
    median = int(errors.argsort()[len(errors) // 2])
    figure = fields(prediction[median, -1, -1], y[median, -1, -1], pos=pos)
    shown = f"; channel {y.size(1) - 1} shown" if y.size(1) > 1 else ""
    shown += f"; step {y.size(2)} shown" if y.size(2) > 1 else ""
    figure.suptitle(f"The median test sample: relative error {errors[median]:.2e}{shown}")
    outputs.write_figure(path, figure)


def check_finite(y: Tensor, steps: int | None) -> None:
    if len(bad := (~y.flatten(2).isfinite().all(2)).nonzero()):
        sample, channel = bad[0].tolist()
        when = f" from step {channel * steps // y.size(1) + 1} on" if steps else ""
        raise FloatingPointError(f"the model's output for sample {sample} is not finite{when}")
