"""Commands under torchrun, which tells each process its rank through the environment."""

import gc
import io
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING

from tgx._progress import tell
from tgx.cli.command import Command, Report, Training

if TYPE_CHECKING:
    import torch

TIMEOUT = timedelta(hours=1)  # of a collective call: the others may wait while rank 0 generates data
GRACE_SECONDS = 5.0


def rank_count() -> int:
    return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def leads() -> bool:
    return rank_count() == 1 or os.environ["RANK"] == "0"


@contextmanager
def deferring_to_rank_0() -> Iterator[None]:
    """Silence the other ranks, and let one of them report a fault only if it is the only one to have it."""
    if leads():
        yield
        return
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    except (Exception, SystemExit) as error:
        if getattr(error, "code", 1):
            time.sleep(GRACE_SECONDS)  # if rank 0 fails as well, torchrun ends this process meanwhile
        raise


def run(command: Command) -> Report:
    """A training command runs in a process group."""
    if isinstance(command, Training) and command.checkpoint and command.checkpoint.is_file():
        tell(f"going on from {command.checkpoint}")
    if rank_count() == 1 or not command.trains:
        return command.run()
    import torch.distributed as dist

    device = join_ranks(command.device)
    report = replace(command, device=str(device)).run()
    dist.barrier()  # rank 0 may still be writing
    gc.collect()  # a DDP wrapper that outlives the group keeps Gloo's threads, which may abort the exit
    dist.destroy_process_group()
    return report


def join_ranks(wanted: str | None) -> "torch.device":
    """Start the process group, and give this rank's device. A machine's ranks take its GPUs in turn."""
    import torch
    import torch.distributed as dist

    from tgx.tasks.runtime import choose_device

    device, local_rank = choose_device(wanted), int(os.environ["LOCAL_RANK"])
    if device.type not in ("cpu", "cuda"):
        tell(f"ranks cannot trade tensors on {device.type}, so they run on the CPU")
        device = torch.device("cpu")
    has_own_gpu = False
    if device.type == "cuda":
        gpus = range(torch.cuda.device_count()) if device.index is None else [device.index]
        has_own_gpu = local_rank < len(gpus)
        torch.cuda.set_device(device := torch.device("cuda", gpus[local_rank % len(gpus)]))

    # NCCL refuses two ranks on one GPU. Machines may differ, and all ranks must choose the same backend.
    store, rank, count = next(dist.rendezvous("env://", timeout=TIMEOUT))
    store = dist.PrefixStore(f"tgx/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    store.set(f"own_gpu/{rank}", str(has_own_gpu))
    backend = "nccl" if all(store.get(f"own_gpu/{each}") == b"True" for each in range(count)) else "gloo"
    if device.type == "cuda" and backend == "gloo":
        tell("the ranks outnumber the GPUs, so they share them, over Gloo. One rank a GPU is quicker")
    dist.init_process_group(backend, timeout=TIMEOUT, store=store, rank=rank, world_size=count)
    return device
