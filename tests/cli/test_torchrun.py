import json
import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from tgx.datasets.generated import block_graph


@pytest.fixture
def torchrun(tmp_path):
    """Start ``tgx classify`` on two ranks, on the loopback interface."""
    np.savez(tmp_path / "graph.npz", **block_graph(100, 0.8).to_dict())
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    environment = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", **os.environ}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

    def start(flags):
        command = [*launcher, *f"-m tgx classify --graph graph.npz --device cpu --json {flags}".split()]
        return subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes)

    return start


def test_a_rank_that_dies_ends_the_job_which_then_resumes(torchrun, tmp_path):
    flags = "--K 3 --epochs 150 --patience 0 --checkpoint state --save model --checkpoint-seconds"
    job = torchrun(f"{flags} 0")
    while job.poll() is None and not (tmp_path / "state").exists():
        time.sleep(0.005)
    next(rank for rank in psutil.Process(job.pid).children() if rank.environ().get("RANK") == "1").kill()
    out, _ = job.communicate(timeout=120)
    assert (job.returncode, out, (tmp_path / "model").exists()) == (1, "", False)

    out, errors = torchrun(f"{flags} 30").communicate(timeout=300)
    report = json.loads(out)  # one object, and so one rank's
    assert (report["ranks"], errors, (tmp_path / "model").exists()) == (2, "", True)
    assert 50 <= report["local_nodes"] < 60
