from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import tyro

from tgx import tasks
from tgx.cli.command import Command, Report, Training, new_model_name, values_of, written
from tgx.cli.launch import rank_count
from tgx.tasks.budget import budget_of
from tgx.tasks.fields.settings import Boundary, OperatorSettings, Problem, Recipe

if TYPE_CHECKING:
    from tgx.tasks.fields.training import TrainedOperator


@dataclass(frozen=True, kw_only=True)
class Train(Training):
    """Train a multiscale network on a built-in problem or on your own pairs of fields."""

    problem: Problem | None = None
    """A Schrödinger ground state or a Kohn-Sham density, from its potential."""
    data: Path | None = None
    """Your own fields: an .npz or .pt with x and y, and with pos for scattered points."""
    out: Path | None = None
    """Write the model here. By default under a new name in the working folder."""
    minutes: float | None = None
    """The training time. By default 10."""
    steps: int | None = None
    """Train for this many steps instead, so that the run can be repeated."""
    recipe: Recipe = "tuned"
    """Where the settings that you leave out come from."""
    boundary: Boundary | None = None
    """What lies beyond the grid: zero is for walls. By default the training samples decide."""
    dim: Literal[1, 2] | None = None
    """How many trailing axes of --data are the grid. By default the shapes decide."""
    points: int | None = None
    """Keep this many random points of the grid, and treat them as scattered."""
    samples: int | None = None
    """How many to generate of --problem. By default 20000 in 1D and 4000 in 2D."""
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
        job = {"problem": self.problem, "out": str(out), "recipe": self.recipe, "seed": self.seed}
        return Report(lines, job | {"ranks": rank_count()} | values_of(result))

    def _describe(self, result: "TrainedOperator") -> Iterator[str]:
        yield f"MNN with {result.parameters:,} parameters, {result.steps:,} steps in {result.seconds:.1f} s"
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
    """A batch or a single field: an .npy, or an .npz or .pt with x and perhaps pos."""
    out: Path
    """Write the output fields to this .npy file."""
    force: tyro.conf.FlagCreatePairsOff[bool] = False
    """Predict even for inputs far outside those that the model was trained on."""

    def run(self) -> Report:
        y = tasks.predict_operator(self.model, self.input, out=self.out, force=self.force, device=self.device)
        shape = list(y.shape)
        return Report(
            [f"Wrote an array of shape {shape} to {self.out}"], {"out": str(self.out), "shape": shape}
        )


@dataclass(frozen=True)
class Operator:
    """Learn a map from fields to fields, such as a PDE's solution operator, or apply a learned one."""

    command: Annotated[tyro.conf.OmitSubcommandPrefixes[Train | Predict], tyro.conf.arg(name="")]
