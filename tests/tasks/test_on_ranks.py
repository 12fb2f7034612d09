import pytest
import torch
import torch.distributed as dist

from tests import jobs
from tests.oracles import assert_near, random_graph
from tests.ranks import on_ranks
from tgx import tasks
from tgx.datasets.nodes.generated import block_graph
from tgx.tasks.nodes.settings import DEFAULTS


def check_classifiers():
    dense, sparse = block_graph(60, 0.8), block_graph(60, 0.8)
    sparse.x = (sparse.x - 1.2).relu()
    sparse.edge_index, sparse.edge_weight = random_graph(60, 200, directed=True)  # made undirected by the job
    for model in sorted(DEFAULTS.keys() - {"monet"}):
        plain = {name: 0 for name in DEFAULTS[model] if name.endswith("dropout")}
        for data, method in (dense, "metis"), (sparse, "ranges"):
            options = {"model": model, "epochs": 4, "device": "cpu", **plain}
            alone = tasks.classify(data, **options)
            shared = tasks.classify(data, distributed=True, partition=method, **options)
            assert_near(shared.probabilities, alone.probabilities, 1e-4)
            assert shared.ranks == dist.get_world_size()
            assert 60 / shared.ranks <= shared.local_nodes < 40
    options = {
        "model": "deep",
        "directed": True,
        "dropout": 0,
        "consistency": 50,
        "epochs": 4,
        "device": "cpu",
    }
    shared = tasks.classify(sparse, distributed=True, partition="ranges", **options)
    assert_near(shared.probabilities, tasks.classify(sparse, **options).probabilities, 1e-4)
    for options in {"model": "monet", "K": None}, {"precompute": True}, {"model": "auto"}:
        with pytest.raises(ValueError, match=r"monet learns|one process"):
            jobs.classify(distributed=True, **options)


def check_operator():
    options = {"optimizer": "adam", "steps": 6}  # a batch of 7 does not divide evenly
    jobs.assert_same_weights(jobs.operator(distributed=True, **options), jobs.operator(**options), 1e-4)
    jobs.assert_same_weights(jobs.rollouts(distributed=True, **options), jobs.rollouts(**options), 1e-4)
    with pytest.raises(ValueError, match="1 samples cannot be shared"):
        jobs.operator(distributed=True, batch_size=1)


def check_replicas_agree_and_rank_0_writes(folder):
    (own := folder / str(dist.get_rank())).mkdir()
    files = {"checkpoint": own / "state", "distributed": True}
    for job, options in [
        (jobs.classify, {"save": own / "model", "predictions": own / "classes.csv"}),
        (jobs.operator, {"out": own / "model"}),
        (jobs.operator, {"out": own / "model", "steps": None, "minutes": 0.002, "nested": True}),
        (jobs.match, {"out": own / "model", "root": own}),
        (jobs.match, {"design": "extrinsic", "width": None, "depth": None, "steps": 2, "holdout": 2}),
    ]:
        weights = torch.cat([each.detach().flatten() for each in job(**files, **options).model.parameters()])
        dist.broadcast(first := weights.clone(), 0)
        assert torch.equal(weights, first)
        assert any(own.iterdir()) == (dist.get_rank() == 0)
        (own / "state").unlink(missing_ok=True)


@pytest.mark.parametrize(("count", "check"), [(2, check_classifiers), (3, check_operator)])
def test_ranks_train_as_one_process_does(count, check):
    on_ranks(count, check)


def test_replicas_agree_and_only_rank_0_writes(tmp_path):
    on_ranks(2, check_replicas_agree_and_rank_0_writes, tmp_path)
