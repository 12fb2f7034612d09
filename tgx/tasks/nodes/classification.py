"""Train and score a node classifier."""

from copy import copy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx._ops.devices import cpu_by_default
from tgx._progress import progress_bar
from tgx._storage import StrPath
from tgx.distributed.ranks import Ranks
from tgx.models._parts.classifier import NodeClassifier
from tgx.models._parts.registry import MODELS
from tgx.tasks.checkpoints import Checkpoint, fingerprint
from tgx.tasks.nodes import outputs, scores
from tgx.tasks.nodes.job import NodeJob
from tgx.tasks.nodes.seen_nodes import record_nodes
from tgx.tasks.nodes.settings import Partition, Settings, Split
from tgx.tasks.nodes.table_columns import with_features
from tgx.tasks.nodes.training import train_runs
from tgx.tasks.outputs import check_outputs
from tgx.tasks.runtime import Device, choose_device, seeded
from tgx.tasks.stopping import Stop
from tgx.transforms.chebyshev_terms import check_terms_path


@dataclass(frozen=True, kw_only=True)
class Classification:
    """What ``classify`` returns. Scores are means over the runs, from 0 to 1.

    Attributes:
        accuracy, ci95: The test accuracy, and the half-width of its 95% interval, which is 0 for one run.
        roc_auc, roc_auc_ci95: The same for ROC AUC, or None unless there are two classes and both are tested.
        val_accuracy, val_roc_auc: The scores on the validation nodes, to choose settings by.
        accuracies: Each run's test accuracy.
        split, settings: Those that were used.
        ranks, local_nodes: The number of processes, and of nodes in the largest part.
        model: That of the run with the lowest validation loss, on the CPU.
        probabilities: Its ``[nodes, classes]`` probabilities.
    """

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


@cpu_by_default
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
            Without ``x``, it gets structural features.
        model: One of bernnet, chebnet, chebnet2, gpr, jacobi, favard, monet and gcn.
        split: ``"public"``, ``"fixed"``, ``"dense"`` or ``"random"``. By default the graph's own, or random.
        runs: How many times to train, at most 10,000.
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
    check_terms_path(terms_file)
    device = choose_device(device)
    job = NodeJob(
        with_features(data), model, precompute, split, runs, seed, Settings(**settings), ranks, partition
    )
    check_outputs([save, predictions, plot, terms_file, checkpoint], ranks=ranks)
    outputs.check_plot(plot, MODELS[model])

    with Checkpoint(checkpoint, checkpoint_seconds, ranks) as record:
        job.settle(record.held)
        record.claim(job.description() | {"data": checkpoint and _fingerprint(job, record.held.get("data"))})
        with seeded(seed, 0, device):
            feed = job.feed(job.build(device), terms_file)
        with Stop(ranks) as stop:
            with progress_bar(
                shown=progress and ranks.leads, total=job.settings["epochs"], unit="epoch"
            ) as bar:
                each_run, network, logits, best = train_runs(job, feed, record, stop, bar)
            if best is not None:
                network.seen_nodes = record_nodes(job.data, torch.cat(job.splits[best][:2]))
            stop.save(network.cpu(), save)

    probabilities = logits.softmax(1)
    if predictions is not None and ranks.leads:
        outputs.write_predictions(predictions, data, job.class_names, probabilities)
    if plot is not None and ranks.leads:
        outputs.write_plot(plot, network, job.name)
    return Classification(
        **scores.summarize(each_run),
        split=job.split,
        settings=job.settings,
        ranks=ranks.count,
        local_nodes=feed.local_nodes,
        model=network,
        probabilities=probabilities,
    )


def _fingerprint(job: NodeJob, held: str | None) -> str:
    """An unguarded job may have read as float32 what the readers now give as float64. It then gets that."""
    if not job.guarded and job.data.x.dtype == torch.float64 and fingerprint(job.tensors()) != held:
        job.data = copy(job.data).update({"x": job.data.x.float()})
    return fingerprint(job.tensors())
