"""Train and score a node classifier."""

import math
from copy import copy
from time import perf_counter
from typing import Any

import torch
from torch_geometric.data import Data

from tgx._ops.devices import cpu_by_default
from tgx._progress import SHARE, progress_bar
from tgx._storage import StrPath
from tgx.distributed.ranks import Ranks
from tgx.models._parts.registry import MODELS
from tgx.tasks.checkpoints import Checkpoint, fingerprint
from tgx.tasks.nodes import outputs, scores
from tgx.tasks.nodes.job import NodeJob
from tgx.tasks.nodes.own_model import Build, check_saving, outline
from tgx.tasks.nodes.results import Classification
from tgx.tasks.nodes.seen_nodes import record_nodes
from tgx.tasks.nodes.settings import AUTO, OWN, Partition, Settings, Split, search_budget
from tgx.tasks.nodes.table_columns import with_features
from tgx.tasks.nodes.training import train_runs
from tgx.tasks.outputs import check_outputs
from tgx.tasks.runtime import Device, choose_device, seeded
from tgx.tasks.stopping import Stop
from tgx.transforms.chebyshev_terms import check_terms_path


@cpu_by_default
def classify(
    data: Data,
    *,
    model: str | Build = "bernnet",
    minutes: float | None = None,
    trials: int | None = None,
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
    """Train a model ``runs`` times, and score each run on its test nodes at its best validation epoch.

    Args:
        data: A graph with ``x``, ``edge_index`` and ``y`` (-1 where unlabelled). Its ``name`` picks a preset.
            Without ``x``, it gets structural features.
        model: One of bernnet, deep, chebnet, chebnet2, gpr, jacobi, favard, monet and gcn, or ``"auto"`` to
            search among them and their settings. It may also be a function ``(in_channels, out_channels)``
            that builds a new module of your own. That is called as ``(x, edge_index)``, with ``edge_weight``
            too if the graph has one, and returns logits.
        minutes: The time for ``"auto"``, which covers the winner's runs too. By default 10.
        trials: Let it try this many instead, so that the search can be repeated.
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
    began, budget = perf_counter(), search_budget(model, minutes, trials)
    ranks, precompute = Ranks(distributed), precompute or terms_file is not None
    check_terms_path(terms_file)
    device = choose_device(device)
    job = NodeJob(
        with_features(data), model, precompute, split, runs, seed, Settings(**settings), ranks, partition
    )
    check_outputs([save, predictions, plot, terms_file, checkpoint], ranks=ranks)
    if job.model == AUTO and plot is not None:
        raise ValueError("a search's winner may have no filter to plot: save it, and plot that with --load")
    if job.model == AUTO and terms_file is not None:
        raise ValueError("a search keeps its terms in memory: use precompute, or name a model")

    with Checkpoint(checkpoint, checkpoint_seconds, ranks) as record:
        job.settle(record.held)
        description = job.description() | {"data": checkpoint and _fingerprint(job, record.held.get("data"))}
        if job.model == AUTO:
            description |= {"minutes": minutes, "trials": trials, "given": job.given}
        else:
            with seeded(seed, 0, device):
                untrained = job.build(device)
            outputs.check_plot(plot, MODELS.get(job.model, type(untrained)))
            if job.model == OWN:
                check_saving(untrained, save)
                description["network"] = outline(untrained)
        record.claim(description)
        state, deadline, tried = record.restored or {}, math.inf, []
        feed = None if job.model == AUTO else job.feed(untrained, terms_file)
        with Stop(ranks) as stop:
            if feed is None:
                from tgx.tasks.nodes.search import Search  # Optuna is slow to load

                search = Search(job, budget, device, state, began)
                with progress_bar(shown=progress, total=1, bar_format=SHARE) as bar:
                    job = search.run(record, stop, bar)
                state, deadline, tried = search.state, search.deadline, search.leaderboard()
                with seeded(seed, 0, device):
                    feed = job.feed(job.build(device), None)
            with progress_bar(
                shown=progress and ranks.leads, total=job.settings["epochs"], unit="epoch"
            ) as bar:
                each_run, network, logits, best = train_runs(job, feed, state, record, stop, bar, deadline)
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
        model_name=job.model,
        trials=tried,
        model=network,
        probabilities=probabilities,
    )


def _fingerprint(job: NodeJob, held: str | None) -> str:
    """An unguarded job may have read as float32 what the readers now give as float64. It then gets that."""
    if not job.guarded and job.data.x.dtype == torch.float64 and fingerprint(job.tensors()) != held:
        job.data = copy(job.data).update({"x": job.data.x.float()})
    return fingerprint(job.tensors())
