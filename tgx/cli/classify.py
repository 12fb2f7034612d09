import sys
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import tyro

from tgx import tasks
from tgx.cli.command import Report, Training, values_of, written
from tgx.cli.launch import rank_count
from tgx.cli.leaderboard import leaderboard
from tgx.tasks.nodes.settings import (
    AUTO,
    DEFAULTS,
    Partition,
    Settings,
    Split,
    check_model,
    check_runs,
    search_budget,
)

TRAINING_FLAGS = (
    "model",
    "minutes",
    "trials",
    "split",
    "runs",
    "save",
    "precompute",
    "terms_file",
    "partition",
)


@dataclass(frozen=True, kw_only=True)
class Classify(Training):
    """Train a node classifier on a data set or on your own graph, or apply a saved one."""

    dataset: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None
    """A PyG data set, such as Cora, CiteSeer, Texas, Chameleon, Actor, Photo or Tolokers."""
    root: Path = Path("data")
    """The folder that the data set is kept in."""
    graph: Path | None = None
    """Your own graph: an .npz, or a folder with edges.csv, features.csv and labels.csv."""
    edges: Path | None = None
    """Your own graph's edges, as CSV or Parquet."""
    features: Path | None = None
    """Its table of nodes. Without one, the nodes get structural features."""
    labels: Path | None = None
    """Its table of labels."""
    label: Annotated[str | None, tyro.conf.arg(metavar="COLUMN")] = None
    """The column that holds the classes: its name, its number from 1, or -1 for the last."""
    ignore: Annotated[tyro.conf.UseAppendAction[list[list[str]]], tyro.conf.arg(metavar="COLUMN")] = field(
        default_factory=list
    )
    """Columns to leave out."""
    model: Annotated[str | None, tyro.conf.arg(metavar="{" + ",".join([*DEFAULTS, AUTO]) + "}")] = None
    """By default bernnet. auto searches the others and their settings on the validation nodes."""
    minutes: float | None = None
    """The time for --model auto, which covers the winner's runs too. By default 10."""
    trials: int | None = None
    """Let it try this many instead, so that the search can be repeated."""
    split: Split | None = None
    """The graph's own (public, fixed), the paper's 60/20/20 (dense), or 60/20/20 a class (random)."""
    runs: int | None = None
    """How many times to train. By default once."""
    save: Path | None = None
    """Write the model that did best on validation here."""
    load: Path | None = None
    """Apply this saved model instead of training."""
    predictions: Path | None = None
    """Write every node's predicted class to this CSV file."""
    plot: Path | None = None
    """Draw the learned response, or monet's kernels, in this .png, .pdf or .svg file."""
    precompute: tyro.conf.FlagCreatePairsOff[bool] = False
    """For a large graph: put the filter before an MLP, and train in mini-batches of precomputed terms."""
    terms_file: Path | None = None
    """Do that with the terms in this .npy file instead of in memory."""
    partition: Partition | None = None
    """How to split the graph under torchrun. By default metis, where pymetis is installed."""
    settings: tyro.conf.OmitArgPrefixes[tyro.conf.FlagCreatePairsOff[Settings]] = field(
        default_factory=Settings
    )

    @property
    def trains(self) -> bool:
        return self.load is None

    def run(self) -> Report:
        self._check_flags()
        from tgx.cli.graph_summary import summarize
        from tgx.distributed.ranks import Ranks
        from tgx.tasks.nodes.prediction import load_classifier
        from tgx.tasks.outputs import check_outputs
        from tgx.tasks.runtime import choose_device

        choose_device(self.device)
        ranks = Ranks(self.trains and rank_count() > 1)
        files = [self.save, self.predictions, self.plot, self.terms_file, self.checkpoint]
        check_outputs(files, self._input_files(), ranks)
        model = None if self.load is None else load_classifier(self.load)
        data = self._read(model, ranks)
        summary = summarize(data)
        print("\n".join(summary.lines), file=sys.stderr, flush=True)
        lines, values = self._train(data) if model is None else self._apply(model, data)
        if values["roc_auc"] is not None:
            lines.append(f"ROC AUC {values['roc_auc']:.2%}")
        lines += written(model=self.save, predictions=self.predictions, plot=self.plot)
        values |= {"ranks": ranks.count, "read": summary.values}
        return Report(lines, {"dataset": getattr(data, "name", None), **values})

    def _read(self, model: Any, ranks: Any) -> Any:
        from tgx.datasets.nodes.files import ReadingNote, read_graph
        from tgx.datasets.nodes.named import load_dataset
        from tgx.tasks.nodes.table_columns import columns_taken_by

        if self.dataset is not None:
            with ranks.leader_first():
                return load_dataset(self.dataset, self.root)
        with warnings.catch_warnings(action="ignore", category=ReadingNote):  # the summary has them
            return read_graph(
                self.graph,
                edges=self.edges,
                features=self.features,
                labels=self.labels,
                label=self.label,
                ignore=[column for columns in self.ignore for column in columns],
                columns=None if model is None else columns_taken_by(model),
            )

    def _check_flags(self) -> None:
        csv = self.edges or self.features or self.labels
        if sum(source is not None for source in (self.dataset, self.graph, csv)) != 1:
            raise ValueError(
                "give one graph: --dataset NAME, --graph PATH, or --edges, --features and --labels"
            )
        if csv and not (self.edges and (self.features or self.labels or self.load)):
            raise ValueError("give --edges, and for training also --labels or --features")
        if self.dataset is not None and (self.label is not None or self.ignore):
            raise ValueError("--label and --ignore name columns of your own tables, not of a --dataset")
        if self.load is None:
            check_runs(1 if self.runs is None else self.runs)
            search_budget(self.model, self.minutes, self.trials)
            check_model(
                self.model or "bernnet", self.settings, self.precompute or self.terms_file is not None
            )
        elif options := self._training_options():
            flag = next(iter(options)).replace("_", "-")
            raise ValueError(f"--{flag} is for training, and cannot be used with --load")

    def _training_options(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in (*TRAINING_FLAGS, "checkpoint", "checkpoint_seconds")}
        options = {name: value for name, value in values.items() if value is not getattr(Classify, name)}
        return options | self.settings.given()

    def _input_files(self) -> list[Path | None]:
        from tgx.datasets.nodes.files import tables_in

        files = [self.graph, self.edges, self.features, self.labels, self.load]
        if self.graph is not None and self.graph.expanduser().is_dir():
            files += tables_in(self.graph.expanduser()).values()
        if self.dataset is not None:
            folders = (f"{'*/' * depth}{kind}/*" for depth in range(3) for kind in ("raw", "processed"))
            files += [path for pattern in folders for path in self.root.expanduser().glob(pattern)]
        return files

    def _train(self, data: Any) -> Report:
        result = tasks.classify(
            data,
            seed=self.seed,
            device=self.device,
            predictions=self.predictions,
            plot=self.plot,
            distributed=rank_count() > 1,
            **self._training_options(),
        )
        runs = len(result.accuracies)
        spread = f" ± {result.ci95:.2%} (95% interval, {runs} runs)" if runs > 1 else ""
        line = (
            f"{type(result.model).__name__} on {getattr(data, 'name', 'the graph')}, {result.split} split: "
            f"test accuracy {result.accuracy:.2%}{spread}"
        )
        values = {"model": result.model_name, "runs": runs, "seed": self.seed}
        values |= values_of(result, "model_name", "trials")
        if not result.trials:
            return Report([line], values)
        names = "split", "runs", "seed", "precompute"
        given = {name: getattr(self, name) for name in names if getattr(self, name)} | self.settings.given()
        score = "accuracy" if result.val_roc_auc is None else "ROC AUC"
        lines, found = leaderboard(result.trials, given, score)
        return Report([*lines, line], values | found)

    def _apply(self, model: Any, data: Any) -> Report:
        result = tasks.predict(model, data, device=self.device, predictions=self.predictions, plot=self.plot)
        nodes = len(result.probabilities)
        lines = [f"Classified {nodes} nodes"]
        if result.labelled:
            lines.append(_describe_score(result))
        elif self.predictions is None:
            lines.append("None is labelled: add --predictions FILE to keep the classes")
        return Report(lines, {"nodes": nodes, "runs": 0, "ci95": None} | values_of(result, "class_names"))


def _describe_score(result: Any) -> str:
    labelled = f"{result.labelled} labelled nodes"
    if result.accuracy is None:
        return f"No score: the model was trained or chosen on all {labelled}, as far as can be told"
    score = f"Accuracy {result.accuracy:.2%} on"
    if result.left_out is None:
        return f"{score} all {labelled}, trained on or not: this model file does not record its training"
    if not result.left_out:
        return f"{score} all {labelled}; none of them matches a node that the model was trained or chosen on"
    return (
        f"{score} {result.scored} of the {labelled}; "
        f"left out {result.left_out} that the model was trained or chosen on"
    )
