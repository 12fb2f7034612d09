import json
import time

import numpy as np
import psutil
import pytest
import torch

from tests.ranks import torchrun
from tgx.datasets.nodes.generated import block_graph
from tgx.tasks.checkpoints import Checkpoint


def epochs_in(file):
    with Checkpoint(file) as checkpoint:
        return len(checkpoint.restored["run"]["losses"])


def test_a_rank_that_dies_ends_the_job_and_leaves_a_checkpoint_that_opens(tmp_path):
    np.savez(tmp_path / "graph.npz", **block_graph(100, 0.8).to_dict())
    line = "-m tgx classify --graph graph.npz --device cpu --json --K 3 --epochs 150 --patience 0"
    line += " --checkpoint state --save model --checkpoint-seconds"
    job = torchrun(f"{line} 0", tmp_path)
    while job.poll() is None and not (tmp_path / "state").exists():
        time.sleep(0.005)
    next(rank for rank in psutil.Process(job.pid).children() if rank.environ().get("RANK") == "1").kill()
    out, _ = job.communicate(timeout=120)
    assert (job.returncode, out, (tmp_path / "model").exists()) == (1, "", False)
    assert 0 < epochs_in(tmp_path / "state") < 150

    out, errors = torchrun(f"{line} 30", tmp_path).communicate(timeout=300)
    report = json.loads(out)  # one object, and so one rank's
    assert (report["ranks"], (tmp_path / "model").exists()) == (2, True)
    unindented = [line for line in errors.splitlines() if not line.startswith("  ")]
    assert unindented == ["tgx: going on from state", f"Read 100 nodes and {report['read']['edges']} edges"]
    assert 50 <= report["local_nodes"] < 60


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize(
    "command", ["classify --graph graph.npz --epochs 5", "operator train --data pairs.npz --steps 5"]
)
def test_two_ranks_share_one_gpu(tmp_path, command):
    np.savez(tmp_path / "graph.npz", **block_graph(100, 0.8).to_dict())
    np.savez(tmp_path / "pairs.npz", x=(x := torch.randn(30, 16)), y=x.tanh())
    job = torchrun(f"-m tgx {command} --device cuda:0", tmp_path)
    _, errors = job.communicate(timeout=300)
    assert job.returncode == 0, errors
    assert "share them" in errors
