"""Run a function on several ranks, over Gloo on the loopback interface."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist

# New processes fork from one that has done the slow imports.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pytest", "tgx.tasks.nodes.classification", "torch._dynamo"])


def on_ranks(count, function, *args):
    """An exception on any rank fails the caller."""
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(
            _join, (count, f"{folder}/store", function, args), count, start_method="forkserver"
        )


def torchrun(arguments, folder):
    """Start two ranks as a user would."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    environment = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", **os.environ}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*launcher, *arguments.split()], cwd=folder, env=environment, **pipes)


def _join(rank, count, store, function, args):
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group("gloo", f"file://{store}", timedelta(seconds=120), count, rank)
    function(*args)
    dist.destroy_process_group()
