"""Train and score a node classifier."""

import inspect
import math
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch_geometric.data import Data

from tgx import models
from tgx._progress import progress_bar
from tgx._storage import StrPath
from tgx.distributed.ranks import Ranks
from tgx.graph.edges import edge_list, graph_of
from tgx.models.classifier import NodeClassifier
from tgx.models.preprocessing import Preprocessing
from tgx.models.registry import MODELS
from tgx.tasks import inputs, outputs, scores
from tgx.tasks.arguments import check_choice
from tgx.tasks.checkpoints import Checkpoint, check_interval, fingerprint
from tgx.tasks.node_feeds import Feed, GraphPart, MiniBatches, WholeGraph, default_partition
from tgx.tasks.repeated_runs import train_runs
from tgx.tasks.runtime import Device, check_seed, choose_device, seeded
from tgx.tasks.settings import Partition, Settings, Split, resolve
from tgx.tasks.splitting import default_split, split_nodes
from tgx.tasks.stopping import Stop
from tgx.transforms.chebyshev_terms import check_terms_path

PATIENT_STEPS, LEAST_PATIENCE = 200, 5  # the default with mini-batches, in steps and in epochs


@dataclass(frozen=True, kw_only=True)
class Classification:
    """Scores are means over the runs; ``model`` is from the run with the lowest validation loss."""

    accuracy: float
    ci95: float
    roc_auc: float | None
    roc_auc_ci95: float | None
    val_accuracy: float
    val_roc_auc: float | None
    accuracies: list[float]
    split: str
    settings: dict[str, Any]
    ranks: int
    local_nodes: int
    model: NodeClassifier = field(repr=False)
    probabilities: Tensor = field(repr=False)


def classify(
    data: Data,
    *,
    model: str = "bernnet",
    split: Split | None = None,
    runs: int = 1,
    seed: int = 0,
    device: Device = None,
    save: StrPath | None = None,
    predictions: StrPath | None = None,
    plot: StrPath | None = None,
    progress: bool = True,
    precompute: bool = False,
    terms_file: StrPath | None = None,
    checkpoint: StrPath | None = None,
    checkpoint_seconds: float | None = None,
    distributed: bool = False,
    partition: Partition | None = None,
    **settings: Any,
) -> Classification:
    """Train a model ``runs`` times, and score each run on its test nodes at its lowest validation loss.

    Args:
        data: A graph with ``x``, ``edge_index`` and ``y`` (-1 where unlabelled). Its ``name`` picks a preset.
        model: One of bernnet, chebnet, chebnet2, gpr, jacobi, favard, monet and gcn.
        split: ``"public"``, ``"fixed"``, ``"dense"`` or ``"random"``. By default the graph's own, or random.
        runs: How many times to train.
        seed: Fixes the weights, the dropout and the random splits.
        device: By default CUDA, where present.
        save: Where to write the model.
        predictions: Where to write a CSV of every node's predicted class.
        plot: Where to draw the learned response, or the kernels of a ``MoNet``.
        progress: Whether to show progress on stderr.
        precompute: Train a ``DecoupledNet`` with this model's filter, in mini-batches of precomputed terms.
        terms_file: Do that with the terms in this ``.npy`` file instead of in memory.
        checkpoint: Keep the job's state in this file, and go on from it if it is there.
        checkpoint_seconds: The time between two writes of it, by default 30.
        distributed: Split the graph among the ranks of the default process group. All of them make this
            call with the same arguments and get the same result, and rank 0 writes the files.
        partition: How to split it: ``"metis"``, the default where pymetis is installed, or ``"ranges"``.
        settings: Replacements for the preset, named as the flags of ``tgx classify``: ``lr``, ``K``, ...

    Raises:
        FloatingPointError: Training diverged.
    """
    ranks, precompute = Ranks(distributed), precompute or terms_file is not None
    inputs.check_graph(data)
    name = str(data.name) if "name" in data else ""
    split = split or default_split(data)
    chosen = resolve(model, name, split, Settings(**settings), precompute)
    if runs < 1:
        raise ValueError(f"runs must be at least 1, not {runs}")
    check_seed(seed)
    check_choice("partition", partition, Partition)
    check_interval(checkpoint, checkpoint_seconds)
    _check_ranks(ranks, model, precompute)
    partition = (partition or default_partition(ranks)) if ranks.count > 1 else None
    check_terms_path(terms_file)
    device = choose_device(device)
    outputs.check_outputs([save, predictions, plot, terms_file, checkpoint], ranks=ranks)
    outputs.check_plot(plot, MODELS[model])
    y, class_names = inputs.labels_of(data), inputs.class_names_of(data)
    if (count := len(y[y >= 0].unique())) < 2:
        raise ValueError(f"training needs labels of at least 2 classes, but the graph has {count}")
    splits = [split_nodes(data, y, split, run, seed) for run in range(runs)]
    chosen["normalize"] = chosen["normalize"] or inputs.default_normalization(data.x)
    if chosen["patience"] is None:
        steps = math.ceil(len(splits[0][0]) / chosen["batch_size"])
        chosen["patience"] = max(LEAST_PATIENCE, math.ceil(PATIENT_STEPS / steps))

    with Checkpoint(checkpoint, checkpoint_seconds, ranks) as record:
        job = {"model": model, "precompute": precompute, "split": split, "runs": runs, "seed": seed, **chosen}
        job |= {
            "classes": len(class_names),
            "ranks": ranks.count,
            "partition": partition,
            "data": checkpoint and _fingerprint(data, y, splits),
        }
        record.claim(job)
        preprocessing = Preprocessing(
            data.x.size(1), normalize=chosen["normalize"], undirected=not chosen["directed"]
        )
        preprocessing.fit(data.x)

        def build() -> NodeClassifier:
            cls = models.DecoupledNet if precompute else MODELS[model]
            return _build(cls, deepcopy(preprocessing), class_names, chosen | {"filter": model}).to(device)

        with seeded(seed, 0, device):
            given = build(), data, y.to(device)
        feed: Feed
        if precompute:
            feed = MiniBatches(*given, chosen["batch_size"], terms_file)
        else:
            feed = GraphPart(*given, ranks, partition) if ranks.count > 1 else WholeGraph(*given)
        with Stop(ranks) as stop:
            with progress_bar(shown=progress and ranks.leads, total=chosen["epochs"], unit="epoch") as bar:
                each_run, network, logits = train_runs(
                    build, feed, splits, chosen, seed, record, stop, bar, name
                )
            stop.save(network.cpu(), save)

    probabilities = logits.softmax(1)
    if predictions is not None and ranks.leads:
        outputs.write_predictions(predictions, data, class_names, probabilities)
    if plot is not None and ranks.leads:
        outputs.write_plot(plot, network, name)
    return Classification(
        **scores.summarize(each_run),
        split=split,
        settings=chosen,
        ranks=ranks.count,
        local_nodes=feed.local_nodes,
        model=network,
        probabilities=probabilities,
    )


def _check_ranks(ranks: Ranks, model: str, precompute: bool) -> None:
    if ranks.count > 1 and precompute:
        raise ValueError("precompute runs in one process: leave it out to split the graph among the ranks")
    if ranks.count > 1 and model == "monet":
        raise ValueError("monet learns its edge weights, so it cannot run on a partitioned Laplacian")


def _fingerprint(data: Data, y: Tensor, splits: list[list[Tensor]]) -> str:
    edges = edge_list(graph_of(data), data.edge_weight, "edge_weight")
    return fingerprint([data.x, *edges[:2], y, *(nodes for split in splits for nodes in split)])


def _build(
    cls: type[NodeClassifier], preprocessing: Preprocessing, class_names: list[str], settings: dict[str, Any]
) -> NodeClassifier:
    options = {name: settings[name] for name in inspect.signature(cls).parameters if name in settings}
    model = cls(in_channels=preprocessing.channels, out_channels=len(class_names), **options)
    model.class_names, model.preprocessing = class_names, preprocessing
    return model
