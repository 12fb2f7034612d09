import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from tgx import tasks
from tgx.cli.command import Command, Report, Training, new_model_name, values_of, written
from tgx.cli.launch import rank_count

Model = Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="MODEL")]
Shapes = Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="SHAPES")]


@dataclass(frozen=True, kw_only=True)
class Train(Training):
    """Train on some shapes, of which the first is the template."""

    shapes: Shapes
    """A folder of meshes, an .npz with pos and face, or your copy of FAUST."""
    unlabelled: tyro.conf.FlagCreatePairsOff[bool] = False
    """Use no correspondence, so that the shapes need not be registered."""
    out: Path | None = None
    """Write the model here. By default under a new name in the working folder."""
    holdout: int | None = None
    """Score this many of the last shapes, and train on the others. By default a fifth, if registered."""
    minutes: float | None = None
    """The time for preparing and training. By default 10."""
    steps: int | None = None
    """Train for this many steps instead, so that the run can be repeated."""
    design: Literal["diffusion", "paper", "extrinsic"] = "diffusion"
    """paper is MoNet's intrinsic network, and extrinsic PyG's recipe, which depends on orientation."""
    width: int | None = None
    """Channels of the diffusion design. By default 64."""
    depth: int | None = None
    """Blocks of the diffusion design. By default 4."""
    resolution: int | None = None
    """Vertices that the network sees. By default the template's, and for diffusion at most 2000."""
    lr: float | None = None
    """The highest learning rate."""
    augment: bool | None = None
    """Train on cut, warped and remeshed copies too. By default only the diffusion design does."""
    root: Path = Path("data")
    """Prepared copies are kept in its folder matching."""
    cache: bool = True
    """Whether to keep and reuse them."""
    plot: Path | None = None
    """Draw the Princeton curve in this .png, .pdf or .svg file."""

    def run(self) -> Report:
        out = self.out or new_model_name("matcher")
        options = self.options("cache", "out", "root")
        root = self.root if self.cache else None
        result = tasks.train_matcher(**options, out=out, root=root, distributed=rank_count() > 1)
        if result.failure:
            raise ValueError(f"wrote the model to {out}, but {result.failure}")
        unscored = (
            "Each held-out shape is also a training shape" if result.holdout else "No shape was held out"
        )
        unscored = unscored if len(result.model.template_points) else "The shapes are not registered"
        lines = [
            f"{result.parameters:,} parameters, {result.steps:,} steps on {result.copies:,} prepared copies "
            f"in {result.seconds:.1f} s",
            _describe(result.scores) if result.scores else f"{unscored}, so there are no scores",
            *written(model=out, curve=self.plot),
        ]
        job = {"design": self.design, "out": str(out), "seed": self.seed, "ranks": rank_count()}
        return Report(lines, _values(result.scores) | job | values_of(result, "scores", "failure"))


@dataclass(frozen=True, kw_only=True)
class Evaluate(Command):
    """Score a model on shapes that are registered as its training shapes were."""

    model: Model
    """A file from tgx match train."""
    shapes: Shapes
    """A folder of meshes, an .npz with pos and face, or your copy of FAUST."""
    last: int | None = None
    """Score only this many of the last shapes."""
    include_trained: tyro.conf.FlagCreatePairsOff[bool] = False
    """Score the shapes that the model was trained on too. By default they are left out."""
    refine: bool = True
    """Make the matches agree with one near-isometry."""
    plot: Path | None = None
    """Draw the Princeton curve in this .png, .pdf or .svg file."""

    def run(self) -> Report:
        scores = tasks.evaluate_matcher(**self.options("seed"))
        lines = [_describe(scores), *written(curve=self.plot)]
        return Report(lines, {**_values(scores), "shapes": len(scores.errors)})


@dataclass(frozen=True, kw_only=True)
class Predict(Command):
    """Match each vertex of a mesh to a vertex of the model's template."""

    model: Model
    """A file from tgx match train."""
    mesh: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="MESH")]
    """An OFF, OBJ, PLY or STL file, in any triangulation."""
    out: Path
    """Write the matches here: a line for each vertex, with a template vertex counted from 0."""
    refine: bool = True
    """Make the matches agree with one near-isometry."""
    force: tyro.conf.FlagCreatePairsOff[bool] = False
    """Match a mesh even if it is too unlike the template for the matches to be trusted."""
    plot: Path | None = None
    """Draw the template's colours, carried over, in this .png, .pdf or .svg file."""
    ply: Path | None = None
    """Write the mesh in those colours to this .ply file."""

    def run(self) -> Report:
        return _matched(len(tasks.predict_matches(**self.options("seed"))), self)


@dataclass(frozen=True, kw_only=True)
class Pair(Command):
    """Match each vertex of one mesh to a vertex of another, with or without a model."""

    source: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="SOURCE")]
    """An OFF, OBJ, PLY or STL file, in any triangulation."""
    target: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="TARGET")]
    """Another."""
    out: Path
    """Write the matches here: a line for each source vertex, with a target vertex counted from 0."""
    model: Path | None = None
    """A file from tgx match train. Without one, both meshes must be whole."""
    landmarks: Path | None = None
    """Known matches: on each line a source vertex and a target vertex, counted from 0."""
    plot: Path | None = None
    """Draw the target's colours, carried over, in this .png, .pdf or .svg file."""
    ply: Path | None = None
    """Write the source in those colours to this .ply file."""

    def run(self) -> Report:
        return _matched(len(tasks.match_pair(**self.options("seed"))), self)


@dataclass(frozen=True)
class Match:
    """Match two shapes, or learn the correspondence between shapes and a template, score it and apply it."""

    command: Annotated[
        tyro.conf.OmitSubcommandPrefixes[Pair | Train | Evaluate | Predict], tyro.conf.arg(name="")
    ]


def _matched(count: int, job: Predict | Pair) -> Report:
    lines = [f"Matched {count:,} vertices", *written(map=job.out, picture=job.plot, mesh=job.ply)]
    return Report(lines, {"out": str(job.out), "vertices": count})


def _values(scores: Any) -> dict[str, float | None]:
    names = "exact", "mean_error", "pairwise_error", "unreachable", "left_out"
    values = {name: getattr(scores, name, None) for name in names}
    return {name: None if value is None or math.isnan(value) else value for name, value in values.items()}


def _describe(scores: Any) -> str:
    parts = []
    if not math.isnan(scores.mean_error):
        parts += [f"{scores.exact:.1%} exact", f"mean error {scores.mean_error:.4f}"]
    if scores.pairwise_error is not None:
        parts.append(f"pairwise error {scores.pairwise_error:.4f}")
    if not parts:
        return "There are no scores: this model needs two or more shapes that are registered to one another"
    line = f"On {len(scores.errors)} shape(s): {', '.join(parts)} (geodesic / sqrt(area))"
    line += f"; {scores.unreachable:.1%} on the wrong piece" if scores.unreachable > 0 else ""
    if scores.left_out is None:
        return f"{line}\nThe model does not record its training shapes, so all shapes were scored"
    return line + (f"\nLeft out {scores.left_out} shape(s) that it was trained on" if scores.left_out else "")
