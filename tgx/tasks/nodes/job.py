"""Whatever decides the result of a classifier's training, and the models and feeds that follow from it."""

import inspect
import math
import warnings
from collections.abc import Iterator
from copy import copy, deepcopy
from functools import cached_property
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx._checks import check_choice
from tgx._storage import StrPath
from tgx.distributed.ranks import Ranks
from tgx.graph.edges import edge_list, graph_of
from tgx.models import DecoupledNet
from tgx.models._parts.classifier import NodeClassifier
from tgx.models._parts.columns import indicators
from tgx.models._parts.registry import MODELS
from tgx.models.deep import input_defaults
from tgx.models.preprocessing import Preprocessing
from tgx.tasks.nodes import inputs
from tgx.tasks.nodes.feature_scaling import default_normalization
from tgx.tasks.nodes.feeds import Feed, GraphPart, MiniBatches, WholeGraph, default_partition
from tgx.tasks.nodes.own_model import Build, Builder
from tgx.tasks.nodes.settings import AUTO, OWN, Partition, Settings, Split, check_model, check_runs, resolve
from tgx.tasks.nodes.splitting import Splits, default_split
from tgx.tasks.nodes.table_columns import columns_of
from tgx.tasks.runtime import check_seed

PATIENT_STEPS, LEAST_PATIENCE = 200, 5  # the default with mini-batches, in steps and in epochs


class NodeJob:
    """Checks its arguments when it is made. ``settle`` then makes the choices that the user left open."""

    def __init__(
        self,
        data: Data,
        model: str | Build,
        precompute: bool,
        split: Split | None,
        runs: int,
        seed: int,
        given: Settings,
        ranks: Ranks,
        partition: Partition | None,
    ) -> None:
        inputs.check_graph(data)
        check_runs(runs)
        check_seed(seed)
        check_choice("partition", partition, Partition)
        self.builder = None if isinstance(model, str) else Builder(model)
        if isinstance(model, str):
            check_model(model, given, precompute)
        else:
            model = OWN
        if ranks.count > 1 and model in (AUTO, OWN):
            what = "a search" if model == AUTO else "a model of your own"
            raise ValueError(f"{what} runs in one process: name a model to split the graph among the ranks")
        if ranks.count > 1 and precompute:
            raise ValueError(
                "precompute runs in one process: leave it out to split the graph among the ranks"
            )
        if ranks.count > 1 and model == "monet":
            raise ValueError("monet learns its edge weights, so it cannot run on a partitioned Laplacian")
        self.data, self.model, self.precompute, self.runs, self.seed = data, model, precompute, runs, seed
        self.given, self.ranks, self.partition = given.given(), ranks, partition
        self.name = str(data.name) if "name" in data else ""
        self.split = split or default_split(data)
        self.settings = resolve(model, self.name, self.split, given, precompute)
        self.y, self.class_names = inputs.labels_of(data), inputs.class_names_of(data)
        advice = "; give a table of labels, or name their column with --label"
        if (count := len(self.y[self.y >= 0].unique())) < 2:
            raise ValueError(
                f"training needs labels of at least 2 classes, but the graph has {count}"
                + (advice if not count else "")
            )
        if data.edge_attr is not None and data.edge_attr.shape[1:] in ((), (1,)):
            warnings.warn("edge_attr is unused; to weigh the edges, give it as edge_weight", stacklevel=4)

    def settle(self, held: dict[str, Any]) -> None:
        """Take each open choice from the job that a checkpoint holds, or else from the data."""
        settings = self.settings
        settings |= {name: held[name] for name in settings if name in held} | self.given
        # A job that began unguarded against wild values, rounding and overlapping masks goes on so.
        self.guarded, self.source_degrees = held.get("guarded", True), held.get("source_degrees", False)
        if self.guarded:
            inputs.check_classes(self.y, self.class_names)
        self.splits = Splits(self.data, self.y, self.split, self.runs, self.seed, self.guarded)
        self.first = self.splits[0]
        self.normalize = settings["normalize"] or default_normalization(self.data.x, self.y, self.first)
        self._fill_settings()
        if self.ranks.count == 1:
            self.partition = None
        else:
            self.partition = self.partition or held.get("partition") or default_partition(self.ranks)

    def with_model(self, model: str, changes: dict[str, Any]) -> Self:
        """This settled job, for one of a search's models. ``changes`` go over its preset."""
        job = copy(self)
        vars(job).pop("preprocessing", None)
        job.model = model
        job.settings = (
            resolve(model, self.name, self.split, Settings(**self.given), self.precompute) | changes
        )
        job._fill_settings()
        return job

    def _fill_settings(self) -> None:
        settings = self.settings
        settings["normalize"] = settings["normalize"] or self.normalize
        for name, value in input_defaults(self.data.x.size(1)).items():
            if settings.get(name, 0) is None:
                settings[name] = value
        if settings.get("patience", 0) is None:
            steps = math.ceil(len(self.first[0]) / settings["batch_size"])
            settings["patience"] = max(LEAST_PATIENCE, math.ceil(PATIENT_STEPS / steps))

    def description(self) -> dict[str, Any]:
        """What a checkpoint keeps of the job, apart from its data."""
        names = "model", "precompute", "split", "runs", "seed", "partition", "source_degrees", "guarded"
        own = {name: getattr(self, name) for name in names}
        return own | self.settings | {"classes": len(self.class_names), "ranks": self.ranks.count}

    def tensors(self) -> Iterator[Tensor | None]:
        """Its data: the graph, and then each run's nodes."""
        edges, weight, _ = edge_list(graph_of(self.data), self.data.edge_weight, "edge_weight")
        return chain([self.data.x, edges, weight, self.y], chain.from_iterable(self.splits))

    @cached_property
    def preprocessing(self) -> Preprocessing:
        x, settings = self.data.x, self.settings
        steps = Preprocessing(x.size(1), normalize=settings["normalize"], undirected=not settings["directed"])
        steps.fit(x, self.guarded, indicators(columns_of(self.data) or []))
        return steps

    def build(self, device: torch.device) -> NodeClassifier:
        """A new model, whose weights are drawn from torch's random state."""
        model = (self.builder or self._build_named)(self.data.x.size(1), len(self.class_names))
        if model.arguments.get("directed") and not self.settings["directed"]:
            raise ValueError(
                "the model is directed, but would get undirected edges: pass directed=True here too"
            )
        model.class_names, model.preprocessing = self.class_names, deepcopy(self.preprocessing)
        model.columns = columns_of(self.data)
        model.source_degrees = self.source_degrees
        return model.to(device)

    def _build_named(self, in_channels: int, out_channels: int) -> NodeClassifier:
        cls = DecoupledNet if self.precompute else MODELS[self.model]
        settings = self.settings | {"filter": self.model}
        options = {name: settings[name] for name in inspect.signature(cls).parameters if name in settings}
        return cls(in_channels=in_channels, out_channels=out_channels, **options)

    def feed(self, model: NodeClassifier, terms_file: StrPath | None) -> Feed:
        given = model, self.data, self.y.to(next(model.parameters()).device)
        if self.precompute:
            return MiniBatches(*given, self.settings["batch_size"], terms_file)
        return GraphPart(*given, self.ranks, self.partition) if self.ranks.count > 1 else WholeGraph(*given)
