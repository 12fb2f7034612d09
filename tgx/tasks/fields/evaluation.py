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

SAME_PROPORTIONS = 1.25  # the most that two axes of a grid may differ in how much finer they are
FEWEST_NODES = 4


class _OnAnyGrid(Module):
    def __init__(self, network: FieldNetwork, nodes: Nodes | None) -> None:
        super().__init__()
        self.network, self.nodes = network, nodes

    def forward(self, x: Tensor) -> Tensor:
        return at_resolution(self.network, x, self.nodes).view(len(x), -1, *x.shape[2:])


def run_network(
    network: FieldNetwork, x: Tensor, steps: int | None, nodes: Nodes | None = None, progress: bool = False
) -> Tensor:
    """``[samples, channels, *field]``, with the states of a rollout along the channels."""
    model: Module = _OnAnyGrid(network, nodes)
    return apply_in_chunks((Rollout(model, steps, steps) if steps else model).eval(), x, progress)


def check_domain(own: tuple[int, ...], given: tuple[int, ...], advice: str = "") -> None:
    """A grid of other proportions is more likely transposed, or another domain, than refined."""
    grids = [" × ".join(map(str, grid)) for grid in (given, own)]
    ratios = [new / old for new, old in zip(given, own, strict=False)]
    is_tiny = any(new != old and new < FEWEST_NODES for new, old in zip(given, own, strict=False))
    if len(given) != len(own) or is_tiny or max(ratios) > SAME_PROPORTIONS * min(ratios):
        raise ValueError(
            f"a grid of {grids[0]} is not a finer or coarser copy of the model's {grids[1]}{advice}"
        )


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
    return score(by_channel(prediction), by_channel(y)), score(by_channel(mean), by_channel(y))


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
