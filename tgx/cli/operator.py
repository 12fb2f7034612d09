from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import tyro

from tgx import tasks
from tgx.cli.command import Command, Report, Training, new_model_name, values_of, written
from tgx.cli.launch import rank_count
from tgx.tasks.budget import budget_of
from tgx.tasks.fields.settings import Boundary, Nodes, OperatorSettings, Problem, Recipe

if TYPE_CHECKING:
    from tgx.tasks.fields.training import TrainedOperator


@dataclass(frozen=True, kw_only=True)
class Train(Training):
    """Train a multiscale network on a built-in problem or on your own pairs of fields."""

    problem: Problem | None = None
    """A Schrödinger ground state or a Kohn-Sham density from its potential, or Darcy flow."""
    data: Path | None = None
    """Your own fields: an .npz, .pt, .mat or HDF5 file with x and y, and with pos for scattered points."""
    test: Path | None = None
    """Score on this file, which may have another resolution. By default a tenth of --data is held out."""
    x: Annotated[str | None, tyro.conf.arg(metavar="KEY")] = None
    """The name of the inputs in the file. a,b joins arrays as channels, and a * stacks them as samples."""
    y: Annotated[str | None, tyro.conf.arg(metavar="KEY")] = None
    """The name of the targets, or of the trajectories."""
    channels_last: tyro.conf.FlagCreatePairsOff[bool] = False
    """The channels come after the grid."""
    subsample: int = 1
    """Keep every so many nodes of each axis."""
    trajectories: tyro.conf.FlagCreatePairsOff[bool] = False
    """Read [samples, time, ...], and learn one step in time."""
    time_last: tyro.conf.FlagCreatePairsOff[bool] = False
    """The time is the trajectories' last axis instead."""
    out: Path | None = None
    """Write the model here. By default under a new name in the working folder."""
    minutes: float | None = None
    """The training time. By default 10."""
    steps: int | None = None
    """Train for this many steps instead, so that the run can be repeated."""
    recipe: Recipe | None = None
    """The network and its settings: deep by default, but the tuned MNN for nlse, ks or an MNN's flag."""
    boundary: Boundary | None = None
    """What lies beyond the grid: zero is for walls. By default the training samples decide."""
    dim: Literal[1, 2, 3] | None = None
    """How many axes of --data are the grid. By default the shapes decide."""
    points: int | None = None
    """Keep this many random points of the grid, and treat them as scattered."""
    samples: int | None = None
    """How many to generate of --problem. By default 20000 in 1D, 4000 in 2D and 1000 of darcy2d."""
    resolution: int | None = None
    """The nodes along an axis of darcy2d. By default 85."""
    root: Path = Path("data")
    """The folder that generated samples are kept in."""
    plot: Path | None = None
    """Draw a test prediction beside the truth in this .png, .pdf or .svg file."""
    settings: tyro.conf.OmitArgPrefixes[OperatorSettings] = field(default_factory=OperatorSettings)

    def run(self) -> Report:
        if (self.problem is None) == (self.data is None):
            raise ValueError("give either --problem NAME or --data FILE")
        budget_of(self.minutes, self.steps)
        self.settings.check()
        out = self.out or new_model_name("operator")
        options = self.options("settings", "out") | self.settings.given()
        result = tasks.train_operator(**options, out=out, distributed=rank_count() > 1)
        lines = [*self._describe(result), *written(model=out, plot=self.plot)]
        job = {"problem": self.problem, "out": str(out), "seed": self.seed}
        return Report(lines, job | {"ranks": rank_count()} | values_of(result))

    def _describe(self, result: "TrainedOperator") -> Iterator[str]:
        if result.axes:
            yield f"Read {result.axes}"
        size = f"{type(result.model).__name__} with {result.parameters:,} parameters"
        yield f"{size}, {result.steps:,} steps in {result.seconds:.1f} s"
        if result.symmetries and "augment" not in result.settings:
            yield f"Validation confirmed these symmetries: {', '.join(result.symmetries)}"
        if self.data is not None and self.boundary is None and result.boundary is not None:
            kind = "zero, for walls" if result.boundary == "zero" else "periodic"
            yield f"Chose the boundary {kind} (--boundary overrides it)"
        if result.copies:
            yield f"{result.copies:,} samples are copies, and stayed on their originals' side of the split"
        yield (
            f"Relative error {result.relative_error:.2e} on the test samples "
            f"({result.validation_error:.2e} on the validation samples); "
            f"predicting the mean gives {result.baseline_error:.2e}"
        )
        if len(result.channel_errors) > 1:
            for number, error in enumerate(result.channel_errors):
                baseline = result.channel_baseline_errors[number]
                yield f"  channel {number}: {error:.2e}; predicting the mean gives {baseline:.2e}"


@dataclass(frozen=True, kw_only=True)
class Predict(Command):
    """Apply a trained network to raw fields."""

    model: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="MODEL")]
    """A file from tgx operator train."""
    input: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="INPUT")]
    """A batch or a single field: an .npy, or a file as for training. A grid may have any resolution."""
    out: Path
    """Write the output fields to this .npy file."""
    steps: int | None = None
    """Feed the output back in so many times, and write every step."""
    plot: Path | None = None
    """Animate the first sample's steps in this .gif file."""
    x: Annotated[str | None, tyro.conf.arg(metavar="KEY")] = None
    """The name of the inputs in the file. By default x, or the name in training."""
    channels_last: bool | None = None
    """The channels come after the grid. By default as in training."""
    subsample: int = 1
    """Keep every so many nodes of each axis."""
    nodes: Nodes | None = None
    """On another grid, node i of n lies at i/(n-1), i/n or (i+½)/n. By default the data decides."""
    force: tyro.conf.FlagCreatePairsOff[bool] = False
    """Predict even for inputs far outside those that the model was trained on."""

    def run(self) -> Report:
        y = tasks.predict_operator(
            self.model, self.input, key=self.x, **self.options("model", "input", "x", "seed")
        )
        shape = list(y.shape)
        return Report(
            [f"Wrote an array of shape {shape} to {self.out}", *written(animation=self.plot)],
            {"out": str(self.out), "shape": shape},
        )


@dataclass(frozen=True)
class Operator:
    """Learn a map from fields to fields, such as a PDE's solution operator, or apply a learned one."""

    command: Annotated[tyro.conf.OmitSubcommandPrefixes[Train | Predict], tyro.conf.arg(name="")]
